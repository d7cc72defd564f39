"""Starts a warm process, and asks it for forks."""

import contextlib
import os
import signal
import socket
import stat
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import sendfds
from pathlib import Path
from typing import Self

import psutil

from stoker_workers.forking import server
from stoker_workers.forking.linux import adopting_orphans
from stoker_workers.forking.program import Program

_ANSWER_SECONDS = 30
# Adopting is a state of the whole process.
_one_at_a_time = threading.Lock()


class CannotFork(Exception):
    """Says why. The program can still be started in the ordinary way."""


class Child:
    """A child process, with the methods of `Popen` that wait for it and signal it."""

    def __init__(self, pid: int) -> None:
        self.pid, self._process = pid, psutil.Process(pid)
        self.returncode: int | None = None

    def poll(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            try:
                self.returncode = int(self._process.wait(timeout) or 0)
            except psutil.TimeoutExpired:
                raise subprocess.TimeoutExpired(f"process {self.pid}", timeout or 0) from None
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


class ForkServer:
    """A warm process. Libraries read variables and count cores as they are imported, so it should be started with the
    environment and the number of cores that its forks will have."""

    def __init__(self, process: subprocess.Popen[bytes] | Child, connection: Connection) -> None:
        self.process, self._connection = process, connection
        self._ready = False
        self._failure: str | None = None

    @classmethod
    def start(cls, modules: Sequence[str], environment: Mapping[str, str]) -> Self:
        """Returns at once, while it imports."""
        ours, theirs = Pipe()
        with theirs:
            # With -P, nothing is imported from the current folder, which need not be that of its forks.
            command = [sys.executable, "-P", "-m", server.__name__, str(theirs.fileno()), *modules]
            process = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
            )
        return cls(process, ours)

    @classmethod
    def copy_of_this_process(cls) -> Self:
        """With all that is imported now."""
        if reason := server.obstacle():
            raise CannotFork(reason)
        ours, theirs = Pipe()
        sys.stdout.flush()
        if (pid := os.fork()) == 0:
            _let_go_of_connections(but=theirs.fileno())
            server.serve(theirs, dict(os.environ))
        theirs.close()
        return cls(Child(pid), ours)

    def ready(self, seconds: float | None = 0) -> bool:
        """Whether its imports are done, after waiting this long for that. Raises `CannotFork` if it is of no use."""
        if not (self._failure or self._ready):
            try:
                if self._connection.poll(seconds):
                    self._failure = self._connection.recv()
                    self._ready = True
            except (EOFError, OSError):
                self.process.wait()
        if not self._failure and (status := self.process.poll()) is not None:
            self._failure = f"the warm process exited with status {status}"
        if self._failure:
            raise CannotFork(self._failure)
        return self._ready

    def fork(
        self,
        arguments: Sequence[str],
        *,
        files: Mapping[int, int] | None = None,
        environment: Mapping[str, str] | None = None,
        folder: str | Path | None = None,
        new_session: bool = False,
    ) -> Child:
        """As `Popen([sys.executable, *arguments])`. `files` maps its descriptors to the caller's."""
        files = {0: 0, 1: 1, 2: 2} | dict(files or {})
        program = Program(
            arguments=list(arguments),
            environment=dict(os.environ if environment is None else environment),
            folder=str(Path(folder or ".").absolute()),
            cores=os.sched_getaffinity(0),
            descriptors=list(files),
            parent=os.getpid(),
            new_session=new_session,
        )
        with _one_at_a_time:
            self.ready(None)
            try:
                with adopting_orphans(), socket.socket(fileno=os.dup(self._connection.fileno())) as channel:
                    self._connection.send(program)
                    sendfds(channel, list(files.values()))
                    pid, _adopted = self._answer(), self._answer()
            except (EOFError, OSError) as error:
                self._failure = f"the warm process did not answer ({error!r})"
                self.close()
                raise CannotFork(self._failure) from error
        return Child(pid)

    def close(self) -> None:
        """Its forks go on."""
        self._connection.close()
        self.process.kill()
        self.process.wait()

    def _answer(self) -> int:
        if not self._connection.poll(_ANSWER_SECONDS):
            raise TimeoutError
        answer: int = self._connection.recv()
        return answer


def _let_go_of_connections(but: int) -> None:
    """Others learn of a process's end when its sockets and pipes close. Objects still know them by their numbers."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for file in [int(entry.name) for entry in Path("/proc/self/fd").iterdir()]:
        with contextlib.suppress(OSError):
            if file > 2 and file != but and stat.S_IFMT(os.fstat(file).st_mode) in (stat.S_IFSOCK, stat.S_IFIFO):
                os.dup2(nothing, file, inheritable=False)
    os.close(nothing)
