"""The memory that an image worker needs."""

import math
from typing import Any

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.model_config import ModelConfig
from stoker_workers.image.families import FLUX, SDXL, Family, family_of
from stoker_workers.image.settings import ImageSettings, read_settings
from stoker_workers.image.sources import INDEX, parts_of, split_adapter
from stoker_workers.memory.checkpoint import Checkpoint
from stoker_workers.memory.need import GIB, Device, Need
from stoker_workers.weights import weight_files

# Drawing peaks in the VAE's last block, which holds about this many tensors of full size and its input's depth.
_DECODER_TENSORS = 5
# cuDNN's and cuBLAS's workspaces, and the denoiser's leftovers.
_LIBRARIES_GIB = 0.25
# With sequential offload: the largest single layer.
_LAYER_GIB = 0.3
# Diffusers never offloads it.
_ALWAYS_LOADED = "safety_checker"
_FLUX_SAMPLE_SIZE = 128


def estimate(config: ModelConfig, checkpoint: Checkpoint, device: Device) -> Need:
    settings, index = read_settings(config.engine), checkpoint.read_json(INDEX)
    family = family_of(index)
    in_float32 = settings.dtype == "float32" or (settings.dtype == "auto" and not device.is_gpu)
    float_bytes = 4 if in_float32 else 2
    parts = {}
    for part, used in parts_of(index, settings).items():
        if used and (files := _weight_files(checkpoint, part, settings.variant)):
            tensors = checkpoint.tensors(files, 2 if settings.variant in ("fp16", "bf16") else 4)
            parts[part] = sum(tensor.loaded_bytes(float_bytes) for tensor in tensors) / GIB
    if settings.device == "cpu" and device.is_gpu:
        return Need(cards=0)

    weights = parts.pop(_ALWAYS_LOADED, 0) + sum(_adapter_gib(one, float_bytes) for one in config.adapters.values())
    if settings.offload == "none":
        weights += sum(parts.values())
    else:
        weights += max(parts.values(), default=0) if settings.offload == "model" else _LAYER_GIB

    vae = checkpoint.read_json("vae/config.json")
    pixels = _usual_pixels(checkpoint, family, settings, vae)
    # SDXL's VAE overflows in 16 bits.
    upcast = family is SDXL and vae.get("force_upcast", True)
    depth = vae["block_out_channels"][:2][-1]
    gib_per_pixel = _DECODER_TENSORS * depth * (4 if upcast else float_bytes) / GIB
    most_at_once = _area(vae["sample_size"]) if settings.vae_tiling else math.inf
    usual = _LIBRARIES_GIB + gib_per_pixel * min(pixels, most_at_once)
    largest = _LIBRARIES_GIB + gib_per_pixel * min(settings.max_pixels or max(4 * pixels, 1024**2), most_at_once)
    return Need(
        weights=weights,
        activations=settings.working_memory_gib or usual,
        runtime=device.process_gib,
        useful_spare=0 if settings.working_memory_gib else max(0, largest - usual),
    )


def _adapter_gib(source: str, float_bytes: int) -> float:
    holder, file = split_adapter(source)
    try:
        adapter = Checkpoint(holder)
        files = [file] if file else [name for name in adapter.names_in() if name.endswith(".safetensors")]
        return sum(tensor.loaded_bytes(float_bytes) for tensor in adapter.tensors(files)) / GIB
    except ConfigError:
        # The model loads without one that is broken.
        return 0


def _weight_files(checkpoint: Checkpoint, part: str, variant: str | None) -> list[str]:
    names = checkpoint.names_in(part)
    of_variant = [name for name in names if variant and f".{variant}" in name]
    return [f"{part}/{name}" for name in weight_files(of_variant) or weight_files(names)]


def _usual_pixels(checkpoint: Checkpoint, family: Family, settings: ImageSettings, vae: dict[str, Any]) -> float:
    """Of a job that gives no size."""
    denoiser = checkpoint.read_json(f"{family.denoiser_name}/config.json")
    latent_side = math.sqrt(_area(_FLUX_SAMPLE_SIZE if family is FLUX else denoiser["sample_size"]))
    side: float = latent_side * 2 ** (len(vae["block_out_channels"]) - 1)
    return (settings.width or side) * (settings.height or side)


def _area(size: int | list[int]) -> int:
    return size * size if isinstance(size, int) else math.prod(size)
