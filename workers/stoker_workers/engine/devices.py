"""Where a model runs that is in the worker's own process."""

from typing import Literal

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.hardware import gpus

DeviceSetting = Literal["auto", "cpu", "cuda"]


def choose_device(setting: DeviceSetting) -> str:
    import torch

    available = setting != "cpu" and torch.cuda.is_available()
    if setting == "auto" and gpus() and not available:
        raise ConfigError(
            'PyTorch cannot use this machine\'s GPU. Install its CUDA build, or set engine.device = "cpu".'
        )
    if setting == "cuda" and not available:
        raise ConfigError("engine.device: PyTorch finds no GPU.")
    return "cuda" if available else "cpu"
