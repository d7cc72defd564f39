"""What a search costs on the GPU's runner, counted in its steps."""

import pytest

from tests.workers.gpu_runner import costs
from tests.workers.gpu_runner.cases import CONTEXT

pytestmark = pytest.mark.model


def test_a_search_advances_in_every_pass_beside_other_jobs(pool):
    assert costs.passes_beside_other_jobs(pool, steps=10, others=2) == 10


def test_a_step_sends_no_more_for_a_long_prompt_and_one_child_of_each_beam_runs_on(pool):
    short, long = (costs.later_steps(pool, prompt_tokens) for prompt_tokens in (4, CONTEXT - 20))
    growth = max(step.sent_bytes for step in long) / max(step.sent_bytes for step in short)
    runs_on = all(step.new_requests < len(step.requests) for step in long)
    # With drafts, beams are sent whole.
    assert (growth < 1.1, runs_on) == ("speculative_config" not in pool.settings,) * 2
