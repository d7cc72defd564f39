"""Holds the worker's own process to its part of a GPU, and gives memory back."""

import gc

from stoker_workers.memory.locks import nobody_loading


def cap_gpu(gib: float) -> None:
    """Past this, an allocation fails instead of taking a neighbour's memory."""
    import torch

    torch.cuda.set_per_process_memory_fraction(min(1.0, gib * 2**30 / torch.cuda.mem_get_info()[1]))


def release_cached() -> None:
    """PyTorch keeps the peak of what it has used, unless it is told to let go."""
    import torch

    with nobody_loading() as safe:
        if safe:
            torch.cuda.empty_cache()


def release() -> None:
    """For a worker that stays parked. Call once nothing refers to the model."""
    import torch

    # The worker froze all that existed once it had loaded, and a model has cycles.
    gc.unfreeze()
    gc.collect()
    torch.cuda.empty_cache()
