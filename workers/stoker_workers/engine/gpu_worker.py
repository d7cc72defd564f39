"""vLLM's GPU worker, for a host that has a driver and no CUDA toolkit. This is imported in the engine's process."""

from typing import Any

from vllm.utils.flashinfer import has_flashinfer
from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend
from vllm.v1.worker.gpu_worker import Worker as GpuWorker


class Worker(GpuWorker):
    def init_device(self) -> None:
        rule_out_unbuildable_attention()
        super().init_device()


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
