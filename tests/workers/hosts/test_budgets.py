"""Each worker is held to its budget, and one that cannot fit is refused before it downloads or loads."""

import asyncio
import os

import pytest

from stoker_schemas.config import Settings
from stoker_schemas.config_loader import ConfigError, load_settings
from stoker_schemas.facts import ModelLimits
from stoker_schemas.hardware import inventory
from stoker_workers.checks import host
from stoker_workers.core.preflight import preflight
from stoker_workers.engine import memory as gpu_memory
from stoker_workers.memory import locks, measured
from stoker_workers.memory.need import GIB
from tests.support.cluster import ROOT
from tests.workers.hosts.shapes import QWEN_4B

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_shapes")]


@pytest.fixture(autouse=True)
def gpu_build(monkeypatch):
    monkeypatch.setattr(host, "engine_build", lambda: "GPU")
    monkeypatch.setattr(locks, "_held_places", [])


def alone(budget_gib=None, **model):
    return preflight(Settings(models={"model": {"source": QWEN_4B} | model}), "model", budget_gib)


def most_taken(checked, card_gib):
    """By vLLM, by what it does not see, and by the worker's own process."""
    need = checked.survey.need
    engine = checked.config.engine.get("gpu_memory_utilization", 0) * card_gib
    own = checked.budget.own_gib if checked.config.task in ("whisper", "image") else 0
    return engine + own + need.sampling + need.runtime


def test_composes_workers_stay_within_an_l4_together(machine):
    machine(22.0)
    settings = load_settings(ROOT / "deploy/gpu.toml")
    workers = {name: preflight(settings, name, None) for name in settings.models}
    assert sum(most_taken(checked, 22) for checked in workers.values()) == pytest.approx(0.95 * 22, abs=0.01)
    assert workers["chat"].config.source == QWEN_4B
    assert "gpu_memory_utilization" not in workers["image"].config.engine
    with pytest.raises(ConfigError, match=r"divided for 1 workers of chat.* max_workers"):
        preflight(settings, "chat", None)


def test_workers_that_share_several_cards_each_take_their_own(machine, monkeypatch):
    machine(24, 24)
    settings = Settings(share_gpus=True, models={"chat": {"source": QWEN_4B, "max_workers": 2}})
    taken = []
    for _ in range(2):
        preflight(settings, "chat", None)
        taken.append(os.environ.pop("CUDA_VISIBLE_DEVICES"))
        inventory.cache_clear()
    assert taken == ["0", "1"]


def test_whispers_cache_is_sized_and_its_side_model_has_room(machine):
    machine(24)
    checked = alone(5.5, task="whisper", source="openai/whisper-large-v3-turbo")
    need, cache = checked.survey.need, checked.config.engine["kv_cache_memory_bytes"] / GIB
    assert need.cache < cache < 1
    assert checked.budget.own_gib > need.weights
    assert need.weights + need.activations + cache + checked.budget.own_gib + need.runtime < 5.5


def test_a_worker_alone_takes_what_is_free_of_its_card_but_for_our_rules(machine):
    machine(24, used=6)
    checked = alone()
    assert most_taken(checked, 24) == pytest.approx(17.75, abs=0.01)
    assert checked.survey.need.sampling >= 0.25


def test_a_small_model_alone_leaves_the_card_to_others(machine):
    machine(24)
    engine = alone(task="embed", source="auto").config.engine
    assert engine["gpu_memory_utilization"] * 24 < 0.5


def test_the_operators_own_share_stands(machine):
    machine(24)
    assert alone(engine={"gpu_memory_utilization": 0.97}).config.engine == {"gpu_memory_utilization": 0.97}


@pytest.mark.parametrize(
    ("card", "budget", "engine"), [(8, None, {}), (24, 9, {}), (24, None, {"max_model_len": 2**17})]
)
def test_a_model_that_cannot_fit_is_refused_with_its_figures(machine, card, budget, engine):
    machine(card)
    with pytest.raises(ConfigError, match=r"do not fit GPU 0(.|\n)*weights 7\.49"):
        alone(budget, engine=engine)


def test_a_runner_of_ones_own_gets_a_share_only_from_stoker_up(machine):
    machine(24)
    assert alone(runner="own:Runner").config.engine == {}
    assert 0.4 < alone(12, runner="own:Runner").config.engine["gpu_memory_utilization"] < 0.5


def test_the_next_plan_uses_what_the_last_load_measured(machine):
    machine(24)
    first = alone()
    need = first.survey.need
    left_for_cache = first.budget.engine_gib - need.weights - need.activations - 1.5
    limits = ModelLimits(context_length=8192, kv_cache_tokens=int(left_for_cache / need.cache_at(1)))
    measured.remember(first.survey, first.budget, limits)
    assert alone().budget.need.estimate == pytest.approx(need.estimate + 1.5, abs=0.01)
    assert alone(slots=512).budget.need.correction == 0


async def test_workers_load_in_turn_and_none_frees_memory_meanwhile(machine, monkeypatch):
    machine(24)
    freed, said = [], asyncio.Queue()
    monkeypatch.setattr("torch.cuda.empty_cache", lambda: freed.append(True))

    async def load_next():
        async with locks.turn_to_load(said.put_nowait):
            return "loaded"

    async with locks.turn_to_load(print):
        second = asyncio.create_task(load_next())
        assert "waiting for another worker" in await said.get()
        gpu_memory.release_cached()
        assert (freed, second.done()) == ([], False)
    assert await second == "loaded"
    gpu_memory.release_cached()
    assert freed == [True]
