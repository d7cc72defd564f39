"""What a worker needs, and what it can be given. Sizes are in GiB."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from stoker_schemas.hardware import gpus, vllm_can_use

GIB = 2**30
# The rest is for the allocator's fragments, and for the errors of the estimates.
USABLE = 0.95
_LEFT_FREE_GIB = 0.25
# Python, with torch and an engine imported.
_PROCESS_GIB = 0.7


class Device(NamedTuple):
    """A GPU, or the machine's RAM."""

    name: str
    """As CUDA_VISIBLE_DEVICES takes it, and empty for RAM."""
    gib: float
    usable_gib: float
    is_slice: bool = False
    takes_vllm: bool = True
    has_bfloat16: bool = True

    @property
    def is_gpu(self) -> bool:
        return bool(self.name)

    @property
    def label(self) -> str:
        return f"GPU {self.name}" if self.is_gpu else "RAM"

    @property
    def process_gib(self) -> float:
        """What each process takes before it loads anything. A CUDA context grows with the card's core count."""
        return min(0.65, 0.3 + self.gib / 250) if self.is_gpu else _PROCESS_GIB


@dataclass(frozen=True)
class Need:
    """Of one worker, on each of its cards."""

    weights: float = 0
    activations: float = 0
    cache: float = 0
    """The least KV cache that it can work with."""
    sampling: float = 0
    """Our rules and prompt scoring, which vLLM's profiling does not see."""
    side_models: float = 0
    runtime: float = 0
    """CUDA contexts, or on a CPU, the processes themselves."""
    correction: float = 0
    """What the last load measured beyond the estimate."""

    useful_spare: float = 0
    """How much more it has a use for."""
    cards: int = 1
    uses_vllm: bool = False
    is_encoder_decoder: bool = False
    """It runs on transformers, whatever its task's engine is."""
    override: float | None = None
    """The model's `memory_gib`."""
    share: float | None = None
    """The model's `engine.gpu_memory_utilization`."""
    known: bool = True
    """False where there is no checkpoint to read."""
    cache_at: Callable[[int], float] | None = None
    """The cache that one sequence of this many tokens takes."""

    @property
    def outside_engine(self) -> float:
        return self.sampling + self.side_models + self.runtime

    @property
    def estimate(self) -> float:
        return self.weights + self.activations + self.cache + self.correction + self.outside_engine

    def total(self, device: Device) -> float:
        if self.share and device.is_gpu:
            # Whoever gives a model a whole card has left no room for the rest, and vLLM judges whether that works.
            return min(self.share * device.gib + self.side_models + self.runtime, USABLE * device.gib)
        return self.estimate if self.override is None else self.override

    def explain(self) -> str:
        if not self.cards:
            return "on the CPU"
        if self.share:
            return f"engine.gpu_memory_utilization is {self.share:g}"
        if self.override is not None:
            return "set by memory_gib"
        if not self.known:
            return "not known; set memory_gib to reserve it"
        parts = {
            "weights": self.weights,
            "activations": self.activations + self.correction,
            "least cache": self.cache,
            "sampling": self.sampling,
            "side models": self.side_models,
            "runtime": self.runtime,
        }
        return ", ".join(f"{name} {gib:.2f}" for name, gib in parts.items() if gib)


def devices(most_gib: float | None = None, count_others: bool = True) -> list[Device]:
    """This machine's GPUs, or else its RAM. With `count_others`, what other processes hold of a GPU is not usable."""
    found = []
    for gpu in gpus():
        usable = min(USABLE * gpu.gib, gpu.free_gib - _LEFT_FREE_GIB if count_others else gpu.gib)
        device = Device(
            name=gpu.name,
            gib=gpu.gib,
            usable_gib=max(0, min(usable, most_gib or usable)),
            is_slice=gpu.is_slice,
            takes_vllm=vllm_can_use(gpu),
            has_bfloat16=gpu.capability >= (8, 0),
        )
        found.append(device)
    return found or [Device("", ram := _ram_bytes() / GIB, min(ram, most_gib or ram))]


def _ram_bytes() -> int:
    total = psutil.virtual_memory().total
    # A container has a limit of its own, unless the file is missing or says "max".
    with contextlib.suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total + psutil.swap_memory().total
