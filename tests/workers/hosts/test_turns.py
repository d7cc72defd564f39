"""On a card, a model that gives way sleeps. The card is NVML's stand-in, and the engine is scripted."""

import pytest

from stoker_cli.stack.placement import Candidate, Machine
from stoker_schemas.model_config import ModelConfig
from stoker_workers.memory.need import Device, Need
from tests.support.scripted import expected_text, script
from tests.support.turns import config, journal
from tests.support.up import Up
from tests.support.waiting import until


@pytest.mark.slow
@pytest.mark.timeout(240)
def test_an_engine_that_gives_way_sleeps_and_wakes_and_is_stopped_if_either_fails(machine, servers, tmp_path):
    machine(24)
    with Up(tmp_path, config(tmp_path, "ab", "memory_gib = 15"), servers=servers).running() as client:

        def worker_of(model):
            job = client.run("generation", script(), model=model, priority=1)
            assert job.text == expected_text(3)
            return job.worker

        first = [worker_of(model) for model in "ab"]
        assert [worker_of(model) for model in "ab"] == first
        until(lambda: [worker.state for worker in client.workers()] == ["sleeping", "ready"])
        assert [pool.workers for pool in client.pools()] == [0, 1]
        asleep, awake = client.workers()
        [held] = awake.memory
        assert (asleep.memory, held.device, held.device_gib, held.gib >= 15) == ([], "GPU 0", 24, True)
        history = ["evicted", "loaded", "slept", "started", "woke"]
        until(lambda: sorted({event.event for event in client.worker_events(model="a")}) == history)

        (tmp_path / "wake fails").touch()
        assert worker_of("a") != first[0]
        (tmp_path / "wake fails").unlink()
        (tmp_path / "sleep fails").touch()
        assert worker_of("b") == first[1]
        until(lambda: [worker.model for worker in client.workers()] == ["b"])
    steps = ["load a", "load b", "wake a", "wake b", "load a", "wake b"]
    assert journal(tmp_path) == [(*step.split(), 1) for step in steps]


def text_model(gib):
    return Candidate(ModelConfig(source="a/b"), Need(weights=gib, useful_spare=float("inf")))


def test_stopped_models_hold_little_of_a_card_and_wanted_ones_get_their_share():
    machine = Machine([Device("0", 80, 76)], cores=(), ram_is_bounded=False)
    room, small = machine.room_beside([]), text_model(2)
    assert machine.place(small, room).budget_gib == 76
    assert machine.place(small, room, possible=[small] * 19).budget_gib == 19
    assert machine.place(small, room, expected=[small] * 7).budget_gib == 9.5
    assert machine.place(small, room, expected=[text_model(75)]).budget_gib == 76
    assert machine.place(small, machine.room_beside([{"0": 75}])) is None


def test_a_worker_takes_the_cores_that_running_ones_use_least():
    machine = Machine([Device("", 64, 64)], cores=range(16), ram_is_bounded=False)
    room, model, running = machine.room_beside([]), text_model(1), []
    for others in (3, 2, 1, 0):
        running.append((model.config, machine.place(model, room, expected=[model] * others, running=running)))
    assert [core for _, place in running for core in place.cores] == list(range(16))
