"""Workers that are killed, frozen, cut off, busy or asked to leave."""

import signal
import subprocess
import sys

import pytest

from tests.support.cluster import answers, frozen, kill, scripted_model
from tests.support.faults import QUICK, Cable, Subscriber, long_script, numbers, reasons
from tests.support.scripted import script
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture
def pair(deploy):
    return deploy(**QUICK).start(workers=[None, None])


def test_a_killed_workers_job_goes_on_from_the_last_token_that_clients_saw(deploy):
    # With no checkpoint in Postgres, only the log can supply the text.
    cluster = deploy(lease_seconds=2, checkpoint_seconds=600).start(workers=[None, None])
    job = cluster.client.submit("generation", long_script())
    subscriber, worker = Subscriber(cluster.client, job), cluster.worker_of(job)
    seen = subscriber.await_more()
    kill(worker)
    job = subscriber.finish()
    assert (job.status, reasons(job), job.warnings) == ("succeeded", ["lost", "succeeded"], [])
    assert job.text.startswith(seen)
    assert numbers(job) == list(range(300))
    assert job.result.usage.output_tokens == 300
    types = [event.type for event in subscriber.events if event.type != "progress"]
    assert types == ["queued", "started", "queued", "started", "snapshot", "done"]


@pytest.mark.parametrize("wakes", ["while the job runs elsewhere", "after the job has ended"])
def test_a_frozen_worker_that_wakes_late_writes_and_publishes_nothing(pair, wakes):
    job = pair.client.submit("generation", long_script(400))
    subscriber, worker = Subscriber(pair.client, job), pair.worker_of(job)
    subscriber.await_more()
    with frozen(worker):
        until(lambda: pair.client.get(job).attempt == 2)
        subscriber.await_more() if "while" in wakes else pair.client.wait(job)
    job = subscriber.finish()
    until(lambda: [worker.running for worker in pair.client.workers()] == [0, 0])
    assert pair.client.get(job) == job
    assert (reasons(job), numbers(job)) == (["lost", "succeeded"], list(range(400)))
    signatures = [int(token.partition("@")[2]) for token in job.text.split()]
    assert signatures == sorted(signatures)
    assert Subscriber(pair.client, job).finish() == job


def test_a_worker_that_is_cut_off_from_postgres_loses_its_job_and_serves_again_later(deploy):
    cluster = deploy(**QUICK).start(workers=[])
    cable = Cable(cluster.settings.database_url)
    cluster.start_worker(database_url=cable.url)
    subscriber = Subscriber(cluster.client, job := cluster.client.submit("generation", long_script(600)))
    subscriber.await_more()
    cable.whole.clear()
    second = cluster.start_worker()
    until(lambda: cluster.client.get(job).attempt == 2)
    cable.whole.set()
    job = subscriber.finish()
    assert (reasons(job), numbers(job)) == (["lost", "succeeded"], list(range(600)))
    kill(second)
    assert cluster.client.run("generation", script()).status == "succeeded"


@pytest.mark.parametrize("how", ["block", "spin"])
def test_a_step_that_outlasts_the_lease_on_a_busy_machine_costs_nothing(pair, how):
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(4)]
    try:
        job = Subscriber(pair.client, pair.client.submit("generation", script(9, then=how, at=4, seconds=6))).finish()
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()
    assert reasons(job) == ["succeeded"]


def test_a_cancel_lands_on_a_job_whose_worker_is_dead(pair):
    job = pair.client.submit("generation", long_script(5000))
    subscriber, worker = Subscriber(pair.client, job), pair.worker_of(job)
    seen = subscriber.await_more()
    # Frozen first, or the job could be rescued before the cancel arrives.
    with frozen(worker):
        pair.client.cancel(job)
        kill(worker)
    job = subscriber.finish()
    assert (job.status, reasons(job), job.result.outputs[0].finish_reason) == ("cancelled", ["lost"], "cancelled")
    assert job.text.startswith(seen)


def test_a_job_starts_over_with_a_warning_on_a_new_revision(deploy):
    cluster = deploy(**QUICK).start()
    subscriber = Subscriber(cluster.client, cluster.client.submit("generation", long_script()))
    subscriber.await_more()
    kill(cluster.workers[0])
    cluster.start_worker(env={"SCRIPTED_REVISION": "r2"})
    job = subscriber.finish(taken_back=1)
    assert (job.model_revision, [warning.code for warning in job.warnings]) == ("r2", ["output_taken_back"])
    assert "@1 " not in job.text


def test_sigterm_lets_a_job_finish_and_claims_no_more(deploy, tmp_path):
    cluster = deploy(**QUICK).start()
    client, worker = cluster.client, cluster.workers[0]
    running = client.submit("generation", script(then="pause", at=1, until=str(tmp_path / "gate")))
    until(lambda: client.get(running).text)
    worker.process.send_signal(signal.SIGTERM)
    until(lambda: client.workers()[0].state == "draining")
    assert (answers(f"{worker.url}/healthz"), answers(f"{worker.url}/readyz")) == (True, False)
    late = client.submit("generation", script())
    (tmp_path / "gate").touch()
    assert worker.process.wait(30) == 0
    assert (reasons(client.get(running)), client.get(late).attempts) == (["succeeded"], [])
    assert client.workers() == []


def test_a_job_that_outlasts_the_grace_period_is_handed_over_for_free(deploy):
    cluster = deploy(**QUICK, max_losses=1, max_crashes=1, models={"m": scripted_model(drain_seconds=0.1)})
    client = cluster.start(workers=[None] * 3).client
    subscriber = Subscriber(client, job := client.submit("generation", long_script(500)))
    for _ in range(2):
        subscriber.await_more()
        (worker := cluster.worker_of(job)).process.send_signal(signal.SIGTERM)
        assert worker.process.wait(30) == 0
    job = subscriber.finish()
    assert (reasons(job), numbers(job)) == (["drained", "drained", "succeeded"], list(range(500)))
