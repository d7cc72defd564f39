"""The memory that a GGUF worker needs."""

from stoker_schemas.model_config import ModelConfig
from stoker_workers.gguf.files import locate
from stoker_workers.gguf.header import read_header
from stoker_workers.gguf.settings import KV_BYTES, read_settings, sizes_of
from stoker_workers.memory.need import GIB, Device, Need

# llama.cpp's buffers hold a step of this many tokens.
_STEP_TOKENS = 512
# The worker and the server, with no torch.
_PROCESSES_GIB = 0.25


def estimate(config: ModelConfig, device: Device) -> tuple[Need, int]:
    """With the bytes that are yet to be downloaded. Until they are, only the weights are known."""
    settings = read_settings(config)
    checkpoint, names = locate(config.source, config.revision)
    weights = sum(tensor.stored_bytes for tensor in checkpoint.tensors(names)) / GIB
    runtime = device.process_gib if device.is_gpu else _PROCESSES_GIB
    cards = int(not (device.is_gpu and settings.gpu_layers == 0))
    if (path := checkpoint.on_disk(names[0])) is None:
        return Need(weights=weights, runtime=runtime, cards=cards), checkpoint.download_bytes
    header = read_header(path)
    layers, width = header["block_count"], header["embedding_length"]
    heads = _most(header.get("attention.head_count", 0)) or 1
    key = header.get("attention.key_length", width // heads)
    per_token = _most(header.get("attention.head_count_kv", heads)) * (key + header.get("attention.value_length", key))
    sizes, is_encoder = sizes_of(config, header), header.get("attention.causal") is False
    cache = 0 if is_encoder else sizes.cache_tokens * layers * per_token * KV_BYTES[settings.kv_type] / GIB
    step = sizes.context if config.task == "embed" else _STEP_TOKENS
    widest = 16 * width + (0 if is_encoder else len(header["tokenizer.ggml.tokens"]))
    part = min(1, settings.gpu_layers / layers) if device.is_gpu and settings.gpu_layers is not None else 1
    need = Need(
        weights=part * weights, cache=part * cache, activations=4 * step * widest / GIB, runtime=runtime, cards=cards
    )
    return need, checkpoint.download_bytes


def _most(heads: int | list[int]) -> int:
    """Some architectures give one figure for each layer."""
    return max(heads) if isinstance(heads, list) else heads
