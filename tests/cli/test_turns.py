"""Under `stoker up`, models that do not fit together take turns."""

import pytest

from tests.support.faults import reasons
from tests.support.scripted import expected_text, script
from tests.support.turns import config, journal
from tests.support.up import Up
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


@pytest.fixture
def up(servers, tmp_path):
    return lambda settings: Up(tmp_path, settings, servers=servers).running(forked=True)


def backlog(client, model, **options):
    """Most of a minute's work for two slots, in jobs that take well under a turn."""
    return [client.submit("generation", script(100, step=0.01), model=model, **options) for _ in range(100)]


def test_twenty_models_with_room_for_three_run_a_thousand_interleaved_jobs(up, tmp_path):
    names = [f"m{number}" for number in range(20)]
    with up(config(tmp_path, names, memory_gib=3)) as client:
        for number in range(1000):
            client.submit("generation", script(step=0.02), model=names[number % 20], group="all")
        until(lambda: client.group("all").counts["succeeded"] == 1000, 240)
    loads = journal(tmp_path)
    print(f"{len(loads)} loads")
    assert (max(present for _, _, present in loads), len(loads) <= 30) == (3, True)


def test_an_urgent_job_for_a_cold_model_does_not_wait_for_a_backlog_and_an_ordinary_one_says_why_it_does(up, tmp_path):
    settings = config(tmp_path, ["busy", "cold", "urgent"], "slots = 2", memory_gib=1, turn_seconds=600)
    with up(settings) as client:
        long = client.submit("generation", script(100_000, step=0.01), model="busy")
        until(lambda: client.get(long).text)
        backlog(client, "busy")
        ordinary = client.submit("generation", script(), model="cold")
        until(lambda: client.get(ordinary).queue.reason == "waiting_for_memory")
        assert client.pools()[1].detail == "It needs 1.0 GiB of RAM. In use by: busy."

        assert client.run("generation", script(), model="urgent", priority=1).text == expected_text(3)
        assert reasons(client.get(long))[0] == "drained"
        assert client.pools()[0].queued > 80
    assert journal(tmp_path)[:2] == [("load", "busy", 1), ("load", "urgent", 1)]


@pytest.mark.parametrize("priority", [0, 5])
def test_no_model_starves_and_running_jobs_finish_before_their_turn_ends(up, tmp_path, priority):
    settings = config(tmp_path, ["busy", "rare"], "slots = 2", memory_gib=1, turn_seconds=3)
    with up(settings) as client:
        jobs = backlog(client, "busy", priority=priority)
        assert client.run("generation", script(), model="rare").status == "succeeded"
        left = client.pools()[0].queued
        assert left > 50
        until(lambda: client.pools()[0].queued < left)
        assert {reason for job in jobs[:20] for reason in reasons(client.get(job))} <= {"succeeded", None}
    assert journal(tmp_path) == [("load", "busy", 1), ("load", "rare", 1), ("load", "busy", 1)]


def test_the_longest_idle_give_way_and_a_job_that_cannot_resume_is_not_cut_short(up, tmp_path):
    settings = config(tmp_path, "ab", memory_gib=3) + config(tmp_path, ["large"], "memory_gib = 2")
    settings += config(tmp_path, ["embed"], 'task = "embed"') + config(tmp_path, ["whole"], "memory_gib = 3")
    with up(settings) as client:
        for model, tokens in [("a", 1), ("b", 1), ("a", 300)]:
            client.run("generation", script(tokens, step=0.01), model=model)
        client.run("generation", script(), model="large")
        until(lambda: sorted(worker.model for worker in client.workers()) == ["a", "large"])

        slow = client.submit("embed", {"texts": [str(gate := tmp_path / "gate")]})
        until(lambda: client.get(slow).status == "running")
        urgent = client.submit("generation", script(), model="whole", priority=5)
        until(lambda: [(worker.model, worker.state) for worker in client.workers()] == [("embed", "draining")])
        assert client.get(urgent).queue.reason == "waiting_for_memory"
        gate.touch()
        assert (reasons(client.wait(slow)), client.wait(urgent).status) == (["succeeded"], "succeeded")


def test_a_drained_worker_frees_its_memory_and_comes_back_when_it_is_resumed(up, tmp_path):
    with up(config(tmp_path, "ab", "memory_gib = 4", memory_gib=5)) as client:
        drained = client.run("generation", script(), model="a").worker
        client.drain(drained)
        assert client.run("generation", script(), model="b").status == "succeeded"
        waiting = client.submit("generation", script(), model="a")
        client.resume_worker(drained)
        assert client.wait(waiting).worker == drained
