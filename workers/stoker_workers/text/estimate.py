"""The memory that a text worker needs."""

import contextlib
import math
from functools import partial

from stoker_schemas.codec import Json
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.model_config import ModelConfig
from stoker_workers.engine.estimate import Estimator, Shape, read_config, shape_of
from stoker_workers.memory.checkpoint import Checkpoint
from stoker_workers.memory.need import GIB, Device, Need
from stoker_workers.memory.parallel import whole
from stoker_workers.seq2seq import estimate as seq2seq
from stoker_workers.text import adapters

# The most that our logits rules and a deep beam step take, however large the batch.
RULES_GIB = 0.25
# vLLM scores a prompt this many tokens at a time, and holds the last chunk's logits while it makes the next.
_SCORED_AT_ONCE = 2 * 1024
_DRAFT_CHUNK_BYTES = 2**30


def sequences_of(config: ModelConfig) -> int:
    """The rows of one step. A job may have many outputs or beams, so this is more than its slots."""
    return whole(config.engine, "max_num_seqs", max(config.slots, 256))


def draft_source(config: ModelConfig) -> str | None:
    """Of a draft model. vLLM also takes the name of a method there, such as `ngram`."""
    source = _speculation(config).get("model")
    return source if isinstance(source, str) and "/" in source else None


def estimate(config: ModelConfig, checkpoint: Checkpoint, device: Device) -> Need:
    settings = read_config(checkpoint)
    if settings.get("is_encoder_decoder"):
        return seq2seq.estimate(config, checkpoint, device)
    shape, engine = shape_of(settings, config.source), Estimator(config.engine, settings, device)
    sequences, fixed_cache = sequences_of(config), engine.fixed_cache()
    weights = engine.weights(checkpoint, shape.has_experts)
    weights += _adapters(config, shape, engine.float_bytes, device) + _draft_model(config, device)
    activations = engine.forward(engine.batch_tokens, shape.hidden, shape.intermediate)
    activations += engine.sampler(sequences, shape.vocabulary) + engine.graphs(shape.layers, sequences)
    scored = min(config.max_scored_tokens, engine.batch_tokens, _SCORED_AT_ONCE)
    # For a batch with any rule or penalty, vLLM first copies the logits to float32. Its profiling has none.
    rules = RULES_GIB + sequences * shape.vocabulary * 4 / GIB
    rules += _draft_logits(config, sequences * shape.vocabulary, engine.float_bytes)
    return Need(
        weights=weights,
        activations=activations,
        cache=fixed_cache or engine.cache_to_serve(shape, engine.least_context(shape)),
        # They never run at the same moment.
        sampling=max(rules, scored * shape.vocabulary * engine.float_bytes / GIB),
        side_models=_inspection(config, checkpoint, shape, device) if config.inspect else 0,
        # The side model has a CUDA context of its own.
        runtime=engine.runtime + (device.process_gib if config.inspect and device.is_gpu else 0),
        useful_spare=0 if fixed_cache else math.inf,
        cache_at=None if fixed_cache else partial(engine.cache, shape),
    )


def _speculation(config: ModelConfig) -> Json:
    """A value that is no table is left for vLLM to refuse."""
    table = config.engine.get("speculative_config")
    return table if isinstance(table, dict) else {}


def _draft_logits(config: ModelConfig, logits: int, float_bytes: int) -> float:
    """Each draft token has a row of logits too. vLLM copies them to float32 in chunks."""
    drafts = whole(_speculation(config), "num_speculative_tokens", 0)
    room_in_a_chunk = max(0, _DRAFT_CHUNK_BYTES - 4 * logits)
    return (drafts * logits * float_bytes + min(drafts * logits * 4, room_in_a_chunk)) / GIB


def _adapters(config: ModelConfig, shape: Shape, float_bytes: int, device: Device) -> float:
    """Each slot has two matrices of the largest rank for every linear layer, whatever its adapter uses."""
    ranks = []
    for source in config.adapters.values():
        # The model loads without one that is broken.
        with contextlib.suppress(ConfigError, TypeError, ValueError):
            ranks.append(adapters.rank_in(Checkpoint(source).read_json("adapter_config.json")))
    if not (room := adapters.engine_arguments(ranks, config.engine, device.is_gpu)):
        return 0
    slots, rank = (whole(config.engine, name, room[name]) for name in ("max_loras", "max_lora_rank"))
    return slots * rank * shape.layers * (11 * shape.hidden + 3 * shape.intermediate) * float_bytes / GIB


def _inspection(config: ModelConfig, checkpoint: Checkpoint, shape: Shape, device: Device) -> float:
    """A whole copy on one card. A layer's attention is there as scores, with their mask, and as weights."""
    whole_copy = Estimator({"dtype": config.engine.get("dtype", "auto")}, read_config(checkpoint), device)
    activations = whole_copy.forward(config.max_scored_tokens, shape.hidden, shape.intermediate)
    return whole_copy.weights(checkpoint) + activations + RULES_GIB + 3 * config.max_tensor_bytes / GIB


def _draft_model(config: ModelConfig, device: Device) -> float:
    if not (source := draft_source(config)):
        return 0
    draft = Checkpoint(source)
    return Estimator(config.engine, read_config(draft), device).weights(draft)
