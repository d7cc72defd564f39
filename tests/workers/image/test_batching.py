"""Images share the denoiser's passes and go on from snapshots, and come out as they do alone."""

import json

import numpy as np
import pytest

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.errors import Failure
from tests.workers.image.drawing import FAMILIES
from tests.workers.image.in_process import MODES, Rounds, draw, picture_of

pytestmark = pytest.mark.model
each_family = pytest.mark.parametrize("family", FAMILIES)


def passes_of(image_pipeline, most_rows=None):
    """A list that gets the rows of each pass."""
    import torch

    rows = []

    def note(_, args, kwargs):
        count = len(args[0] if args else kwargs["hidden_states"])
        if most_rows and count > most_rows:
            torch.empty(2**50)
        rows.append(count)

    image_pipeline.denoiser.register_forward_pre_hook(note, with_kwargs=True)
    return rows


def distance(one, other):
    return np.abs(one - other).max()


@each_family
def test_images_that_differ_in_all_but_size_share_passes_and_join_and_leave_between_them(load, family):
    image_pipeline = load(family)
    # LCM draws noise at every step, for SD3 and Flux from the global generator.
    orders = [
        {"num_inference_steps": 6, "scheduler": "euler", "prompt": "a ship"},
        {"num_inference_steps": 3, "scheduler": "lcm", "seed": 2, "guidance_scale": 1.0},
        {"num_inference_steps": 3, "scheduler": "lcm", "seed": 3} | MODES[2],
    ]
    alone = [draw(image_pipeline, **order) for order in orders]
    rows, rounds = passes_of(image_pipeline), Rounds(image_pipeline)
    futures = []
    for order in orders:
        futures.append(rounds.add(**order))
        rounds.run(1)
    rounds.run()
    assert rows == ([1, 2, 3, 3, 2, 1] if family == "flux" else [2, 3, 5, 5, 4, 2])
    assert max(map(distance, map(picture_of, futures), alone)) <= 2


def test_other_sizes_and_adapters_wait_unless_they_are_more_urgent(load):
    image_pipeline, ended = load("sd", loras=["ink"]), []
    orders = {"plain": {}, "wide": {"size": (96, 64)}, "ink": {"adapter": "ink v1.0", "priority": 1}, "late": {}}
    options = {"num_inference_steps": 3, "scheduler": "euler"}
    rounds, futures = Rounds(image_pipeline), {}
    for name, order in orders.items():
        futures[name] = rounds.add(**order, **options)
        futures[name].add_done_callback(lambda _, name=name: ended.append(name))
        rounds.run(1)
    rounds.run()
    assert ended == ["ink", "plain", "wide", "late"]
    for name, order in orders.items():
        assert distance(picture_of(futures[name]), draw(image_pipeline, **order, **options)) <= 2, name


def test_an_image_that_is_cancelled_or_fails_leaves_the_others_alone(load):
    def fail(_):
        raise ValueError("on purpose")

    image_pipeline, options = load("sd"), {"num_inference_steps": 4, "scheduler": "euler"}
    rows, rounds = passes_of(image_pipeline), Rounds(image_pipeline)
    failing, cancelled, kept = rounds.add(fail, **options), rounds.add(**options), rounds.add(**options)
    rounds.run(2)
    cancelled.cancel()
    rounds.run()
    assert rows == [6, 4, 2, 2]
    assert str(failing.exception(timeout=0)) == "on purpose"
    assert distance(picture_of(kept), draw(image_pipeline, **options)) <= 2


def test_a_batch_is_bounded_by_its_pixels_and_shrinks_when_memory_runs_out(load):
    image_pipeline = load("sd", max_batch_pixels=4 * 64 * 64)
    rows, rounds = passes_of(image_pipeline, most_rows=5), Rounds(image_pipeline)
    futures = [rounds.add(seed=seed, num_inference_steps=2, scheduler="euler") for seed in range(5)]
    rounds.run()
    assert rows == [2, 2, 2, 2, 4, 4, 2, 2]
    assert all(picture_of(future).std() > 1 for future in futures)
    passes_of(image_pipeline, most_rows=1)
    with pytest.raises(Failure, match="too little memory for 64x64"):
        draw(image_pipeline)


@each_family
def test_every_scheduler_goes_on_from_a_snapshot_to_the_same_image(load, family):
    image_pipeline = load(family)
    rows = passes_of(image_pipeline)
    for number, scheduler in enumerate(image_pipeline.limits.schedulers):
        options = {"scheduler": scheduler, "num_inference_steps": 6} | MODES[number % 3]
        stored = []
        whole = draw(image_pipeline, lambda step, to=stored: to.append(json.dumps(step.snapshot.to_json())), **options)
        rows.clear()
        assert distance(draw(image_pipeline, checkpoint=json.loads(stored[2]), **options), whole) <= 1, options
        assert len(rows) == len(stored) - 3


def test_a_snapshot_of_another_image_is_left_unused(load):
    image_pipeline, stored = load("sd"), []
    draw(image_pipeline, lambda step: stored.append(step.snapshot.to_json()), num_inference_steps=4)
    for options in [{"seed": 2, "num_inference_steps": 4}, {"num_inference_steps": 3}]:
        assert np.array_equal(draw(image_pipeline, checkpoint=stored[1], **options), draw(image_pipeline, **options))


@pytest.mark.parametrize(("family", "cache"), [("sd3", "taylorseer"), ("flux", "taylorseer"), ("flux", "first_block")])
def test_a_step_cache_skips_work_in_every_mode_and_keeps_images_apart(load, family, cache):
    image_pipeline, runs = load(family, step_cache=cache, step_cache_threshold=10), []
    denoiser = image_pipeline.pipelines["text_to_image"].transformer
    last_block = getattr(denoiser, "single_transformer_blocks", denoiser.transformer_blocks)[-1]
    last_block.attn.to_q.register_forward_hook(lambda *_: runs.append(1))
    alone = []
    for mode in MODES:
        runs.clear()
        steps = []
        alone.append(draw(image_pipeline, steps.append, num_inference_steps=10, **mode))
        assert 0 < len(runs) < len(steps)
    rounds, futures = Rounds(image_pipeline), []
    for priority, mode in enumerate(MODES):
        futures.append(rounds.add(num_inference_steps=10, priority=priority, **mode))
        rounds.run(2)
    rounds.run()
    assert np.array_equal(list(map(picture_of, futures)), alone)


@pytest.mark.parametrize(("family", "cache"), [("sd", "taylorseer"), ("sd3", "first_block")])
def test_a_step_cache_that_does_not_fit_is_refused(load, family, cache):
    with pytest.raises(ConfigError, match=f"engine.step_cache: {cache} is .* of family {family}"):
        load(family, step_cache=cache)
