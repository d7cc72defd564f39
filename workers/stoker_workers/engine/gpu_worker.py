"""vLLM's GPU worker, for a shared card and a host with no CUDA toolkit. This is imported in the engine's process."""

from typing import Any

import torch
from vllm.utils.flashinfer import has_flashinfer
from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

from stoker_workers.engine.additions import Additions


class Worker(Additions):
    def init_device(self) -> None:
        rule_out_unbuildable_attention()
        super().init_device()

    def determine_available_memory(self) -> int:
        """vLLM takes what the whole card lost while it loaded for its own use, so a neighbour that frees memory
        meanwhile would grow its cache beyond the budget. What this process itself holds sets a limit."""
        if self.cache_config.kv_cache_memory_bytes:
            return int(super().determine_available_memory())
        before = self.init_snapshot
        in_use = before.total_memory - before.free_memory
        # vLLM refuses to go on if the card has gained free memory, so it is told that all was free.
        before.free_memory += in_use
        available = super().determine_available_memory() + in_use
        before.free_memory -= in_use
        return int(min(available, self.requested_memory - torch.cuda.memory_allocated() - self.peak_activation_memory))

    def wake_up(self, *args: Any, **kwargs: Any) -> None:
        super().wake_up(*args, **kwargs)
        # PyTorch would keep the RAM that held the weights, pinned.
        torch._C._host_emptyCache()


def rule_out_unbuildable_attention() -> None:
    """vLLM would choose FlashInfer's attention without asking whether it can be compiled, and die on first use."""
    if not has_flashinfer():
        for backend in AttentionBackendEnum:
            if "FLASHINFER" in backend.name:
                register_backend(backend, f"{__name__}.{Unbuildable.__name__}")


class Unbuildable:
    """An attention backend that fits no model, so that vLLM goes on to its next choice."""

    @classmethod
    def validate_configuration(cls, **_: Any) -> list[str]:
        return ["it needs nvcc and ninja on PATH, or the kernels from `vllm download-kernels`"]
