"""Counts what a beam search asks of model runner V2."""

from tests.workers.gpu_runner.cases import prompt
from tests.workers.gpu_runner.journal import includes

_ENDLESS = {"ignore_eos": True}


def passes_beside_other_jobs(pool, steps, others):
    """The forward passes from a search's first to its last, while other jobs run throughout."""
    inputs = {n: _ENDLESS | {"token_ids": prompt(n), "max_new_tokens": 2 * steps + 4} for n in range(others)}
    inputs["search"] = _ENDLESS | {"token_ids": prompt(20), "max_new_tokens": steps, "num_beams": 4}
    search = pool.run_together(inputs)["search"]
    passes = [index for index, step in enumerate(pool.journal.steps()) if includes(step.requests, search)]
    return passes[-1] - passes[0] + 1


def later_steps(pool, prompt_tokens):
    """Those of a lone search that come after its prompt was read."""
    given = _ENDLESS | {"token_ids": prompt(21, prompt_tokens), "max_new_tokens": 8, "num_beams": 4}
    return pool.steps_with(pool.run_together({"search": given})["search"])[-7:]
