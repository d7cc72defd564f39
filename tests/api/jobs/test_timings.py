"""A job's `timings` add up to its life, over all of its attempts."""

import time

import pytest

from tests.support.cluster import scripted_model
from tests.support.scripted import script
from tests.support.waiting import until


def test_they_tell_waiting_from_running_and_from_the_first_output(client):
    client.pause("scripted")
    job = client.submit("generation", script(4, sleep=0.3, step=0.1))
    assert set(job.timings.model_dump().values()) == {None}
    time.sleep(0.2)
    client.resume("scripted")
    timings = (job := client.wait(job)).timings
    assert timings.queue_seconds == (job.started_at - job.created_at).total_seconds() >= 0.2
    assert timings.run_seconds == (job.finished_at - job.started_at).total_seconds()
    assert timings.queue_seconds + 0.3 <= timings.first_output_seconds <= timings.queue_seconds + timings.run_seconds


def test_a_job_that_never_ran_has_only_waited(client):
    job = client.cancel(client.submit("generation", script(), model="unserved"))
    waited = (job.finished_at - job.created_at).total_seconds()
    assert job.timings.model_dump() == {"queue_seconds": waited, "first_output_seconds": None, "run_seconds": 0}


@pytest.mark.slow
def test_a_second_attempt_adds_to_both_and_keeps_the_first_output(deploy, tmp_path):
    cluster = deploy(models={"scripted": scripted_model(drain_seconds=0)}).start()
    client, gate = cluster.client, tmp_path / "gate"
    job = client.submit("generation", script(then="pause", at=1, until=str(gate)))
    until(lambda: client.get(job).text)
    cluster.workers[0].stop()
    gate.touch()
    cluster.start_worker()
    timings, (first, second) = (job := client.wait(job)).timings, job.attempts
    assert (
        timings.run_seconds
        == (first.ended_at - first.started_at + (second.ended_at - second.started_at)).total_seconds()
    )
    assert timings.queue_seconds + timings.run_seconds == pytest.approx(
        (job.finished_at - job.created_at).total_seconds()
    )
    assert timings.first_output_seconds < (first.ended_at - job.created_at).total_seconds()
