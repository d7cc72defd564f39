"""Where a model runs that is in the worker's own process."""

import contextlib
from collections.abc import Iterator
from typing import Literal

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.errors import Code, Failure
from stoker_schemas.hardware import gpus
from stoker_workers.runner import EngineDead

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


@contextlib.contextmanager
def device_errors(when_full: str) -> Iterator[None]:
    """Running out of memory fails one job. After any other error of a card, the process cannot use it again."""
    import torch

    try:
        yield
    except torch.OutOfMemoryError:
        raise Failure(Code.OUT_OF_MEMORY, when_full) from None
    except torch.AcceleratorError as error:
        raise EngineDead(f"The GPU failed: {error}") from error
