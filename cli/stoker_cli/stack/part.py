"""One process of the stack, started again whenever it dies."""

import contextlib
import logging
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

from stoker_schemas.config_loader import ConfigError
from stoker_workers.core.reaper import Reaper
from stoker_workers.forking.client import CannotFork, Child, ForkServer

log = logging.getLogger(__name__)

HEALTHY_AFTER_SECONDS = 30


def pause_after(failures: int) -> float:
    return min(30, 0.25 * 2.0 ** min(failures, 10))


class Part:
    stop_signal = signal.SIGTERM

    def __init__(
        self, name: str, command: Sequence[str | Path], reaper: Reaper, log_file: Path | None = None, **options: Any
    ) -> None:
        """`options` go to `Popen`."""
        self.name, self._command, self._reaper = name, command, reaper
        self._log_file, self._options = log_file, options
        self.process: subprocess.Popen[bytes] | Child | None = None
        self._started_at = self._restart_at = 0.0
        self._failures = 0

    @property
    def alive(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def start(self) -> None:
        with self._log_file.open("ab") if self._log_file else contextlib.nullcontext() as output:
            self.process = self._start_process(output)
        self._started_at, self._restart_at = time.monotonic(), 0
        self._reaper.adopt(self.process.pid, self.stop_signal)

    def input(self) -> bytes:
        return b""

    def await_ready(self, is_ready: Callable[[], bool], seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not is_ready():
            if not self.alive or time.monotonic() > deadline:
                lines = self._log_file.read_text(errors="replace").splitlines()[-5:] if self._log_file else []
                raise ConfigError("\n  ".join([f"{self.name} did not start.", *lines]))
            time.sleep(0.05)

    def keep_alive(self) -> None:
        if self.process is None or (status := self.process.poll()) is None:
            return
        now = time.monotonic()
        if not self._restart_at:
            self._failures = 0 if now - self._started_at > HEALTHY_AFTER_SECONDS else self._failures + 1
            pause = pause_after(self._failures)
            log.warning("%s exited with status %d. Starting it again in %g s.", self.name, status, pause)
            self._restart_at = now + pause
        if now >= self._restart_at:
            self.start()

    def ask_to_stop(self) -> None:
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.send_signal(signal.SIGCONT)

    def stop(self, seconds: float = 15) -> None:
        self.ask_to_stop()
        if self.process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(seconds)
            self.process.kill()
            self.process.wait()

    def _start_process(self, output: IO[bytes] | None) -> subprocess.Popen[bytes] | Child:
        # In a session of its own, Ctrl-C reaches only the stack, which stops its parts in order.
        process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True, **self._options
        )
        assert process.stdin
        with contextlib.suppress(BrokenPipeError), process.stdin as pipe:
            pipe.write(self.input())
        return process


class ForkedPart(Part):
    """A Python program that starts as a fork of `forks`, or in the ordinary way if that cannot be done."""

    forks: ForkServer | None = None

    def _start_process(self, output: IO[bytes] | None) -> subprocess.Popen[bytes] | Child:
        if self.forks:
            with contextlib.suppress(CannotFork), Path(os.devnull).open("rb") as nothing:
                files = {0: nothing.fileno()} | (dict.fromkeys((1, 2), output.fileno()) if output else {})
                return self.forks.fork(
                    [str(argument) for argument in self._command[1:]],
                    files=files,
                    environment=self._options.get("env"),
                    folder=self._options.get("cwd"),
                    new_session=True,
                )
        return super()._start_process(output)
