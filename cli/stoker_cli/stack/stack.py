"""`stoker up`: start every part, keep it alive, and stop it all in order."""

import asyncio
import contextlib
import gc
import logging
import secrets
import shlex
import signal
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from stoker_api.auth.listening import require_keys_beyond_loopback
from stoker_cli.stack.demand import Demand
from stoker_cli.stack.engine import ensure_engine
from stoker_cli.stack.folder import DataFolder
from stoker_cli.stack.part import Part
from stoker_cli.stack.placement import Machine
from stoker_cli.stack.preflight import preflight
from stoker_cli.stack.scaler import Scaler
from stoker_cli.stack.servers import Postgres, Redis, free_port
from stoker_migrations import migrate
from stoker_schemas.codec import Json
from stoker_schemas.config import Settings
from stoker_store.runtime.process import listen
from stoker_store.store import Store
from stoker_workers.core.reaper import Reaper
from stoker_workers.memory.survey import Survey

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def run_stack(settings: Settings, folder: DataFolder, config: Path | None, yes: bool) -> None:
    # What is imported lives until the exit, where the collector would go through it all.
    gc.freeze()
    with folder.claimed():
        listen(settings.host, settings.port).close()
        machine, surveys = preflight(settings, folder.path)
        ensure_engine(settings, yes)
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.default_int_handler)
        stack = _Stack(settings, folder, config, machine, surveys)
        try:
            with contextlib.suppress(KeyboardInterrupt):
                stack.start()
                stack.supervise()
        finally:
            stack.stop()


@contextlib.contextmanager
def stop_signals_deferred() -> Iterator[None]:
    """KeyboardInterrupt comes after the block. Inside an event loop, it would leave tasks half done."""
    received: list[int] = []
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if received:
            raise KeyboardInterrupt


class _Stack:
    def __init__(
        self, settings: Settings, folder: DataFolder, config: Path | None, machine: Machine, surveys: dict[str, Survey]
    ) -> None:
        self._settings, self._folder, self._reaper = settings, folder, Reaper()
        self._config = str(config.absolute()) if config else None
        self._loop = asyncio.new_event_loop()
        self._parts: list[Part] = []
        self._scaler = Scaler(settings, machine, surveys, self._command("worker"), self._reaper)
        self._hurried = False

    def start(self) -> None:
        settings = self._settings
        # The first imports run while the servers start.
        self._scaler.keep_warm()
        database_url = settings.database_url or self._start_server("postgres", Postgres)
        redis_url = settings.redis_url or self._start_server("redis", Redis)
        migrate(database_url)
        joined = settings.model_copy(update={"database_url": database_url, "redis_url": redis_url})
        data = shlex.quote(str(self._folder.path))
        make_key = f"start with --host 127.0.0.1, run `stoker keys create --tenant NAME --data {data}`, and start again"
        require_keys_beyond_loopback(joined, make_key)
        # Straight from Postgres, so that it needs no key and no API.
        self._demand = Demand(Store(joined), joined, self._scaler)
        found_at = {"api_url": settings.api_url, "database_url": database_url, "redis_url": redis_url}
        found_at["files_url"] = settings.files_url or str(self._folder.files)
        self._folder.write("stack.json", found_at | {"config": self._config})
        api = Part("The API", self._command("api", "--host", settings.host, "--port", str(settings.port)), self._reaper)
        self._parts.append(api)
        api.start()
        self._scale()
        api.await_ready(self._api_answers)
        log.info("Stoker is up at %s, where a browser finds the console. Ctrl-C stops it.", settings.api_url)

    def supervise(self) -> None:
        while True:
            self._scale()
            self._scaler.keep_warm()
            for part in self._parts:
                part.keep_alive()
            time.sleep(0.2)

    def stop(self) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda *_: setattr(self, "_hurried", True))
        if workers := self._scaler.drain():
            log.info("Stopping. Running jobs may finish first; Ctrl-C again saves them for the next start.")
        deadline = time.monotonic() + max((worker.pool.config.drain_seconds for worker in workers), default=0) + 10
        while any(worker.alive for worker in workers) and time.monotonic() < deadline and not self._hurried:
            time.sleep(0.05)
        for worker in workers:
            worker.ask_to_stop()
        for part in (*workers, *reversed(self._parts)):
            part.stop()

    def _scale(self) -> None:
        with stop_signals_deferred():
            self._loop.run_until_complete(self._demand.follow())

    def _api_answers(self) -> bool:
        with contextlib.suppress(OSError), socket.create_connection((self._settings.host, self._settings.port), 1):
            return True
        return False

    def _command(self, role: str, *flags: str) -> list[str]:
        # As a flag, since the STOKER_CONFIG that a child inherits may name another file.
        config = ["--config", self._config] if self._config else []
        return [sys.executable, "-m", "stoker_cli", role, "--data", str(self._folder.path), *config, *flags]

    def _start_server(self, name: str, kind: type[Postgres | Redis]) -> str:
        # The same port and password as last time, so that workers that were joined by hand find it again.
        file = f"{name}.json"
        last: Json = self._folder.read(file) if (self._folder.path / file).exists() else {}
        port, password = free_port(last.get("port", 0)), last.get("password") or secrets.token_hex(24)
        self._folder.write(file, {"port": port, "password": password})
        server = kind(self._folder.path, port, password, self._reaper)
        self._parts.append(server)
        server.start()
        server.await_ready(server.answers)
        return server.url
