"""What a fork is to run, and how it becomes that program."""

import contextlib
import fcntl
import logging
import os
import runpy
import signal
import sys
import traceback
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

from setproctitle import setproctitle

from stoker_workers.forking.linux import die_with
from stoker_workers.forking.variables import set_late


class Program(NamedTuple):
    """All that a new process would have inherited or been given."""

    arguments: Sequence[str]
    """Python's own: `-m module ...` or `-c code ...`."""
    environment: Mapping[str, str]
    folder: str
    cores: set[int]
    descriptors: Sequence[int]
    """The numbers that it knows its open files by."""
    parent: int
    new_session: bool
    """Otherwise it is killed when its parent exits."""


def become(program: Program, files: Sequence[int], first_environment: Mapping[str, str]) -> NoReturn:
    """Runs it in this process. `first_environment` is the one from before the imports."""
    status = 1
    try:
        if program.new_session:
            os.setsid()
        else:
            die_with(program.parent)
        _renumber(files, program.descriptors)
        os.chdir(program.folder)
        os.sched_setaffinity(0, program.cores)
        _change_environment(first_environment, program.environment)
        _reset_interpreter()
        status = _run(*program.arguments)
    except BaseException:
        traceback.print_exc()
    finally:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        # The callers' frames belong to the process that this was forked from.
        os._exit(status)


def _renumber(files: Sequence[int], numbers: Sequence[int]) -> None:
    # Out of the way first, since one file may have the number that another needs.
    moved = [fcntl.fcntl(file, fcntl.F_DUPFD, max(*files, *numbers) + 1) for file in files]
    for file in files:
        os.close(file)
    for file, number in zip(moved, numbers, strict=True):
        os.dup2(file, number)
        os.close(file)


def _change_environment(old: Mapping[str, str], new: Mapping[str, str]) -> None:
    """Only the differences, so that what libraries set as they were imported stays."""
    for name in old.keys() - new.keys():
        os.environ.pop(name, None)
    set_late(dict(new.items() - old.items()))


def _reset_interpreter() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    logging.root.handlers.clear()
    logging.root.setLevel(logging.WARNING)
    logging.captureWarnings(False)
    if os.environ.get("PYTHONWARNINGS") == "ignore":
        warnings.simplefilter("ignore")


def _run(flag: str, target: str, *arguments: str) -> int:
    sys.argv, sys.orig_argv = [flag, *arguments], [sys.executable, flag, target, *arguments]
    setproctitle(" ".join(["python", flag, target, *arguments]))
    try:
        if flag == "-m":
            sys.path.insert(0, os.getcwd())  # noqa: PTH109
            # It runs again, as `__main__`.
            sys.modules.pop(target, None)
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            exec(target, {"__name__": "__main__"})
    except SystemExit as exited:
        if exited.code is None or isinstance(exited.code, int):
            return exited.code or 0
        print(exited.code, file=sys.stderr)
        return 1
    return 0
