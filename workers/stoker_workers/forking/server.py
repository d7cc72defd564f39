"""The warm process. It imports, and from then on only forks, until its client has gone.

Run as a module, its arguments are the descriptor of its connection and the modules to import.
"""

import contextlib
import ctypes
import gc
import importlib
import os
import platform
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterable, Mapping
from multiprocessing.connection import Connection
from multiprocessing.reduction import recvfds
from typing import NoReturn

from stoker_schemas.hardware import inventory
from stoker_workers.forking.program import Program, become

_CUDA_NOT_INITIALIZED = 3


def import_for_good(modules: Iterable[str]) -> None:
    """Imports make little garbage, and a collector that looked at them in a fork would copy their memory."""
    gc.disable()
    try:
        for name in modules:
            importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def obstacle() -> str | None:
    """Why a fork of this process could not do all that a new process can."""
    if others := [thread.name for thread in threading.enumerate() if thread is not threading.current_thread()]:
        return f"the thread {others[0]} is running"
    driver = _loaded("libcuda.so.1")
    if driver and driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_NOT_INITIALIZED:
        return "an import has initialised CUDA"
    if "microsoft" in platform.release().lower() and _loaded("libnvidia-ml.so.1"):
        return "the GPU's driver cannot be forked under WSL"
    return None


def serve(connection: Connection, first_environment: Mapping[str, str]) -> NoReturn:
    """Says first what its obstacle is, if it has one."""
    try:
        # Ctrl-C reaches a whole group of processes, and the client may need forks while it drains.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        # It holds each card's free memory, which a fork must read for itself.
        inventory.cache_clear()
        connection.send(reason := obstacle())
        while not reason:
            program: Program = connection.recv()
            with socket.socket(fileno=os.dup(connection.fileno())) as channel:
                files = recvfds(channel, len(program.descriptors))
            _fork(connection, program, files, first_environment)
            for file in files:
                os.close(file)
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _fork(connection: Connection, program: Program, files: list[int], first_environment: Mapping[str, str]) -> None:
    """Twice, so that the program is an orphan, which the client adopts. It then depends on this process for nothing."""
    sys.stdout.flush()
    if middle := os.fork():
        if os.waitpid(middle, 0)[1]:
            raise ChildProcessError("The second fork failed.")
        connection.send("adopted")
        return
    middle, status = os.getpid(), 1
    try:
        if pid := os.fork():
            connection.send(pid)
            status = 0
        else:
            connection.close()
            while os.getppid() == middle:
                time.sleep(0.001)
            become(program, files, first_environment)
    finally:
        os._exit(status)


def _loaded(library: str) -> ctypes.CDLL | None:
    with contextlib.suppress(OSError):
        return ctypes.CDLL(library, os.RTLD_NOLOAD)
    return None


def _main(descriptor: str, *modules: str) -> None:
    connection, first_environment = Connection(int(descriptor)), dict(os.environ)
    try:
        import_for_good(modules)
    except Exception as error:
        connection.send(f"an import failed with {type(error).__name__}: {error}")
        return
    serve(connection, first_environment)


if __name__ == "__main__":
    _main(*sys.argv[1:])
