"""Loads a pipeline and places it on its device. Everything here blocks."""

import inspect
from pathlib import Path
from typing import Any

import torch

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.image import Mode
from stoker_workers.engine import devices
from stoker_workers.engine.memory import cap_gpu
from stoker_workers.image import memory
from stoker_workers.image.families import Family
from stoker_workers.image.settings import ImageSettings
from stoker_workers.image.sources import parts_of


def choose_device(settings: ImageSettings) -> str:
    device = devices.choose_device(settings.device)
    if settings.offload != "none" and device == "cpu":
        raise ConfigError("engine.offload: Only a model on a GPU can be offloaded.")
    return device


def choose_dtype(settings: ImageSettings, family: Family, device: str) -> Any:
    if settings.dtype != "auto":
        return getattr(torch, settings.dtype)
    if device == "cpu":
        return torch.float32
    return torch.bfloat16 if family.flow and torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def load(folder: Path, index: dict[str, Any], family: Family, settings: ImageSettings, device: str) -> Any:
    kind = family.pipeline("text_to_image")
    taken = inspect.signature(kind.__init__).parameters
    left_out = {name: None for name, used in parts_of(index, settings).items() if not used and name in taken}
    dtype = choose_dtype(settings, family, device)
    return kind.from_pretrained(str(folder), dtype=dtype, variant=settings.variant, **left_out)


def place(pipeline: Any, family: Family, settings: ImageSettings, device: str, most_gib: float | None) -> None:
    if device == "cuda" and most_gib:
        cap_gpu(most_gib)
    if settings.vae_tiling:
        pipeline.vae.enable_tiling()
    if settings.offload == "model":
        pipeline.enable_model_cpu_offload()
    elif settings.offload == "sequential":
        pipeline.enable_sequential_cpu_offload()
    else:
        pipeline.to(device)
    if device == "cuda" and settings.working_memory_gib:
        # An offloaded part comes to the GPU whole, and is not there yet.
        to_come = max(memory.part_sizes_gib(pipeline)) if settings.offload == "model" else 0
        allowed = torch.cuda.memory_reserved() / 2**30 + to_come + settings.working_memory_gib
        cap_gpu(min(allowed, most_gib or allowed))
    if settings.compile:
        # Both compile in place, so all three modes get the result. One block compiles far sooner than a whole model.
        denoiser = family.denoiser(pipeline)
        (denoiser.compile_repeated_blocks if denoiser._repeated_blocks else denoiser.compile)()


def sibling(pipeline: Any, family: Family, mode: Mode) -> Any:
    """The pipeline of another mode over the very same modules. `from_pipe` would cast them to float32."""
    kind = family.pipeline(mode)
    taken = inspect.signature(kind.__init__).parameters
    arguments = dict(pipeline.config) | pipeline.components
    return kind(**{name: value for name, value in arguments.items() if name in taken})
