"""The memory that an encoder-decoder worker needs."""

from stoker_schemas.model_config import ModelConfig
from stoker_workers.engine.estimate import Estimator
from stoker_workers.memory.checkpoint import Checkpoint
from stoker_workers.memory.need import GIB, Device, Need
from stoker_workers.seq2seq.settings import read_settings

ENCODED_AT_ONCE = 4096
"""Tokens in one pass of the encoder, unless a single text has more."""

# Logits, their log-probabilities, and the chunks of the rules.
_SAMPLING_GIB = 0.25


def estimate(config: ModelConfig, checkpoint: Checkpoint, device: Device) -> Need:
    settings, shape = read_settings(config), checkpoint.read_json("config.json")
    if settings.device == "cpu" and device.is_gpu:
        return Need(cards=0, is_encoder_decoder=True)
    engine = Estimator({"dtype": settings.dtype_on(device.is_gpu and device.has_bfloat16)}, shape, device)
    hidden = shape.get("d_model") or shape["hidden_size"]
    intermediate = shape.get("d_ff") or shape.get("encoder_ffn_dim") or 4 * hidden
    heads = shape.get("num_heads") or shape.get("encoder_attention_heads") or 1
    context = settings.max_model_len or shape.get("max_position_embeddings") or shape.get("n_positions") or 512
    tokens = max(ENCODED_AT_ONCE, context)
    # T5 adds a bias to every score, so they are all held.
    scores = 3 * heads * tokens * context * engine.float_bytes / GIB
    return Need(
        weights=engine.weights(checkpoint),
        activations=engine.forward(tokens, hidden, intermediate) + scores + _SAMPLING_GIB,
        cache=settings.kv_cache_memory_bytes / GIB,
        runtime=device.process_gib,
        is_encoder_decoder=True,
    )
