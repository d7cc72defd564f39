"""The memory that a Whisper worker needs: vLLM's copy of the model, and the one for word times and beams."""

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.model_config import ModelConfig
from stoker_workers.engine.estimate import SPARE_TOKENS, Estimator
from stoker_workers.memory.checkpoint import Checkpoint
from stoker_workers.memory.need import GIB, Device, Need
from stoker_workers.whisper import settings

# The most that Whisper's rules take, however large the batch.
RULES_GIB = 0.125
_LEAST_WINDOWS = 4
_WIDEST_SEARCH = 16
# The side model's logits, attention maps and library workspaces.
_SIDE_WORK_GIB = 0.15


def estimate(config: ModelConfig, checkpoint: Checkpoint, device: Device) -> Need:
    shape = checkpoint.read_json("config.json")
    if shape.get("model_type") != "whisper":
        raise ConfigError(f"{config.source} is not a Whisper model: its type is {shape.get('model_type')!r}.")
    ours, for_vllm = settings.split(config.engine, device.is_gpu)
    assert ours.max_windows
    arguments = settings.arguments(shape, ours.max_windows, config.slots, for_vllm, device.is_gpu)
    engine, sequences = Estimator(arguments, shape, device), arguments["max_num_seqs"]
    weights = engine.weights(checkpoint)

    window = settings.window_bytes(shape, engine.float_bytes) / GIB
    fixed_cache = engine.fixed_cache()
    window_tokens = shape["max_source_positions"] + shape["max_target_positions"]
    # vLLM does not start without room for all the sound that one step can encode, and one text.
    least_tokens = engine.batch_tokens + shape["max_target_positions"] + SPARE_TOKENS
    cache = fixed_cache or max(_LEAST_WINDOWS, least_tokens / window_tokens) * window
    full_cache = min(settings.MOST_CACHE_BYTES / GIB, (ours.max_windows + config.slots) * window)

    widths = shape["d_model"], shape["encoder_ffn_dim"]
    activations = engine.forward(engine.batch_tokens, *widths) + engine.sampler(sequences, shape["vocab_size"])
    # Beams share the sound's keys and values, and each has its own for the text.
    text_share = shape["max_target_positions"] / window_tokens
    search = window * (1 + _WIDEST_SEARCH * text_share)
    side_work = engine.forward(shape["max_source_positions"], *widths) + search + _SIDE_WORK_GIB
    return Need(
        weights=weights,
        activations=activations + engine.graphs(shape["decoder_layers"], sequences),
        cache=cache,
        sampling=RULES_GIB,
        side_models=weights + side_work,
        runtime=2 * device.process_gib,
        useful_spare=0 if fixed_cache else max(0, full_cache - cache),
    )
