"""Workers are given cards and budgets by what they need."""

import math

import pytest

from stoker_workers.memory.need import Device, Need
from stoker_workers.memory.plan import DoesNotFit, Pool, plan


def cards(*sizes, is_slice=False):
    return [Device(str(index), gib, 0.95 * gib, is_slice) for index, gib in enumerate(sizes)]


def pool(weights, workers=1, **need):
    return Pool(Need(weights=weights, **{"useful_spare": math.inf} | need), workers)


def where(places):
    return {name: [place.devices for place in own] for name, own in places.items()}


def budgets(places):
    return [place.budget_gib for own in places.values() for place in own]


def test_workers_get_a_card_each_while_there_are_enough():
    places = plan({"chat": pool(8, 2), "ears": pool(2)}, cards(20, 20, 20))
    assert where(places) == {"chat": [("0",), ("1",)], "ears": [("2",)]}
    assert budgets(places) == pytest.approx([19] * 3)


def test_spare_memory_goes_to_those_with_a_use_for_it():
    places = plan({"chat": pool(8), "ears": pool(3, useful_spare=0.5), "embed": pool(1, useful_spare=0)}, cards(20))
    assert budgets(places) == pytest.approx([14.5, 3.5, 1])


def test_a_fixed_share_is_kept_and_the_others_divide_the_rest():
    places = plan({"chat": pool(8, share=0.6, runtime=0.5), "art": pool(3)}, cards(20))
    assert budgets(places) == pytest.approx([12.5, 6.5])


def test_a_fixed_share_may_take_a_whole_card():
    assert where(plan({"chat": pool(5, share=0.97, runtime=0.5)}, cards(8))) == {"chat": [("0",)]}


def test_a_fixed_share_that_cannot_hold_the_weights_is_refused():
    with pytest.raises(DoesNotFit, match=r"7\.5 GiB of weights.* 0\.2 gives it 4\.0 GiB"):
        plan({"chat": pool(7.5, share=0.2)}, cards(20))


def test_a_model_that_spans_cards_gets_as_many():
    assert where(plan({"big": pool(15, 2, cards=2)}, cards(20, 20, 20, 20))) == {"big": [("0", "1"), ("2", "3")]}


@pytest.mark.parametrize("devices", [cards(20), cards(20, 20, is_slice=True)])
def test_a_model_that_spans_more_whole_cards_than_there_are_is_refused(devices):
    with pytest.raises(DoesNotFit, match="takes 2 whole GPUs"):
        plan({"big": pool(1, cards=2)}, devices)


def test_a_large_model_finds_the_large_card():
    assert where(plan({"small": pool(5), "large": pool(30)}, cards(8, 40))) == {"small": [("1",)], "large": [("1",)]}


def test_models_are_packed_where_spreading_them_would_not_fit():
    places = plan({"large": pool(9, 2), "small": pool(6, 3)}, cards(20, 20))
    assert where(places) == {"large": [("0",)] * 2, "small": [("1",)] * 3}


def test_a_refusal_gives_each_models_figures_and_what_to_change():
    with pytest.raises(DoesNotFit) as refusal:
        plan({"chat": pool(15, cache=1), "ears": pool(1.5, 2, side_models=2)}, cards(20))
    assert refusal.value.figures.splitlines() == [
        "The models do not fit GPU 0 (19.0 of its 20.0 GiB is free to use). Each worker needs, in GiB:",
        "  chat: 16.0 (weights 15.00, least cache 1.00)",
        "  ears: 3.5, for each of 2 workers (weights 1.50, side models 2.00)",
        "That is 23.0 GiB in all.",
    ]
    assert "max_model_len" in refusal.value.fix


def test_memory_gib_takes_the_place_of_the_estimate():
    assert plan({"chat": pool(25, override=18)}, cards(20))["chat"][0].need_gib == 18


def test_a_model_of_unknown_size_gets_an_even_part():
    assert budgets(plan({"one": pool(0, known=False), "two": pool(0, known=False)}, cards(20))) == [9.5, 9.5]


def test_a_measurement_raises_a_need_but_never_refuses_a_model_that_loaded():
    assert plan({"chat": pool(10, correction=2)}, cards(20))["chat"][0].need_gib == 12
    assert plan({"chat": pool(18, correction=2)}, cards(20))["chat"][0].need_gib == 18
