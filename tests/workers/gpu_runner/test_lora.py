"""Jobs with different adapters, and with none, share the steps of V2 and its LoRA kernels."""

import pytest

from tests.workers.gpu_runner.cases import prompt
from tests.workers.gpu_runner.journal import includes
from tests.workers.gpu_runner.pool import Pool
from tests.workers.gpu_runner.reference import check_scores, distributions

pytestmark = pytest.mark.model

PROMPT = prompt(5, 30)
JOB = {"token_ids": PROMPT, "max_new_tokens": 4}
# The engine computes in float16, and PEFT in float32.
TOLERANCE = 0.1


@pytest.fixture(scope="module")
def lora_pool(service, adapted_models):
    with Pool(service, "async-lora") as pool:
        yield pool


@pytest.fixture(scope="module")
def jobs(lora_pool, adapted_models):
    inputs = {name: JOB | {"adapter": name, "logprobs": 2} for name in [None, *adapted_models]}
    return lora_pool.run_together(inputs | {"beams": JOB | {"adapter": "large", "num_beams": 2}})


def test_they_share_a_step_of_v2(lora_pool, jobs):
    steps = lora_pool.steps_with(jobs["beams"])
    assert any(step.overlaps and all(includes(step.requests, job) for job in jobs.values()) for step in steps)


def test_each_job_has_the_scores_of_its_own_adapter(model, adapted_models, jobs):
    models = {None: model} | adapted_models
    for name, own in models.items():
        [output] = jobs[name].result.outputs
        check_scores(output.tokens, output.token_ids, distributions(own, PROMPT, output.token_ids), 2, TOLERANCE)
        assert [token.id for token in output.tokens] == [token.top[0].id for token in output.tokens]
    assert len({jobs[name].text for name in models}) == len(models)


def test_a_search_uses_its_adapter(model, adapted_models, jobs):
    [best] = jobs["beams"].result.outputs

    def mean_logprob(by):
        rows = distributions(by, PROMPT, best.token_ids)
        return rows[range(len(rows)), best.token_ids].mean().item()

    assert best.score == pytest.approx(mean_logprob(adapted_models["large"]), abs=TOLERANCE)
    assert best.score != pytest.approx(mean_logprob(model), abs=TOLERANCE)
