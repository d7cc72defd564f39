"""A second copy of the model, on transformers, for what vLLM cannot do: show its attention, and search with beams."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import torch

from stoker_schemas.errors import Code, Failure
from stoker_workers.engine.memory import cap_gpu, release

T = TypeVar("T")


class SideModel:
    """Loaded by the first job that needs it."""

    def __init__(self, folder: Path, dtype: torch.dtype, device: str, most_gib: float | None = None) -> None:
        self._folder, self._dtype, self.device = folder, dtype, torch.device(device)
        self._most_gib = most_gib
        self._thread = ThreadPoolExecutor(1, "whisper-side-model")

    @cached_property
    def model(self) -> Any:
        """Use it inside `run` only."""
        from transformers import WhisperForConditionalGeneration
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        if self._most_gib and self.device.type == "cuda":
            cap_gpu(self._most_gib)
        return WhisperForConditionalGeneration.from_pretrained(self._folder, dtype=self._dtype).to(self.device)

    def encode(self, features: torch.Tensor) -> torch.Tensor:
        return self.model.model.encoder(features.to(self.device, self._dtype)).last_hidden_state

    async def run(self, step: Callable[..., T], *arguments: Any) -> T:
        """Steps run one at a time, in the order in which they were asked for."""
        try:
            return await asyncio.wrap_future(self._thread.submit(torch.no_grad()(step), *arguments))
        except torch.OutOfMemoryError:
            reason = "The worker's memory for word times and beams is full. Lower num_beams, or try again later."
            raise Failure(Code.OUT_OF_MEMORY, reason) from None

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        vars(self).pop("model", None)
        release()
