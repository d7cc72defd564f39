"""A closed terminal stops a server in order, unless it runs under `nohup`."""

import os
import signal

import psutil
import pytest

from tests.support.cluster import STOKER, send
from tests.support.scripted import RUNNER, expected_text, script
from tests.support.up import Up
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.mark.timeout(240)
def test_under_nohup_the_stack_and_its_parts_survive_a_hangup(tmp_path):
    up = Up(tmp_path, f'[models.chat]\nsource = "scripted"\nrunner = "{RUNNER}"', ["nohup", *STOKER])
    with up.running() as client:
        first = client.run("generation", script())
        # Postgres and Redis have their own uses for it.
        parts = [part for part in up.family() if part.exe() == psutil.Process().exe()]
        send([psutil.Process(up.process.pid), *parts], signal.SIGHUP)
        second = client.run("generation", script(100, step=0.01))
        assert (second.status, second.worker, up.process.poll()) == ("succeeded", first.worker, None)
    assert "exited" not in up.log.read_text()


def test_a_hangup_lets_a_worker_finish_its_jobs_however_often_it_comes(deploy, tmp_path):
    cluster = deploy().start()
    job = cluster.client.submit("generation", script(then="pause", until=str(tmp_path / "go")))
    worker = cluster.worker_of(job)
    # The kernel may choose any thread, and prefers the one that is named.
    thread = max(thread.id for thread in psutil.Process(worker.process.pid).threads()[:2])
    for _ in range(2):
        os.kill(thread, signal.SIGHUP)
        until(lambda: [worker.state for worker in cluster.client.workers()] == ["draining"])
    (tmp_path / "go").touch()
    assert (worker.process.wait(60), cluster.client.get(job).text) == (0, expected_text(3))
    cluster.apis[0].process.send_signal(signal.SIGHUP)
    # Uvicorn raises the signal again once it has shut down.
    assert cluster.apis[0].process.wait(60) == -signal.SIGTERM
