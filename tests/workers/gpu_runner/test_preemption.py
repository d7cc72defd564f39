"""When the KV cache runs out, V2 forgets a request and later admits it anew. The job must not show it."""

import pytest

from tests.workers.gpu_runner.cases import GREEDY, MODES, SAMPLED, SMALL_CACHE_BLOCKS, prompt
from tests.workers.gpu_runner.journal import includes
from tests.workers.gpu_runner.pool import Pool
from tests.workers.gpu_runner.reference import check_scores, distributions, greedy_tokens

pytestmark = pytest.mark.model

# Each of these holds one block, and they fill half of the cache.
VICTIMS = {name: GREEDY[name] for name in ("frequency_penalty", "watermark", "structured", "scores")}
# These fill the other half. They came first, and after a few tokens each takes a second block from a victim.
CROWD = {"token_ids": prompt(8, 27), "n": (SMALL_CACHE_BLOCKS - 1) // 2, "seed": 0, "min_new_tokens": 8}


@pytest.fixture(scope="module", params=MODES)
def small_pool(service, model, request):
    with Pool(service, f"{request.param}-small-cache") as pool:
        yield pool


def test_a_preempted_job_ends_as_it_does_undisturbed(model, small_pool):
    sampled = SAMPLED["typical_p" if "speculative_config" in small_pool.settings else "mirostat 2"]
    jobs = small_pool.run_together({"crowd": CROWD | {"max_new_tokens": 8}, **VICTIMS, "sampled": sampled})
    outputs = {name: job.result.outputs[0] for name, job in jobs.items()}

    preempted = [name for step in small_pool.journal.steps() for name in step.preempted]
    assert [name for name in [*VICTIMS, "sampled"] if not includes(preempted, jobs[name])] == []
    for name, options in VICTIMS.items():
        assert outputs[name].token_ids == greedy_tokens(model, options), name
    assert outputs["sampled"] == small_pool.run_together({"alone": sampled})["alone"].result.outputs[0]

    first, *rest = VICTIMS["scores"]["token_ids"]
    tokens = rest + outputs["scores"].token_ids
    scored = jobs["scores"].result.prompt_tokens[1:] + outputs["scores"].tokens
    check_scores(scored, tokens, distributions(model, [first], tokens), alternatives=2)


@pytest.mark.parametrize("small_pool", ["async"], indirect=True)
def test_guided_outputs_that_fill_the_cache_make_room_for_their_negative_prompts(model, small_pool):
    # Five of these take every block.
    jobs = {seed: {"token_ids": prompt(seed, 33), "guidance_scale": 2.0, "max_new_tokens": 3} for seed in range(5)}
    done = small_pool.run_together(jobs)
    assert {seed: job.result.outputs[0].token_ids for seed, job in done.items()} == {
        seed: greedy_tokens(model, options) for seed, options in jobs.items()
    }
