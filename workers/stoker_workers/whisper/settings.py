"""vLLM's environment and arguments for Whisper, before the model's own `engine` table."""

from typing import Any

from stoker_schemas.config_loader import ConfigError, engine_settings
from stoker_schemas.hardware import gpu_memory_gib
from stoker_schemas.whisper_config import WhisperConfig

MOST_CACHE_BYTES = 4 * 2**30
# The rules and the scores that they hand back depend on these.
_FIXED = {"logprobs_mode": "processed_logits", "speculative_config": None, "enable_prefix_caching": False}


def split(engine: dict[str, Any], on_gpu: bool = False) -> tuple[WhisperConfig, dict[str, Any]]:
    """Our keys of an `engine` table, and vLLM's."""
    ours = {key: value for key, value in engine.items() if key in WhisperConfig.model_fields}
    for key in (*_FIXED, "max_model_len"):
        if engine.get(key, _FIXED.get(key)) != _FIXED.get(key):
            raise ConfigError(f"engine.{key} cannot be set for a Whisper model.")
    config = engine_settings(WhisperConfig, {"max_windows": 64 if on_gpu else 16} | ours)
    return config, {key: value for key, value in engine.items() if key not in ours}


def environment() -> dict[str, str]:
    """Defaults: a variable that is already set wins."""
    if gpu_memory_gib():
        return {}
    # The encoder's tensors take megabytes. glibc would map each one anew, and the kernel would zero it.
    return {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}


def arguments(shape: dict[str, Any], windows: int, slots: int, engine: dict[str, Any], on_gpu: bool) -> dict[str, Any]:
    """`shape` is the checkpoint's config.json. On a GPU, the worker's budget sizes the cache."""
    sequences = 2 * windows + slots
    # A step's tokens also bound the windows that it encodes. A CPU gains nothing from more than one.
    encoded_at_once = min(8, max(1, windows // 8)) if on_gpu else 1
    ours = {
        "dtype": "float16" if on_gpu else "float32",
        "max_num_seqs": sequences,
        "max_num_batched_tokens": encoded_at_once * shape["max_source_positions"] + min(sequences, 1000),
    }
    if not on_gpu:
        ours["kv_cache_memory_bytes"] = min(MOST_CACHE_BYTES, (windows + slots) * window_bytes(shape, 4))
    return ours | engine | _FIXED


def window_bytes(shape: dict[str, Any], float_bytes: int) -> int:
    """The KV cache of one window: its sound, and the longest text."""
    tokens = shape["max_source_positions"] + shape["max_target_positions"]
    return int(tokens * shape["decoder_layers"] * 2 * shape["d_model"] * float_bytes)
