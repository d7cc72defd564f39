"""A cluster whose workers, and their engines, are forks of one process that has imported vLLM."""

import multiprocessing
import multiprocessing.forkserver
import os
import signal
import sys
from unittest import mock

import psutil

from stoker_cli.stack.part import Part
from tests.support.cluster import ROOT, Cluster, reaper, send

_PRELOAD = "tests.workers.gpu_runner.preload"


def start_fork_server():
    """It imports in the background, and ends with the test's process."""
    # The server inherits the reaper's mark, and so do its forks.
    reaper()
    multiprocessing.forkserver.set_forkserver_preload([_PRELOAD])
    with mock.patch.dict(os.environ, PYTHONPATH=str(ROOT)):
        multiprocessing.forkserver.ensure_running()


def _run_stoker(arguments, env, log_file):
    with log_file.open("ab") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    os.chdir(log_file.parent)
    os.environ.update({name: value for name, value in env.items() if name.startswith("STOKER_")})
    # The server passes over an ImportError. Here it comes again, into the log.
    __import__(_PRELOAD)
    from stoker_cli.main import run

    sys.argv = ["stoker", *arguments]
    run()


class _Process(multiprocessing.get_context("forkserver").Process):
    """With the methods of `Popen` that a `Part` uses."""

    def poll(self):
        return self.exitcode

    def wait(self):
        self.join()

    def kill(self):
        """With its engine. The worker's own reaper looks for a variable that only a new program would show."""
        if self.is_alive():
            worker = psutil.Process(self.pid)
            send([worker, *worker.children(recursive=True)], signal.SIGKILL)


class ForkingCluster(Cluster):
    def _start(self, name, arguments, env):
        if arguments[0] != "worker":
            return super()._start(name, arguments, env)
        log_file = self.folder / f"{name}.log"
        log_file.touch()
        part = Part(name, [], reaper(), log_file)
        part.process = _Process(target=_run_stoker, args=(arguments, env, log_file))
        part.process.start()
        return part
