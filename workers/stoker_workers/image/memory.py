"""Makes running out of memory an error of one job."""

import contextlib
import resource
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import torch

_SIGNS = ("out of memory", "can't allocate memory", "cannot allocate memory", "bad_alloc", "alloc_failed")
_CGROUP = Path("/sys/fs/cgroup")


def is_exhaustion(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error).lower() for sign in _SIGNS)
    )


def part_sizes_gib(pipeline: Any) -> list[float]:
    parts = [part for part in pipeline.components.values() if isinstance(part, torch.nn.Module)]
    return [sum(weight.nbytes for weight in part.parameters()) / 2**30 for part in parts]


@contextlib.contextmanager
def cpu_capped(gib: float | None) -> Iterator[None]:
    """Linux grants memory that it does not have, then kills the process. Under a limit, the allocation fails."""
    if sys.platform != "linux":
        yield
        return
    before = resource.getrlimit(resource.RLIMIT_DATA)
    limit = psutil.Process().memory_info().data + int(min(_free_bytes() * 0.9, (gib or float("inf")) * 2**30))
    tighter = limit if before[0] == resource.RLIM_INFINITY else min(limit, before[0])
    resource.setrlimit(resource.RLIMIT_DATA, (tighter, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def _free_bytes() -> int:
    free = psutil.virtual_memory().available + psutil.swap_memory().free
    # A container has a limit of its own, unless the file is missing or says "max".
    with contextlib.suppress(OSError, ValueError, KeyError):
        held = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        free = min(free, int((_CGROUP / "memory.max").read_text()) - int(held["anon"]) - int(held["shmem"]))
    return max(free, 0)
