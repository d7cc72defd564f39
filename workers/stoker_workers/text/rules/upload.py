"""Copies to the device that do not wait for it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def upload(values: Tensor | NDArray[Any] | Sequence[Any], device: torch.device) -> Tensor:
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else torch.as_tensor(values, device="cpu")
    if device.type == "cpu":
        return tensor
    # From pageable memory, CUDA may let the stream finish first, whatever `non_blocking` says.
    return tensor.pin_memory().to(device, non_blocking=True)
