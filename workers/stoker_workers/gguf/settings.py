"""The `engine` table of a GGUF model, and the sizes that follow from it."""

from typing import Literal, NamedTuple

import psutil
from pydantic import Field

from stoker_schemas.base import Closed
from stoker_schemas.codec import Json
from stoker_schemas.config_loader import ConfigError, engine_settings
from stoker_schemas.hardware import cpu_cores
from stoker_schemas.model_config import ModelConfig

KV_BYTES = {
    "f32": 4,
    "f16": 2,
    "bf16": 2,
    "q8_0": 34 / 32,
    "q5_1": 24 / 32,
    "q5_0": 22 / 32,
    "q4_1": 20 / 32,
    "q4_0": 18 / 32,
}
"""For each value in the cache."""

_USUAL_CONTEXT, _USUAL_CACHE_TOKENS = 8192, 16_384
_MOST_SLOTS = 256


class GgufSettings(Closed):
    context: int | None = Field(None, ge=8)
    """Tokens of one job's prompt and output together. The default is the model's, up to 8,192."""
    cache_tokens: int | None = Field(None, ge=8)
    """What all running jobs share of the KV cache. The default is 16,384, or less if `slots` contexts take less."""
    kv_type: Literal["f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0"] = "f16"
    """Of the cache's keys and values."""
    gpu_layers: int | None = Field(None, ge=0)
    """How many layers go to the GPU. The default is all, if there is one."""
    threads: int | None = Field(None, ge=1, le=1024)
    """The default is the worker's cores."""
    mmap: bool = True
    """Map the file, so that it loads at once and workers share its pages."""
    mlock: bool = False
    """Keep the weights from being paged out. It needs a high enough `ulimit -l`."""
    pooling: Literal["mean", "cls", "last"] | None = None
    """For an embedding model whose file does not say."""


class Sizes(NamedTuple):
    context: int
    cache_tokens: int
    slots: int


def read_settings(config: ModelConfig) -> GgufSettings:
    return engine_settings(GgufSettings, config.engine)


def sizes_of(config: ModelConfig, header: Json) -> Sizes:
    settings, trained = read_settings(config), header.get("context_length", _USUAL_CONTEXT)
    context = settings.context or min(trained, _USUAL_CONTEXT, settings.cache_tokens or trained)
    if context > trained:
        raise ConfigError(f"engine.context: The model's own is {trained} tokens (got {context}).")
    slots = min(config.slots, _MOST_SLOTS)
    cache_tokens = settings.cache_tokens or max(context, min(slots * context, _USUAL_CACHE_TOKENS))
    if cache_tokens < context:
        raise ConfigError(f"engine.cache_tokens: Must be at least the context, {context} (got {cache_tokens}).")
    return Sizes(context, cache_tokens, slots)


def server_flags(settings: GgufSettings, sizes: Sizes) -> list[str]:
    cores = cpu_cores()
    # Two threads on one core mostly wait for each other, but a small machine has little else.
    threads = settings.threads or min(cores, max(4, psutil.cpu_count(logical=False) or cores))
    flags = {
        # The spare part is for jobs that were cancelled, until the server has noticed.
        "--ctx-size": sizes.cache_tokens + 256,
        "--parallel": sizes.slots,
        "--threads": threads,
        "--threads-http": sizes.slots + 8,
        "--gpu-layers": "all" if settings.gpu_layers is None else settings.gpu_layers,
        "--cache-type-k": settings.kv_type,
        "--cache-type-v": settings.kv_type,
        # Its cache in RAM would hand one tenant's prompt to another, and is in no budget.
        "--cache-ram": 0,
        "--fit": "off",
    }
    switches = ["--kv-unified", "--mmap" if settings.mmap else "--no-mmap", *(["--mlock"] if settings.mlock else [])]
    return [*(str(part) for flag in flags.items() for part in flag), *switches]
