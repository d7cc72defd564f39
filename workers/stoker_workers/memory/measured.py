"""Corrects an estimate by what the last load of the same model, on the same kind of card, really took."""

import contextlib
import dataclasses
import hashlib
import json
from pathlib import Path

from stoker_schemas.facts import ModelLimits
from stoker_workers.memory.budget import Budget
from stoker_workers.memory.locks import cache_folder
from stoker_workers.memory.need import Device, Need
from stoker_workers.memory.survey import Survey


def remember(survey: Survey, budget: Budget, limits: ModelLimits) -> None:
    """vLLM gives its cache whatever its profiling leaves of the engine's share, so the rest is what the model took."""
    need, tokens, context = survey.need, limits.kv_cache_tokens, limits.context_length
    if budget.device.is_gpu and need.cache_at and tokens and context:
        taken = budget.engine_gib - tokens / context * need.cache_at(context)
        with contextlib.suppress(OSError):
            _file(survey, budget.device).write_text(f"{taken:.3f}")


def corrected(survey: Survey, device: Device) -> Need:
    need = survey.need
    if device.is_gpu and need.cache_at:
        with contextlib.suppress(OSError, ValueError):
            taken = max(need.weights, float(_file(survey, device).read_text()))
            return dataclasses.replace(need, correction=taken - need.weights - need.activations)
    return need


def _file(survey: Survey, device: Device) -> Path:
    settings = survey.config.model_dump(include={"source", "revision", "slots", "engine", "adapters"})
    key = json.dumps([settings, survey.need.weights, round(device.gib)], sort_keys=True, default=str)
    return cache_folder() / f"memory-{hashlib.sha256(key.encode()).hexdigest()[:24]}"
