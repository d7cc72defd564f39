"""The memory that an embedding or reranking worker needs."""

from stoker_schemas.model_config import ModelConfig
from stoker_workers.engine.estimate import Estimator, read_config, shape_of
from stoker_workers.memory.checkpoint import Checkpoint
from stoker_workers.memory.need import Device, Need


def estimate(config: ModelConfig, checkpoint: Checkpoint, device: Device) -> Need:
    settings = read_config(checkpoint)
    shape, engine = shape_of(settings, config.source), Estimator(config.engine, settings, device)
    context = engine.least_context(shape)
    # An encoder keeps nothing between steps, and reads a whole text in one. Only decoders group their heads.
    is_decoder = "num_key_value_heads" in settings
    tokens = engine.batch_tokens if is_decoder else max(engine.batch_tokens, context)
    cache = useful_spare = 0.0
    if is_decoder:
        fixed_cache = engine.fixed_cache()
        cache = fixed_cache or engine.cache_to_serve(shape, context)
        useful_spare = 0 if fixed_cache else engine.cache_to_serve(shape, max(shape.context, context)) - cache
    return Need(
        weights=engine.weights(checkpoint),
        activations=engine.forward(tokens, shape.hidden, shape.intermediate) + engine.graphs(shape.layers, 256),
        cache=cache,
        runtime=engine.runtime,
        useful_spare=useful_spare,
    )
