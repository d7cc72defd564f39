"""In each mode, one batch mixes plain jobs, every rule and beams, and each job writes what it should."""

import json

import pytest

from tests.support.waiting import until
from tests.workers.beam.tiny import oracle, scored
from tests.workers.gpu_runner.cases import BEAMS, CUTS, GREEDY, PLAIN, RULES, possible
from tests.workers.gpu_runner.checkpoints import EOS, PIECES, spelled
from tests.workers.gpu_runner.journal import includes
from tests.workers.gpu_runner.reference import check_scores, count_outside_the_cut, distributions, greedy_tokens

pytestmark = pytest.mark.model


def tokens_of(job):
    return job.result.outputs[0].token_ids


def test_v2_runs_with_the_scheduling_of_the_mode(pool, batch):
    steps = pool.steps_with(batch["plain"])
    assert steps, "V2 took no step"
    assert any(step.overlaps for step in steps) == pool.model.startswith("async")


def test_the_jobs_share_steps(pool, batch):
    steps = [step for step in pool.steps_with(batch["plain"]) if includes(step.requests, batch["suppress_tokens"])]
    # With async scheduling, a search and a watermarked job sit out some steps, and not always the same ones.
    for name in ("beams", "watermark", "structured", "scores"):
        assert any(includes(step.requests, batch[name]) for step in steps), name


def test_long_prompts_are_read_in_chunks(pool, batch):
    for job in (batch["long prompt"], batch["long prompt with rules"]):
        assert any(includes(step.mid_prompt, job) for step in pool.steps_with(job))


def test_greedy_output_equals_transformers(model, pool, batch):
    cases = possible(GREEDY, pool.settings)
    assert {name: tokens_of(batch[name]) for name in cases} == {
        name: greedy_tokens(model, options) for name, options in cases.items()
    }


@pytest.mark.parametrize("option", RULES)
def test_the_option_decides_its_case(model, option):
    """Or an engine that ignored the option would pass the test above."""
    without = {name: value for name, value in RULES[option].items() if name != option}
    assert greedy_tokens(model, without) != greedy_tokens(model, RULES[option])


def test_beams_equal_transformers(model, batch):
    for name, case in BEAMS.items():
        options = dict(case)
        assert scored(batch[name].result.outputs) == oracle(model, options.pop("token_ids"), **options), name


def test_beams_inherit_their_parents_blocks(pool, batch):
    assert any(step.copies_blocks for step in pool.steps_with(batch["beams"]))


def test_draws_stay_inside_each_cut(model, pool, batch):
    for name, options in possible(CUTS, pool.settings).items():
        assert count_outside_the_cut(model, options, tokens_of(batch[name])) == 0, name
        assert count_outside_the_cut(model, options, tokens_of(batch["uncut"])) > 0, name
        assert tokens_of(batch[name]) != greedy_tokens(model, options), name


def test_a_seed_decides_the_draws(batch):
    first, second = (output.token_ids for output in batch["two outputs"].result.outputs)
    assert first != second == tokens_of(batch["uncut"])


def test_sampled_output_fits_its_schema(batch):
    items = json.loads(batch["schema"].text)
    assert len(items) == 2
    assert set(items) <= {"on", "off"}


def test_logprobs_are_the_models_own(model, batch):
    for name in ("scores", "scores of guesses", "long prompt"):
        options, [output] = GREEDY[name], batch[name].result.outputs
        rows = distributions(model, options["token_ids"], output.token_ids)
        check_scores(output.tokens, output.token_ids, rows, options["logprobs"])


def test_prompt_logprobs_are_the_models_own(model, batch):
    for name in ("scores", "long prompt", "one token"):
        first, *rest = GREEDY[name]["token_ids"]
        rows = distributions(model, [first], rest)
        check_scores(batch[name].result.prompt_tokens[1:], rest, rows, GREEDY[name]["prompt_logprobs"])


def test_only_an_engine_that_speculates_has_guesses_accepted_and_refused(pool, batch):
    gauges = until(lambda: (now := pool.gauges()).get("peak_batch", 0) > 1 and not now["batch"] and now)
    guessed, accepted = gauges.get("draft_tokens", 0), gauges.get("accepted_draft_tokens", 0)
    assert (0 < accepted < guessed) == pool.model.endswith("ngram")


@pytest.mark.parametrize("draw", [{}, {"seed": 0, "top_p": 0.5, "top_k": 5}], ids=["greedy", "sampled"])
def test_rules_that_leave_no_token_end_the_job_and_spare_the_engine(pool, draw):
    nothing = PLAIN | draw | {"suppress_tokens": list(range(len(PIECES)))}
    assert tokens_of(pool.run_together({"nothing": nothing})["nothing"]) == [EOS]

    against = PLAIN | draw | {"structured": {"choice": ["a7"]}, "bad_words": ["7"]}
    job = pool.client.run("generation", against, model=pool.model)
    assert (job.status, job.attempt, job.error.param) == ("failed", 1, "input.structured")


def test_a_healed_word_is_written_again(batch):
    [output] = batch["healed"].result.outputs
    assert spelled(output.token_ids) == f" two{output.text}"


def test_a_jobs_own_draft_settings_reach_the_device(pool, batch):
    if "speculative_config" not in pool.settings:
        assert batch["plain"].result.usage.draft_tokens is None
        return
    usual, short, own = (batch[name].result.usage for name in ("repetition_penalty", "short drafts", "own n-gram size"))
    assert usual.accepted_draft_tokens > short.accepted_draft_tokens > 0
    assert own.draft_tokens >= own.accepted_draft_tokens > 0
