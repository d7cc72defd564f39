"""Jobs that kill their engine, and models that do not load."""

import subprocess
import sys

import psutil
import pytest

from stoker_workers.core.worker import CANNOT_LOAD
from tests.support.cluster import kill, scripted_model
from tests.support.faults import QUICK, Subscriber, long_script, numbers, reasons
from tests.support.scripted import script
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("then", "code", "history", "words"),
    [
        ("crash", "engine_crashed", ["suspected", "crashed", "crashed"], "scripted crash"),
        ("hang", "engine_crashed", ["suspected", "crashed", "crashed"], "no progress"),
        ("exit", "worker_lost", ["lost"] * 4, "stopped renewing"),
    ],
)
def test_a_poison_job_fails_alone_after_a_bounded_number_of_attempts(deploy, then, code, history, words):
    cluster = deploy(**QUICK, max_crashes=2, max_losses=4, models={"m": scripted_model(stall_seconds=1)}).start()
    client = cluster.client
    mates = [Subscriber(client, client.submit("generation", long_script(150), group="all")) for _ in range(3)]
    poison = client.submit("generation", long_script(then=then, at=10), group="all")

    def all_ended():
        if not cluster.workers[-1].alive:
            assert cluster.workers[-1].process.returncode != 0
            cluster.start_worker(wait=False)
        counts = client.group("all").counts
        return not (counts["queued"] or counts["running"])

    until(all_ended, 110)
    poison = client.get(poison)
    assert (poison.status, poison.error.code, reasons(poison)) == ("failed", code, history)
    assert all(words in attempt.error for attempt in poison.attempts)
    for job in [mate.finish() for mate in mates]:
        assert (job.status, numbers(job)) == ("succeeded", list(range(150)))


def test_a_worker_whose_loop_is_stuck_for_good_gives_up_its_jobs(deploy):
    cluster = deploy(**QUICK, max_losses=1, models={"m": scripted_model(stall_seconds=1)}).start()
    job = cluster.client.run("generation", script(then="block", seconds=3600))
    assert (job.error.code, cluster.workers[0].process.wait(30)) == ("worker_lost", 1)


def test_a_model_that_cannot_load_says_why_and_its_jobs_do_not_wait_for_ever(deploy, tmp_path):
    (gate := tmp_path / "gate").write_text("the weights are damaged")
    models = {"m": scripted_model(engine={"fail_while_exists": str(gate)})}
    cluster = deploy(**QUICK, load_failure_seconds=3, models=models).start(workers=[])
    client = cluster.client
    assert cluster.start_worker(wait=False).process.wait(60) == CANNOT_LOAD
    assert [(pool.state, pool.error) for pool in client.pools()] == [("failing", f"RuntimeError: {gate.read_text()}")]
    job = client.submit("generation", script())
    assert job.queue.reason == "workers_failing"
    job = Subscriber(client, job).finish()
    assert job.error.code == "model_unavailable"
    assert "the weights are damaged" in job.error.message
    gate.unlink()
    cluster.start_worker()
    assert client.wait(client.retry(job)).status == "succeeded"
    assert client.pools()[0].error is None


def test_one_failed_load_does_not_fail_an_old_backlog(deploy, tmp_path):
    (gate := tmp_path / "gate").touch()
    cluster = deploy(**QUICK, models={"m": scripted_model(engine={"fail_while_exists": str(gate)})}).start(workers=[])
    job = cluster.client.submit("generation", script())
    cluster.sql("UPDATE jobs SET created_at = now() - interval '1 day'")
    cluster.start_worker(wait=False).process.wait(60)
    gate.unlink()
    cluster.start_worker()
    assert cluster.client.wait(job).status == "succeeded"


def test_a_load_that_hangs_or_kills_its_worker_is_a_failure_too(deploy, tmp_path):
    (gate := tmp_path / "gate").touch()
    engine = {"load_while_exists": str(gate)}
    models = {"dies": scripted_model(engine=engine), "hangs": scripted_model(engine=engine, load_seconds=2)}
    cluster = deploy(**QUICK, load_failure_seconds=1, models=models).start(workers=[])
    dies, _ = (cluster.start_worker(name, wait=False) for name in models)
    until(lambda: ("dies", "waiting at the gate") in [(w.model, w.detail) for w in cluster.client.workers()])
    kill(dies)
    errors = [cluster.client.run("generation", script(), model=name).error.message for name in models]
    assert ("died at this step: waiting at the gate" in errors[0], "no progress for 2 s" in errors[1]) == (True, True)


def test_a_loading_worker_says_what_it_is_doing_and_takes_no_job(deploy, tmp_path):
    (gate := tmp_path / "gate").touch()
    cluster = deploy(**QUICK, models={"m": scripted_model(engine={"load_while_exists": str(gate)})}).start(workers=[])
    job = cluster.client.submit("generation", script())
    assert job.queue.reason == "no_workers"
    cluster.start_worker(wait=False)
    until(lambda: [worker.detail for worker in cluster.client.workers()] == ["waiting at the gate"])
    assert cluster.client.get(job).queue.reason == "loading"
    gate.unlink()
    assert reasons(cluster.client.wait(job)) == ["succeeded"]


def test_no_descendant_outlives_a_process_that_has_a_reaper():
    grandchild = "setsid sleep 600 & echo $!"
    code = f"import os, stoker_workers.core.reaper as r; reaper = r.Reaper(); os.system({grandchild!r}); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        orphan = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    until(lambda: not orphan.is_running() or orphan.status() == psutil.STATUS_ZOMBIE)
