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
        available: int = super().determine_available_memory()
        if self.cache_config.kv_cache_memory_bytes:
            return available
        return min(available, int(self.requested_memory - torch.cuda.memory_allocated() - self.peak_activation_memory))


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
