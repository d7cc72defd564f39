"""A second copy of a model, on transformers, for what vLLM cannot do."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import torch

from stoker_workers.engine.devices import device_errors
from stoker_workers.engine.memory import cap_gpu, release

T = TypeVar("T")


class SideModel(ABC):
    """Loaded by the first step that needs it."""

    when_full: ClassVar[str]
    """What to tell a job that runs out of memory."""

    def __init__(self, folder: Path, dtype: torch.dtype, device: str, most_gib: float | None = None) -> None:
        self._folder, self._dtype, self.device = folder, dtype, torch.device(device)
        self._most_gib = most_gib
        self._thread = ThreadPoolExecutor(1, "side-model")

    @abstractmethod
    def _load(self) -> Any: ...

    @cached_property
    def model(self) -> Any:
        """Use it inside `run` only."""
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        if self._most_gib and self.device.type == "cuda":
            cap_gpu(self._most_gib)
        return self._load().to(self.device)

    async def run(self, step: Callable[..., T], *arguments: Any) -> T:
        """Steps run one at a time, in the order in which they were asked for."""
        with device_errors(self.when_full):
            return await asyncio.wrap_future(self._thread.submit(torch.no_grad()(step), *arguments))

    async def unload(self) -> None:
        if "model" in vars(self):
            await self.run(self._release)

    def _release(self) -> None:
        del self.model
        release()
