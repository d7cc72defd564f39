"""The memory that a text worker needs."""

import math
from functools import partial

from stoker_schemas.model_config import ModelConfig
from stoker_workers.engine.estimate import Estimator, read_config, shape_of
from stoker_workers.memory.checkpoint import Checkpoint
from stoker_workers.memory.need import GIB, Device, Need
from stoker_workers.memory.parallel import whole
from stoker_workers.weights import weight_files

# The most that our logits rules and a deep beam step take, however large the batch.
RULES_GIB = 0.25
# vLLM scores a prompt this many tokens at a time, and holds the last chunk's logits while it makes the next.
_SCORED_AT_ONCE = 2 * 1024
_ADAPTERS_IN_ONE_BATCH = 8


def sequences_of(config: ModelConfig) -> int:
    """The rows of one step. A job may have many outputs or beams, so this is more than its slots."""
    return whole(config.engine, "max_num_seqs", max(config.slots, 256))


def draft_source(config: ModelConfig) -> str | None:
    """Of a draft model. vLLM also takes the name of a method there, such as `ngram`."""
    speculation = config.engine.get("speculative_config")
    source = speculation.get("model") if isinstance(speculation, dict) else None
    return source if isinstance(source, str) and "/" in source else None


def estimate(config: ModelConfig, checkpoint: Checkpoint, device: Device) -> Need:
    settings = read_config(checkpoint)
    shape, engine = shape_of(settings, config.source), Estimator(config.engine, settings, device)
    sequences, fixed_cache = sequences_of(config), engine.fixed_cache()
    weights = engine.weights(checkpoint, shape.has_experts)
    weights += _adapters(config, engine.float_bytes) + _draft_model(config, device)
    activations = engine.forward(engine.batch_tokens, shape.hidden, shape.intermediate)
    activations += engine.sampler(sequences, shape.vocabulary) + engine.graphs(shape.layers, sequences)
    scored = min(config.max_scored_tokens, engine.batch_tokens, _SCORED_AT_ONCE)
    # For a batch with any rule or penalty, vLLM first copies the logits to float32. Its profiling has none.
    rules = RULES_GIB + sequences * shape.vocabulary * 4 / GIB
    return Need(
        weights=weights,
        activations=activations,
        cache=fixed_cache or engine.cache_to_serve(shape, engine.least_context(shape)),
        # They never run at the same moment.
        sampling=max(rules, scored * shape.vocabulary * engine.float_bytes / GIB),
        runtime=engine.runtime,
        useful_spare=0 if fixed_cache else math.inf,
        cache_at=None if fixed_cache else partial(engine.cache, shape),
    )


def _adapters(config: ModelConfig, float_bytes: int) -> float:
    """Each adapter that can be in one batch has a slot the size of the largest."""
    largest = 0.0
    for adapter in map(Checkpoint, config.adapters.values()):
        tensors = adapter.tensors(weight_files(adapter.names_in()))
        largest = max(largest, sum(tensor.loaded_bytes(float_bytes) for tensor in tensors))
    return whole(config.engine, "max_loras", min(len(config.adapters), _ADAPTERS_IN_ONE_BATCH)) * largest / GIB


def _draft_model(config: ModelConfig, device: Device) -> float:
    if not (source := draft_source(config)):
        return 0
    draft = Checkpoint(source)
    return Estimator(config.engine, read_config(draft), device).weights(draft)
