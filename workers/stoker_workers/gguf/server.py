"""One `llama-server`, reached through a socket in a folder that only this user can enter."""

import asyncio
import contextlib
import logging
import shutil
import tempfile
from collections.abc import AsyncGenerator, Iterator, Sequence
from pathlib import Path
from typing import Any

import httpx

from stoker_schemas.codec import Json, dumps, loads
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.errors import Code, Failure
from stoker_workers import conda
from stoker_workers.runner import EngineDead, Setup

log = logging.getLogger(__name__)

BUILD = 9222
# Stoker fills in chat templates itself, so one that llama.cpp cannot read must not stop it.
_ALWAYS = ("--offline", "--no-ui", "--no-slots", "--no-jinja", "--chat-template", "chatml", "--log-colors", "off")
NO_PARSING = {"chat_parser": '{"parsers":[{"type":"epsilon"}],"rules":{},"root":0}'}
"""The server parses even a plain completion as a chat message, and fails one whose bytes are not UTF-8."""
_ERRORS_ONLY = ("--log-verbosity", "1")
# The server logs from a thread, and may exit before that has written why.
_TRIES_FOR_A_CAUSE = 5


def program(own_build: str | None) -> str:
    """Blocks while it installs."""
    if own_build and not shutil.which(own_build):
        raise ConfigError(f"llama_server: There is no program {own_build}.")
    return own_build or str(conda.installed("llama.cpp", BUILD) / "llama-server")


class Refused(Failure):
    def __init__(self, reason: str) -> None:
        super().__init__(Code.INVALID_INPUT, f"The engine refused the input: {reason}")
        self.reason = reason


class LlamaServer:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._errors: list[str] = []
        self._is_serving = False

    async def start(self, model: Path, flags: Sequence[str]) -> None:
        """Returns once the model is loaded, or raises `ConfigError`."""
        command = [await asyncio.to_thread(program, self._setup.llama_server), "--model", str(model), *flags, *_ALWAYS]
        for _ in range(_TRIES_FOR_A_CAUSE):
            if await self._launch(command):
                self._errors, self._is_serving = [], True
                return
            was_killed = (self._process.returncode or 0) < 0
            if self._errors or was_killed:
                break
        raise ConfigError(f"llama.cpp did not start. {self._cause()}")

    async def _launch(self, command: Sequence[str | Path]) -> bool:
        """False if it exits before it is ready."""
        self._folder = tempfile.mkdtemp(prefix="stoker-llama-")
        socket = f"{self._folder}/server.sock"
        self._process = await asyncio.create_subprocess_exec(
            *command,
            *("--host", socket, *(() if self._setup.debug else _ERRORS_ONLY)),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            # A Ctrl-C at the terminal must leave it running while the worker drains.
            start_new_session=True,
        )
        self._reading = asyncio.create_task(self._read_log())
        # The server closes idle connections, and a request must not race that.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        transport = httpx.AsyncHTTPTransport(uds=socket, limits=limits, verify=False)
        self._http = httpx.AsyncClient(base_url="http://llama", transport=transport, timeout=None, trust_env=False)
        while not await self._is_ready():
            if self._process.returncode is not None:
                await self.close()
                return False
            await asyncio.sleep(0.02)
        return True

    async def post(self, path: str, body: Json) -> Any:
        with self._translating_errors():
            return _checked(loads((await self._http.post(path, content=dumps(body))).content))

    async def complete(self, body: Json) -> Json:
        answer: Json = await self.post("/completion", body | NO_PARSING)
        return answer

    async def stream(self, body: Json) -> AsyncGenerator[Json, None]:
        """A completion's events. Closing it makes the server drop the request."""
        with self._translating_errors():
            async with self._http.stream(
                "POST", "/completion", content=dumps(body | NO_PARSING | {"stream": True})
            ) as response:
                # Not by `aiter_lines`, which also splits at Unicode's line separators.
                rest = b""
                async for chunk in response.aiter_raw():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in filter(None, lines):
                        yield _checked(loads(line.partition(b": ")[2]))
                if rest:
                    _checked(loads(rest))

    async def tokenize(self, text: str, add_special_tokens: bool) -> list[int]:
        answer = await self.post("/tokenize", {"content": text, "add_special": add_special_tokens})
        tokens: list[int] = answer["tokens"]
        return tokens

    def check(self) -> None:
        if self._process.returncode is not None:
            raise self._dead()

    async def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()
        await self._process.wait()
        await self._reading
        await self._http.aclose()
        shutil.rmtree(self._folder, ignore_errors=True)

    async def _is_ready(self) -> bool:
        try:
            return (await self._http.get("/health")).is_success
        except httpx.TransportError:
            return False

    async def _read_log(self) -> None:
        assert self._process.stdout
        while data := await self._process.stdout.read(2**16):
            lines = [line.strip()[:300] for line in data.decode(errors="replace").splitlines() if line.strip()]
            # Its first error is the cause, and the rest only follow from it.
            errors = [line for line in lines if "error" in line.lower() or "failed" in line.lower()]
            self._errors = errors[:2] if self._is_serving and errors else [*self._errors, *errors][:2]
            for line in lines:
                log.debug("llama.cpp: %s", line)

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            raise self._dead() from error

    def _dead(self) -> EngineDead:
        return EngineDead(f"The engine died. {self._cause()}")

    def _cause(self) -> str:
        return " ".join(self._errors) or "It left no error, so it may have been killed."


def _checked(answer: Any) -> Any:
    if isinstance(answer, dict) and (error := answer.get("error")):
        if error["code"] < 500:
            raise Refused(error["message"])
        raise Failure(Code.RUNNER_FAILED, f"llama.cpp failed: {error['message']}")
    return answer
