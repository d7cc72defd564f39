"""One `beam` job. The search runs in the engine's scheduler; this orders it and reports its beams."""

import asyncio
import dataclasses
import time
from typing import Any

from stoker_schemas.beam import BeamInput
from stoker_schemas.codec import Json, well_formed
from stoker_schemas.declarations import tokens_cached
from stoker_schemas.errors import Code, Failure
from stoker_workers.beam.plan import Plan
from stoker_workers.beam.scheduler import EXTRA_ARG, AsyncBeamScheduler, BeamScheduler
from stoker_workers.beam.search import DeadEnd, Search
from stoker_workers.engine.sampling import exact_params
from stoker_workers.runner import Work
from stoker_workers.text.detokenizer import ending_tokens
from stoker_workers.text.model import Prompt, TextModel, adapter_checkpoint

_SYNC, _ASYNC = (f"{ours.__module__}.{ours.__name__}" for ours in (BeamScheduler, AsyncBeamScheduler))
# A report holds every beam whole, so a search with more tokens than this does not report each step.
_TOKENS_IN_EVERY_REPORT = 4096
_REPORTED_TOKENS_PER_SECOND = 50_000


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
    settings, adapter = _settings(model, job_input, prompt), adapter_checkpoint(model.adapter, work)
    # A copy of the engine's search, which only ever takes its states.
    mirror = Search(Plan(prompt.ids, **settings), model.vocabulary.backend.decode, work.checkpoint)
    cached, resumed = tokens_cached(work.result), bool(mirror.steps)
    try:
        if mirror.wanted:
            params = exact_params(max_tokens=1, extra_args={EXTRA_ARG: {"plan": settings, "state": work.checkpoint}})
            request = prompt.for_engine(work.tenant)
            async with model.engine.request(work.id, request, params, lora_request=model.lora_request) as outputs:
                due = 0.0
                while mirror.wanted:
                    output = await outputs.get()
                    mirror.restore(state := _state(output))
                    if not resumed:
                        cached = output.kv_transfer_params["cached_tokens"]
                    if mirror.wanted and time.monotonic() < due:
                        work.alive()
                        continue
                    if (tokens := job_input.num_beams * mirror.steps) > _TOKENS_IN_EVERY_REPORT:
                        due = time.monotonic() + tokens / _REPORTED_TOKENS_PER_SECOND
                    shown = job_input.num_beams if mirror.wanted else job_input.num_return_sequences
                    work.report(_progress(mirror, shown, cached), state | adapter)
    except asyncio.CancelledError:
        if mirror.steps:
            work.report(_progress(mirror, job_input.num_return_sequences, cached))
        raise


def check_engine(config: Any) -> None:
    if config.scheduler_config.scheduler_cls not in (_SYNC, _ASYNC):
        raise Failure(Code.UNSUPPORTED, "This model runs on a scheduler of its own, so it takes no beam jobs.", "kind")
    if "logits" in (mode := config.model_config.logprobs_mode):
        reason = f"Beam jobs need log-probabilities, and this model's engine.logprobs_mode is {mode}."
        raise Failure(Code.UNSUPPORTED, reason, "kind")


def _settings(model: TextModel, job_input: BeamInput, prompt: Prompt) -> Json:
    """The fields of the job's `Plan`, all but its prompt."""
    return job_input.model_dump(include={field.name for field in dataclasses.fields(Plan)} - {"prompt"}) | {
        "vocab_size": model.limits.vocab_size,
        "most": prompt.most,
        "least": prompt.least,
        "endings": ending_tokens(job_input, model.vocabulary),
        # No text holds a lone surrogate, and none can be sent to the engine.
        "stop": [stop for stop in job_input.stop if stop == well_formed(stop)],
        "bad_sequences": model.vocabulary.bad_sequences(job_input, model.limits.vocab_size),
    }


def _state(output: Any) -> Json:
    message = output.kv_transfer_params or {"error": "Aborted", "message": "The engine ended the search early."}
    if message.get("error") == DeadEnd.__name__:
        raise Failure(Code.INVALID_INPUT, "input: The token rules leave no beam a token to go on with.", "input")
    if "error" in message:
        raise Failure(Code.RUNNER_FAILED, f"{message['error']}: {message['message']}")
    state: Json = message["state"]
    return state


def _progress(search: Search, count: int, cached: int) -> Json:
    plan = search.plan
    beams: list[Json] = [
        {
            "text": search.spelling.text(beam),
            "token_ids": list(beam.tokens),
            "finish_reason": beam.finish_reason,
            "score": plan.score(beam),
            "logprob": beam.logprob,
        }
        for beam in search.best(count)
    ]
    written = sum(len(beam["token_ids"]) for beam in beams)
    usage = {"prompt_tokens": len(plan.prompt), "output_tokens": written, "cached_tokens": cached}
    progress = {"done": search.steps, "total": plan.most, "unit": "tokens"}
    return {"progress": progress, "beams": beams, "result": {"usage": usage}}
