"""Does all work on users' schemas in a process that can be killed, since a pattern can take any time and memory."""

import asyncio
import functools
import json
import sys
import time
from collections.abc import Callable
from typing import Any

from stoker_schemas.codec import Json
from stoker_workers.forking.children import Piped, limit_memory, start_piped

_START_SECONDS = 120
_MEMORY_BYTES = 2**30
# A line from the process may be no longer than the reader's buffer.
_PIECE = 2**15


class NoAnswer(Exception):
    """Its text says why."""


class SchemaProcess:
    """It starts with the first question, and takes one at a time."""

    def __init__(self, seconds: float = 5) -> None:
        self._seconds = seconds
        self._process: Piped | None = None
        self._turn = asyncio.Lock()

    async def for_xgrammar(self, form: Json, detail: str) -> Json:
        written: Json = await self._ask("for_xgrammar", form, detail)
        return written

    async def grammar(self, schema: Json, compact: bool, detail: str) -> Json:
        written: Json = await self._ask("grammar", schema, compact, detail)
        return written

    async def miss(self, form: Json, text: str) -> tuple[str | None, float]:
        """Where and how the text fails a schema of the form, if it does, and the seconds that it took to tell."""
        miss, seconds = await self._ask("miss", form, text)
        return miss, seconds

    async def close(self) -> None:
        process, self._process = self._process, None
        if process:
            await process.kill()

    async def _ask(self, *question: Any) -> Any:
        # A job that is cancelled in this line leaves no work behind.
        await self._turn.acquire()
        asking = asyncio.create_task(self._exchange(f"{json.dumps(question)}\n".encode()))
        asking.add_done_callback(lambda _: self._turn.release())
        # Shielded: the process is in the middle of an answer.
        answer = await asyncio.shield(asking)
        if "error" in answer:
            raise NoAnswer(answer["error"])
        return answer["value"]

    async def _exchange(self, line: bytes) -> Json:
        try:
            if self._process is None or not self._process.alive:
                await self.close()
                self._process = await start_piped(__name__)
                async with asyncio.timeout(_START_SECONDS):
                    await self._process.ask(b"\n")
            async with asyncio.timeout(self._seconds):
                answer: Json = json.loads(await _whole_answer(self._process, line))
            return answer
        except TimeoutError:
            why = f"it took more than {self._seconds:g} s"
        except ValueError:
            why = "its process ended"
        await self.close()
        return {"error": why}


async def _whole_answer(process: Piped, line: bytes) -> bytes:
    pieces = [await process.ask(line)]
    while len(pieces[-1]) > _PIECE:
        pieces.append(await process.ask(b"\n"))
    return b"".join(piece.removesuffix(b"\n") for piece in pieces)


def _serve() -> None:
    from stoker_workers.json_schema import forms, tags
    from stoker_workers.json_schema.check import Checker

    def miss(form: Json, text: str) -> tuple[str | None, float]:
        start, is_plain = time.monotonic(), form["type"] == "json_schema"
        found = Checker(form["json_schema"]).miss_in_json(text) if is_plain else tags.miss_in(form, text)
        return found, time.monotonic() - start

    tasks: dict[str, Callable[..., Any]] = {
        "for_xgrammar": forms.for_xgrammar,
        "grammar": forms.schema_grammar,
        "miss": miss,
    }
    limit_memory(_MEMORY_BYTES)
    say = functools.partial(print, flush=True)
    input()
    say()
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        try:
            answer = json.dumps({"value": tasks[name](*arguments)})
        except Exception as error:
            answer = json.dumps({"error": str(error)[:300] or type(error).__name__})
        say(answer[:_PIECE])
        for start in range(_PIECE, len(answer) + 1, _PIECE):
            input()
            say(answer[start : start + _PIECE])


if __name__ == "__main__":
    _serve()
