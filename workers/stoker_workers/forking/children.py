"""A worker's own Python children, its engine above all, as forks of a copy of it from before it had threads."""

import asyncio
import contextlib
import logging
import multiprocessing.util
import os
import resource
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import psutil

from stoker_workers.forking.client import CannotFork, Child, ForkServer

log = logging.getLogger(__name__)

_spawn_program = multiprocessing.util.spawnv_passfds
_copy: ForkServer | None = None


def keep_a_copy() -> None:
    """Call once the imports are made. From then on, what `multiprocessing` would spawn is forked from the copy."""
    global _copy
    try:
        _copy = ForkServer.copy_of_this_process()
    except CannotFork as error:
        _explain(error)
    multiprocessing.util.spawnv_passfds = _spawn  # type: ignore[assignment]


@dataclass(frozen=True)
class Piped:
    """A program that answers each line with a line."""

    _process: Child | subprocess.Popen[bytes]
    _reader: asyncio.StreamReader
    _writer: asyncio.StreamWriter

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    async def ask(self, line: bytes) -> bytes:
        """Empty if it has died."""
        self._writer.write(line)
        with contextlib.suppress(ConnectionError):
            return await self._reader.readline()
        return b""

    async def kill(self) -> None:
        self._process.kill()
        self._writer.close()
        await asyncio.to_thread(self._process.wait)


async def start_piped(module: str) -> Piped:
    ours, theirs = socket.socketpair()
    with theirs:
        pipe, arguments = theirs.fileno(), ["-m", module]
        forked = await asyncio.to_thread(_fork, arguments, {0: pipe, 1: pipe})
        process = forked or subprocess.Popen([sys.executable, *arguments], stdin=pipe, stdout=pipe)
    return Piped(process, *await asyncio.open_connection(sock=ours))


def limit_memory(more_bytes: int) -> None:
    """A piped program calls this on itself, once it has made its imports."""
    if sys.platform == "linux":
        most = psutil.Process().memory_info().vms + more_bytes
        resource.setrlimit(resource.RLIMIT_AS, (most, most))


def _spawn(program: bytes, command: Sequence[str], descriptors: Sequence[int]) -> int:
    # To bind an engine to a NUMA node, vLLM puts another program in Python's place.
    if os.fsdecode(program) == sys.executable and command[-1] == "--multiprocessing-fork":
        arguments = command[command.index("-c") :]
        if child := _fork(arguments, {number: number for number in descriptors}):
            return child.pid
    return _spawn_program(program, command, descriptors)


def _fork(arguments: Sequence[str], files: Mapping[int, int]) -> Child | None:
    try:
        return _copy.fork(arguments, files=files) if _copy else None
    except CannotFork as error:
        _explain(error)
        return None


def _explain(error: CannotFork) -> None:
    log.warning("This worker's engine and other children start as new programs, which is slower: %s.", error)
