"""A fork must behave as a new program would, and depend on its warm process for nothing."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from stoker_workers.forking.client import CannotFork, ForkServer
from tests.support.waiting import until

_REPORT = """
import json, os, sys
seen = {"argv": sys.argv[1:], "warm": "wave" in sys.modules, "cwd": os.getcwd(), "leader": os.getsid(0) == os.getpid()}
seen |= {"cores": list(os.sched_getaffinity(0)), "env": [os.environ.get(name) for name in ("OLD", "NEW")]}
print(json.dumps(seen))
"""
_WORKER = """
import multiprocessing, socket, time
from stoker_workers.forking import children
import wave
listener = socket.create_server(("127.0.0.1", 0))
children.keep_a_copy()
code = "import sys, time; print('wave' in sys.modules, flush=True); time.sleep(600)"
multiprocessing.get_context("spawn").Process(target=exec, args=(code,)).start()
time.sleep(600)
"""


@pytest.fixture
def start():
    servers = []

    def start(*modules, **variables):
        servers.append(ForkServer.start(modules, os.environ | variables))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


def test_a_fork_has_its_own_arguments_environment_folder_cores_and_output(start, tmp_path):
    server, cores = start("wave", OLD="1"), os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(cores)])
    try:
        with (tmp_path / "out").open("w") as out:
            options = {"environment": {"NEW": "2"}, "folder": tmp_path, "new_session": True}
            child = server.fork(["-c", _REPORT, "a b"], files={1: out.fileno()}, **options)
    finally:
        os.sched_setaffinity(0, cores)
    assert child.wait(60) == 0
    assert json.loads((tmp_path / "out").read_text()) == {
        "argv": ["a b"],
        "warm": True,
        "cwd": str(tmp_path),
        "leader": True,
        "cores": [max(cores)],
        "env": [None, "2"],
    }


def test_exit_statuses_and_signals_outlast_the_warm_process(start):
    server = start()
    endings = ["raise SystemExit(3)", "1 / 0", "import signal; signal.raise_signal(signal.SIGTERM)"]
    ending = [server.fork(["-c", code]) for code in endings]
    sleeping = server.fork(["-c", "import time; time.sleep(600)"])
    server.process.kill()
    server.process.wait()
    assert [child.wait(60) for child in ending] == [3, 1, -signal.SIGTERM]
    assert sleeping.poll() is None
    sleeping.kill()
    assert sleeping.wait(60) == -signal.SIGKILL
    with pytest.raises(CannotFork, match="exited with status -9"):
        server.fork(["-c", ""])


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import threading; threading.Timer(600, print).start()", "the thread .* is running"),
        ("raise OSError('no such library')", "an import failed with OSError: no such library"),
    ],
)
def test_a_warm_process_that_is_unsafe_says_why(start, tmp_path, source, reason):
    (tmp_path / "library.py").write_text(source)
    with pytest.raises(CannotFork, match=reason):
        start("library", PYTHONPATH=str(tmp_path)).ready(60)


def test_a_workers_children_are_warm_hold_none_of_its_sockets_and_die_with_it():
    with subprocess.Popen([sys.executable, "-c", _WORKER], stdout=subprocess.PIPE, text=True) as worker:
        try:
            assert worker.stdout.readline() == "True\n"
            family = psutil.Process(worker.pid).children(recursive=True)
            assert len(psutil.Process(worker.pid).net_connections()) == 1
            assert [child.net_connections() for child in family] == [[]] * 3
        finally:
            worker.kill()
    until(lambda: all(map(_gone, family)))


def _gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
