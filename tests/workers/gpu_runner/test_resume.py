"""In each mode, a worker is killed in mid-batch, and another finishes every job as if nothing had happened."""

from types import SimpleNamespace

import pytest

from tests.support.events import folded
from tests.support.waiting import until
from tests.workers.gpu_runner.cases import BEAMS, DRAW, GREEDY, SAMPLED, possible

pytestmark = pytest.mark.model

NAMES = [
    "plain",
    "repetition_penalty",
    "frequency_penalty",
    "structured",
    "scores",
    "uncut",
    "sampled guesses",
    "typical_p",
    "mirostat 2",
    "beams",
]


@pytest.fixture(scope="package")
def resumed(pool):
    cases = BEAMS | GREEDY | SAMPLED
    with pool.journal.held():
        jobs = pool.submit(possible({name: cases[name] for name in NAMES}, pool.settings))
        # With async scheduling, a step's tokens come out once the next step has been taken.
        while any(len(pool.steps_with(job)) < 3 for job in jobs.values()):
            pool.journal.step()
        pool.journal.step()
        for job in jobs.values():
            until(lambda job=job: pool.client.get(job).result)
        pool.kill_worker()
    before = {name: len(pool.steps_with(job)) for name, job in jobs.items()}
    pool.start_worker()
    return {
        name: SimpleNamespace(
            job=pool.finished(job), events=list(pool.client.stream(job)), steps=pool.steps_with(job)[before[name] :]
        )
        for name, job in jobs.items()
    }


def test_each_job_ends_as_it_does_undisturbed(batch, resumed):
    def essence(job):
        return [(output.token_ids, output.text, output.finish_reason) for output in job.result.outputs]

    assert {name: essence(run.job) for name, run in resumed.items()} == {name: essence(batch[name]) for name in resumed}


def test_scores_are_unchanged(batch, resumed):
    def scores(search, generation):
        tokens = [*generation.result.prompt_tokens[1:], *generation.result.outputs[0].tokens]
        return [beam.score for beam in search.result.outputs] + [token.logprob for token in tokens]

    expected = scores(batch["beams"], batch["scores"])
    assert scores(resumed["beams"].job, resumed["scores"].job) == pytest.approx(expected, abs=1e-3)


def test_each_job_went_on_from_where_it_was(resumed):
    for name, run in resumed.items():
        assert (run.job.attempt, run.job.warnings) == (2, []), name
        second_start = max(at for at, event in enumerate(run.events) if event.type == "started")
        before = folded(run.events[:second_start])["outputs"][0]["token_ids"]
        assert 0 < len(before) < len(run.job.result.outputs[0].token_ids), name
        after = next(event for event in run.events[second_start:] if event.type == "progress")
        assert after.data["progress"]["done"] > len(before), name


def test_a_sampled_job_with_no_stateful_rule_reads_its_tokens_in_one_step(pool, resumed):
    names = {"uncut", "typical_p", "mirostat 2"} & resumed.keys()
    took_a_step_each = {name for name in names if len(resumed[name].steps) >= DRAW["max_new_tokens"]}
    # Drafts take several tokens in a step, so their steps show nothing.
    assert took_a_step_each == {"mirostat 2"} or "speculative_config" in pool.settings
