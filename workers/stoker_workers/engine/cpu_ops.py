"""Replacements for those of vLLM's operations that are slow or wrong on a CPU."""

import mmap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

_LAZY_BYTES = 2**24


class LazyZeros(torch.overrides.TorchFunctionMode):
    """Large buffers of zero bytes take their pages when they are first used. Filling a cache is half of a start."""

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is torch.zeros and kwargs.get("dtype") is torch.int8 and len(args) == 1:
            (size,) = args
            if isinstance(size, int) and size >= _LAZY_BYTES:
                return torch.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), dtype=torch.int8)
        return function(*args, **kwargs)


def copy_blocks(caches: Iterable[torch.Tensor], block_count: int, copies: Sequence[tuple[int, int]]) -> None:
    """Block by block: on a CPU, vLLM's indexed assignment moves one element at a time."""
    with torch.inference_mode():
        for cache in caches:
            blocks = cache.unflatten(0, (block_count, -1))
            for source, target in copies:
                blocks[target].copy_(blocks[source])


def ranks(logprobs: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
    """The rank of each row's chosen score. Uncompiled, vLLM's count costs more than finding the likeliest tokens."""
    rows = zip(logprobs.float().numpy(), chosen.float().numpy(), strict=True)
    return torch.tensor([np.count_nonzero(row >= score) for row, score in rows], dtype=torch.int64)


def for_each_draft(
    values: torch.Tensor, ends: torch.Tensor, count: int, replace_from: int = 0, replace_to: int = 0
) -> torch.Tensor:
    """Repeats each request's setting. vLLM's own kernel writes only int64, and leaves any other type as it found it."""
    values = values.masked_fill(values == replace_from, replace_to)
    return values.repeat_interleave(ends.diff(prepend=ends.new_zeros(1)).long(), output_size=count)
