"""Searches inside vLLM's scheduler: the same beams as on their own, whatever happens to their blocks."""

import copy
import dataclasses
import math
import os
import pickle
import random
from unittest import mock

import numpy as np
import pytest
import torch
from vllm import EngineArgs
from vllm.v1.outputs import DraftTokenIds

from stoker_schemas.errors import Failure
from stoker_workers.beam import job, turns
from stoker_workers.beam.scheduler import AsyncBeamScheduler, BeamScheduler
from stoker_workers.beam.search import Search
from stoker_workers.text.rules import lockstep
from stoker_workers.text.rules.order import CHUNK_BYTES
from tests.workers.beam.simulated import BLOCK, Simulation
from tests.workers.beam.tiny import save, tiny_model
from tests.workers.beam.toy import best, decode, likeliest, plan_of, toy_model
from tests.workers.text.device_watch import DEVICE, MIB, DeviceWatch
from tests.workers.text.v2_batch import params

pytestmark = pytest.mark.slow

SIZE, POISON = 200, 199
_toy = toy_model(SIZE)


def model(sequence):
    return np.full(SIZE, math.nan) if sequence[0] == POISON and len(sequence) > 12 else _toy(sequence)


def search_of(prompt_length=10, first=1, **settings):
    return plan_of([first, *range(1, prompt_length)], **{"vocab_size": SIZE, "most": 14, "endings": {}} | settings)


def greedy(prompt, count):
    sequence = list(prompt)
    for _ in range(count):
        sequence.append(int(model(sequence).argmax()))
    return sequence[len(prompt) :]


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = save(tiny_model(), tmp_path_factory.mktemp("tiny"))
    # vLLM sets variables here that other tests' workers must not inherit.
    with mock.patch.dict(os.environ):
        return EngineArgs(model=folder, max_model_len=64, enforce_eager=True).create_engine_config()


@pytest.fixture(params=["sync", "async", "async V2"])
def engine(request, config):
    return lambda **options: Simulation(
        config, model, overlap="async" in request.param, v2="V2" in request.param, **options
    )


@pytest.mark.parametrize("caching", [True, False])
@pytest.mark.parametrize("prompt_length", [1, 2 * BLOCK, 2 * BLOCK + 1])
def test_a_beam_computes_one_token_a_step_and_only_siblings_copy_a_block(engine, prompt_length, caching):
    simulation, plan = engine(caching=caching), search_of(prompt_length, num_beams=6)
    simulation.search("search", plan)
    simulation.run()
    assert simulation.beams("search") == best(plan, model)
    assert simulation.computed == prompt_length + 13 * 6
    assert 0 < simulation.copied < 13 * 6 / 2


@pytest.mark.parametrize("prompt_length", [2 * BLOCK, 2 * BLOCK + 1])
def test_beams_are_asked_again_when_rules_ban_their_likeliest_tokens(engine, prompt_length):
    simulation, plan = engine(), search_of(prompt_length, suppress_tokens=list(range(190)), most=40)
    free = simulation.free_blocks
    simulation.search("search", plan)
    simulation.run()
    assert simulation.beams("search") == best(plan, model, whole=True)
    assert len(list(filter(None, simulation.batches))) > plan.most
    assert simulation.free_blocks == free


def test_deep_beams_take_small_steps_in_turn_with_other_jobs(engine, monkeypatch):
    monkeypatch.setattr(turns, "MOST_LOGPROBS", 3 * SIZE)
    simulation, plan = engine(), search_of(num_beams=8, suppress_tokens=list(range(190)))
    for index in range(10):
        simulation.generate(f"plain-{index}", [index], 30)
    simulation.search("search", plan)
    simulation.run()
    assert simulation.most_logprobs == 3 * SIZE
    assert simulation.beams("search") == best(plan, model, whole=True)
    assert simulation.tokens("plain-3") == greedy([3], 30)
    assert sum("plain-3" in batch for batch in simulation.batches[:60]) == 30
    assert simulation.computed < 10 * 30 + 10 + 2 * 14 * 8, "beams that wait for their turn keep their blocks"


@pytest.mark.parametrize("limits", [{"max_num_seqs": 6}, {"blocks": 24}])
def test_newer_jobs_do_not_starve_deep_beams(engine, monkeypatch, limits):
    monkeypatch.setattr(turns, "MOST_LOGPROBS", SIZE)
    simulation = engine(**limits)
    simulation.search("search", search_of(30, num_beams=2, most=3, suppress_tokens=list(range(190))))
    for index in range(150):
        simulation.generate(f"plain-{index}", [index], 3 + index % 7)
    while not simulation.ended("search"):
        simulation.step()
    assert not simulation.ended("plain-75")


