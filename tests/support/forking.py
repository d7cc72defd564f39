"""Starts real workers as forks of one process that has imported vLLM, since imports are most of a start.

Run as a module, this is that process. Its argument is the module to import.
"""

import importlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from stoker_cli.stack.part import Part
from tests.support.cluster import ONE_THREAD, ROOT, reaper, send
from tests.support.waiting import until


class ForkServer:
    """Use as a context manager. It imports in the background."""

    def __init__(self, preload):
        # The server inherits the reaper's mark, and so do its forks.
        reaper()
        # With one thread, no OpenMP pool exists to be lost in a fork. With the hub off, a download fails.
        env = os.environ | ONE_THREAD | {"PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = subprocess.Popen([sys.executable, "-m", __name__, preload], env=env, cwd=ROOT, **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def start(self, name, arguments, env, log_file):
        """Of `env`, only Stoker's own settings count: the rest was read long ago."""
        log_file.touch()
        settings = {variable: value for variable, value in env.items() if variable.startswith("STOKER_")}
        print(json.dumps([arguments, settings, str(log_file)]), file=self._process.stdin, flush=True)
        part = Part(name, [], reaper(), log_file)
        part.process = _Fork(int(self._process.stdout.readline()))
        return part


class _Fork:
    """With the methods of `Popen` that tests use. The server never collects it, so once it has ended it is a zombie."""

    def __init__(self, pid):
        self.pid, self._process = pid, psutil.Process(pid)

    def poll(self):
        return 1 if self._process.status() == psutil.STATUS_ZOMBIE else None

    def wait(self):
        until(self.poll)

    def kill(self):
        """With its engine. The worker's own reaper looks for a variable that only a new program would show."""
        send([self._process, *self._process.children(recursive=True)], signal.SIGKILL)


def _run_stoker(arguments, settings, log_file):
    from stoker_cli.main import run

    with Path(log_file).open("ab") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    os.chdir(Path(log_file).parent)
    os.environ.update(settings)
    sys.argv = ["stoker", *arguments]
    run()


def _serve(preload):
    # vLLM logs to stdout.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    importlib.import_module(preload)
    for line in sys.stdin:
        if (pid := os.fork()) == 0:
            answers.close()
            return _run_stoker(*json.loads(line))
        print(pid, file=answers, flush=True)
    return send(psutil.Process().children(recursive=True), signal.SIGKILL)


if __name__ == "__main__":
    _serve(sys.argv[1])
