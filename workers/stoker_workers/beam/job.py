"""One `beam` job. The search runs in the engine's scheduler; this orders it and reports its beams."""

import asyncio
from typing import Any

from stoker_schemas.beam import BeamInput
from stoker_schemas.codec import Json
from stoker_schemas.declarations import tokens_cached
from stoker_schemas.errors import Code, Failure
from stoker_workers.beam.plan import Plan
from stoker_workers.beam.report import Reporter, dead_end, plan_settings
from stoker_workers.beam.scheduler import EXTRA_ARG, AsyncBeamScheduler, BeamScheduler
from stoker_workers.beam.search import DeadEnd, Search
from stoker_workers.engine.sampling import exact_params
from stoker_workers.runner import Work
from stoker_workers.text.model import TextModel, adapter_checkpoint

_SYNC, _ASYNC = (f"{ours.__module__}.{ours.__name__}" for ours in (BeamScheduler, AsyncBeamScheduler))


def install(config: Any) -> None:
    """Give a `VllmConfig` the scheduler that runs searches, unless it names another."""
    scheduling = config.scheduler_config
    if scheduling.scheduler_cls is None:
        scheduling.scheduler_cls = _ASYNC if scheduling.async_scheduling else _SYNC


async def search(model: TextModel, work: Work) -> None:
    job_input = work.input
    assert isinstance(job_input, BeamInput)
    check_engine(model.engine.config)
    prompt = await model.prompt(job_input, work)
    settings = plan_settings(job_input, prompt, model.vocabulary, model.limits.vocab_size)
    adapter = adapter_checkpoint(model.adapter, work)
    mirror = Search(Plan(prompt.ids, **settings), model.vocabulary.backend.decode, work.checkpoint)
    reporter, resumed = Reporter(work, job_input, prompt, mirror), bool(mirror.steps)
    reporter.cached_tokens = tokens_cached(work.result)
    try:
        if mirror.wanted:
            params = exact_params(max_tokens=1, extra_args={EXTRA_ARG: {"plan": settings, "state": work.checkpoint}})
            request = prompt.for_engine(work.tenant)
            async with model.engine.request(work.id, request, params, lora_request=model.lora_request) as outputs:
                while mirror.wanted:
                    state = _state(output := await outputs.get())
                    if not resumed:
                        reporter.cached_tokens = output.kv_transfer_params["cached_tokens"]
                    reporter.advance(state | adapter)
    except asyncio.CancelledError:
        reporter.stop()
        raise


def check_engine(config: Any) -> None:
    if config.scheduler_config.scheduler_cls not in (_SYNC, _ASYNC):
        raise Failure(Code.UNSUPPORTED, "This model runs on a scheduler of its own, so it takes no beam jobs.", "kind")
    if "logits" in (mode := config.model_config.logprobs_mode):
        reason = f"Beam jobs need log-probabilities, and this model's engine.logprobs_mode is {mode}."
        raise Failure(Code.UNSUPPORTED, reason, "kind")


def _state(output: Any) -> Json:
    message = output.kv_transfer_params or {"error": "Aborted", "message": "The engine ended the search early."}
    if message.get("error") == DeadEnd.__name__:
        raise dead_end()
    if "error" in message:
        raise Failure(Code.RUNNER_FAILED, f"{message['error']}: {message['message']}")
    state: Json = message["state"]
    return state