def test_the_most_logprobs_of_a_step_fit_beside_the_rules():
    """Follows `compute_topk_scores` of model runner V2, less its kernels, which allocate nothing."""
    logits = torch.empty(256, 152_000, device=DEVICE)
    with DeviceWatch() as watch:
        tokens = logits.topk(turns.MOST_LOGPROBS // 256).indices
        tokens = torch.cat([tokens[:, :1], tokens], 1)
        scores = logits.new_empty(tokens.shape)
    left_by_two_steps = 2 * (tokens.nbytes + scores.nbytes)
    assert max(watch.peak, CHUNK_BYTES) + left_by_two_steps < 256 * MIB


@pytest.mark.parametrize("blocks", [1000, 14])
def test_a_watermarked_job_waits_for_its_last_token_and_no_other_job_does(engine, monkeypatch, blocks):
    simulation, prompt, told = engine(blocks=blocks, max_num_batched_tokens=8), [*range(1, 12)], []
    scheduler, schedule = simulation.scheduler, simulation.scheduler.schedule
    scheduler.use_v2_model_runner = True

    def schedule_for_another_process():
        batch = schedule()
        in_this_process = dict(lockstep.tails)
        lockstep.tails.clear()
        pickle.loads(pickle.dumps(batch))
        assert lockstep.tails == in_this_process
        if "marked" in batch.num_scheduled_tokens and not scheduler.requests["marked"].is_prefill_chunk:
            told.append(lockstep.tails["job-0"])
        return batch

    monkeypatch.setattr(scheduler, "schedule", schedule_for_another_process)
    simulation.generate("plain", [5, 6], 40)
    simulation.generate("marked", prompt, 20, extra_args=params("job-0", watermark_key=7).extra_args)
    request = scheduler.requests["marked"]
    simulation.run()
    sequence = prompt + greedy(prompt, 20)
    assert prompt + simulation.tokens("marked") == sequence
    assert told == [(length, sequence[length - 1]) for length in range(len(prompt), len(sequence))]
    assert all("plain" in batch for batch in simulation.batches[:40])
    assert bool(request.num_preemptions) == (blocks == 14)


@pytest.mark.parametrize(
    ("rules", "drafts"), [({"watermark_key": 7}, 0), ({"processors": ["a:b"]}, 0), ({"no_repeat_ngram_size": 2}, 2)]
)
def test_only_a_job_in_lockstep_gives_up_its_drafts(config, rules, drafts):
    simulation = Simulation(config, model)
    scheduler = simulation.scheduler
    scheduler.use_v2_model_runner, scheduler.num_spec_tokens = True, 2
    simulation.generate("job", [5, 6], 9, extra_args=params("job-0", **rules).extra_args)
    simulation.step()
    scheduler.update_draft_token_ids(DraftTokenIds(["job"], [[1, 2]]))
    assert scheduler.schedule().num_scheduled_tokens == {"job": 1 + drafts}


def test_beams_and_generation_share_a_batch(engine):
    simulation, plan = engine(), search_of()
    simulation.generate("plain", [5, 6], 40)
    simulation.search("search", plan)
    simulation.run()
    assert simulation.tokens("plain") == greedy([5, 6], 40)
    assert simulation.beams("search") == best(plan, model)
    assert all("plain" in batch for batch in simulation.batches[:40])
    assert max(map(len, simulation.batches)) == 1 + plan.num_beams


def test_another_cache_layout_goes_through_the_prefix_cache(engine):
    simulation, plan = engine(window=3 * BLOCK), search_of(30)
    simulation.search("search", plan)
    simulation.run()
    assert simulation.beams("search") == best(plan, model)
    assert simulation.copied == 0
    assert simulation.computed <= 30 + 13 * 4 * BLOCK


def test_a_search_resumes_from_a_report(engine):
    first, second, plan = engine(), engine(), search_of(num_beam_groups=2, diversity_penalty=2.0)
    first.search("search", plan)
    first.run()
    state = first.outputs["search"][0].kv_transfer_params["state"]
    assert 0 < state["steps"] < plan.most
    second.search("search", plan, state)
    second.run()
    assert second.beams("search") == first.beams("search")


def test_a_search_that_cannot_start_fails_by_itself(engine):
    simulation = engine()
    simulation.search("bad", search_of(), {"steps": 3})
    simulation.run()
    assert simulation.ended("bad")
    assert simulation.message("bad")["error"] == "KeyError"


def test_stop_strings_are_read_with_the_models_tokenizer(engine):
    simulation, plan = engine(), search_of(stop=["t"], suppress_tokens=list(range(15, SIZE)))
    simulation.search("search", plan)
    simulation.run()
    assert simulation.beams("search") == best(plan, model)
    assert "stop" in {beam.finish_reason for beam in simulation.beams("search")}


def test_a_search_keeps_its_place_ahead_of_newer_jobs(engine):
    simulation = engine(window=3 * BLOCK, max_num_seqs=4)
    simulation.search("search", search_of(num_beams=2))
    for index in range(20):
        simulation.generate(f"plain-{index}", [index], 20)
    while not simulation.ended("search"):
        simulation.step()
    assert not simulation.ended("plain-10")


def test_aborting_everything_ends_searches_too(engine):
    simulation = engine()
    free = simulation.free_blocks
    simulation.search("search", search_of())
    for _ in range(5):
        simulation.step()
    assert [request.request_id for request in simulation.cancel(None)] == ["search"]
    simulation.run()
    assert simulation.free_blocks == free


def test_a_running_job_is_not_preempted_for_blocks_that_a_search_holds(engine):
    for length in range(40, 44):
        simulation, plan = engine(blocks=17), search_of(2, num_beams=2, most=24)
        simulation.generate("plain", [7] * length, 20)
        simulation.search("search", plan)
        request = simulation.scheduler.requests["plain"]
        simulation.run()
        assert request.num_preemptions == 0
        assert simulation.beams("search") == best(plan, model)


def test_a_search_that_waits_behind_a_job_gives_up_the_blocks_that_the_job_needs(engine):
    simulation, plan = engine(blocks=17, max_num_seqs=1, policy="priority"), search_of(3)
    search = Search(plan, decode)
    search.feed({(): likeliest(model(plan.prompt), search.depth)})
    # Resumed beams have no parents, so they queue like any request.
    simulation.search("search", plan, search.state())
    while not simulation.idle_blocks:
        simulation.step()
    simulation.generate("urgent", [7] * 62, 1, priority=-1)
    simulation.run()
    assert simulation.tokens("urgent") == greedy([7] * 62, 1)
    assert simulation.beams("search") == best(plan, model)


@pytest.mark.parametrize("most_logprobs", [turns.MOST_LOGPROBS, 2 * SIZE])
@pytest.mark.parametrize("seed", range(8))
def test_any_mix_on_any_cache_ends_right_and_returns_every_block(engine, monkeypatch, seed, most_logprobs):
    """Searches finish, fail and are cancelled beside generation jobs. 12 blocks barely hold one sequence."""
    monkeypatch.setattr(turns, "MOST_LOGPROBS", most_logprobs)
    draw = random.Random(seed)
    blocks = [12, 20, 60, 400][seed % 4]
    limits = draw.choice([{}, {"max_num_seqs": 5}, {"max_num_batched_tokens": 7}, {"policy": "priority"}])
    simulation = engine(blocks=blocks, window=draw.choice([None, None, None, 8]), caching=seed % 5 < 4, **limits)
    free, plans, prompts = simulation.free_blocks, {}, {}

    def bounded():
        assert simulation.idle_blocks <= blocks // 2

    for index in range(8):
        rules = draw.choice([{}, {"endings": {0: "eos"}}, {"suppress_tokens": list(range(185))}])
        plan = search_of(draw.randint(1, 12), index % 3, num_beams=draw.choice([2, 6, 32 if index < 2 else 4]), **rules)
        if index % 4 == 3:
            plan = dataclasses.replace(plan, prompt=[POISON, *plan.prompt], endings={})
        simulation.search(f"search-{index}", plans.setdefault(f"search-{index}", plan))
        prompts[f"plain-{index}"] = [index] * draw.randint(1, 20)
        simulation.generate(f"plain-{index}", prompts[f"plain-{index}"], 10)
        for _ in range(draw.randint(0, 12)):
            simulation.step()
            bounded()
        if index % 4 == 2:
            simulation.cancel(f"search-{index}")
            del plans[f"search-{index}"]
    simulation.run(bounded)

    assert simulation.free_blocks == free
    assert simulation.most_logprobs <= most_logprobs
    assert not simulation.scheduler.requests
    for name, prompt in prompts.items():
        assert simulation.tokens(name) == greedy(prompt, 10)
    for name, plan in plans.items():
        assert simulation.ended(name)
        if plan.prompt[0] == POISON:
            assert simulation.message(name)["error"] == "FloatingPointError"
        else:
            assert simulation.beams(name) == best(plan, model)


@pytest.mark.parametrize(("overlap", "expected"), [(False, BeamScheduler), (True, AsyncBeamScheduler)])
def test_install_follows_the_engines_scheduling(config, overlap, expected):
    config = copy.deepcopy(config)
    config.scheduler_config.async_scheduling = overlap
    job.install(config)
    assert config.scheduler_config.get_scheduler_cls() is expected
    job.check_engine(config)


@pytest.mark.parametrize(
    ("part", "name", "value", "cause"),
    [
        ("scheduler_config", "scheduler_cls", "their.Scheduler", "scheduler of its own"),
        ("model_config", "logprobs_mode", "raw_logits", "logprobs_mode is raw_logits"),
    ],
)
def test_an_engine_that_cannot_search_is_left_alone_and_says_so(config, part, name, value, cause):
    config = copy.deepcopy(config)
    setattr(getattr(config, part), name, value)
    job.install(config)
    assert getattr(getattr(config, part), name) == value
    with pytest.raises(Failure, match=cause):
        job.check_engine(config)
