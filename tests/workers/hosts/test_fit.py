"""The default models and deploy/gpu.toml fit every common card, by their real shapes."""

from collections import Counter

import pytest

from stoker_schemas.config_loader import ConfigError, load_settings
from stoker_workers.memory.machine import plan_machine
from stoker_workers.memory.need import devices
from stoker_workers.memory.survey import survey_all
from tests.support.cluster import ROOT
from tests.workers.hosts.shapes import write_header

SIZES = [8, 12, 16, 22.5, 24, 40, 48, 80]
# What CUDA is left with on an RTX 3070, an RTX 3060, a T4 and an L4, and the least card of each set of defaults.
SMALLER = [7.6, 11.6, 14.5, 22.0, 11, 14, 21.5, 37, 70]
CONFIGS = {"defaults": None, "gpu.toml": ROOT / "deploy/gpu.toml"}

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_shapes")]


def planned(file=None, **overrides):
    settings = load_settings(file, **overrides)
    cards = devices(settings.memory_gib)
    surveys = survey_all(settings.models, cards, settings.memory_gib)
    assert [survey.error for survey in surveys.values()] == [None] * len(surveys)
    return surveys, plan_machine(surveys, cards, ram_is_bounded=False)


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("count", [1, 2, 8])
@pytest.mark.parametrize("gib", SIZES + SMALLER)
def test_the_models_fit_together(machine, gib, count, config):
    machine(*[gib] * count)
    surveys, places = planned(CONFIGS[config])
    taken = Counter()
    for name, (place,) in places.items():
        assert place.budget_gib >= place.need_gib >= surveys[name].need.weights
        taken.update(dict.fromkeys(place.devices, place.budget_gib))
    assert max(taken.values()) <= 0.95 * gib + 1e-3
    assert len(taken) == min(count, sum(survey.need.cards for survey in surveys.values()))


@pytest.mark.parametrize("gib", [7.6, 11.6, 15.6, 23.6])
def test_the_defaults_leave_room_for_a_desktop(machine, gib):
    machine(gib, used=1)
    assert sum(own[0].budget_gib for own in planned()[1].values()) < gib - 1


def test_needs_follow_from_the_checkpoints(machine):
    machine(24)
    surveys, places = planned()
    chat, whisper, image = (survey.need for survey in surveys.values())
    assert chat.weights == pytest.approx(4_022_468_096 * 2 / 2**30)
    assert chat.cache == (8192 + 256) * 36 * 8 * 128 * 2 * 2 / 2**30
    # Twice, since word times and beams run on a second copy.
    assert whisper.weights == pytest.approx(808_878_080 * 2 / 2**30)
    assert places["whisper"][0].budget_gib > 2 * whisper.weights + whisper.cache
    # vLLM wants room for all that one step encodes: eight windows of sound, and a text.
    assert whisper.cache >= (8 * 1500 + 448) * 4 * 2 * 1280 * 2 / 2**30
    # Stored in float32 and run in float16: the UNet, and the safety checker that is never offloaded.
    assert image.weights == pytest.approx((859_602_884 + 303_981_588) * 2 / 2**30)


def test_a_variant_is_counted_once_and_whole_where_nothing_is_offloaded(machine):
    machine(80)
    parameters = 2_567_463_684 + 83_653_863 + 123_060_480 + 694_659_840
    assert planned()[0]["image"].need.weights == pytest.approx(parameters * 2 / 2**30)


def test_spare_memory_goes_to_the_text_models_cache(machine):
    machine(80)
    spare = {name: place.budget_gib - place.need_gib for name, (place,) in planned()[1].items()}
    assert spare["chat"] > 25 > 5 > spare["whisper"]


def test_memory_gib_bounds_each_card_and_shrinks_the_defaults(machine):
    machine(24)
    surveys, places = planned(memory_gib=11)
    assert sum(own[0].budget_gib for own in places.values()) == pytest.approx(11)
    assert "1.5B" in surveys["chat"].config.source


def test_only_workers_without_vllm_are_put_on_a_cards_later_slices(machine):
    machine(160, slices=2)
    assert {name: own[0].devices for name, own in planned()[1].items()} == {
        "chat": ("MIG-101-abcdef",),
        "whisper": ("MIG-101-abcdef",),
        "image": ("MIG-102-abcdef",),
    }
    machine(160, slices=2, CUDA_VISIBLE_DEVICES="MIG-102-abcdef")
    with pytest.raises(ConfigError, match="container that has only its own slice"):
        planned()


def test_an_image_models_adapters_count(machine, tmp_path):
    machine(80)
    write_header(tmp_path / "ink.safetensors", {"lora": ("F32", (2**14, 2**15))})
    config = '[models.plain]\ntask = "image"\nsource = "auto"\n'
    config += config.replace("plain", "adapted") + 'adapters = { ink = "./ink.safetensors" }'
    (file := tmp_path / "stoker.toml").write_text(config)
    plain, adapted = (survey.need.weights for survey in planned(file)[0].values())
    assert adapted - plain == pytest.approx(1)


def test_auto_keeps_what_the_config_sets(machine, tmp_path):
    machine(8)
    (file := tmp_path / "stoker.toml").write_text('[models.a]\nsource = "auto"\nslots = 3\nengine = { seed = 1 }')
    config = planned(file)[0]["a"].config
    assert (config.slots, config.engine, config.max_scored_tokens) == (3, {"max_num_seqs": 64, "seed": 1}, 512)
