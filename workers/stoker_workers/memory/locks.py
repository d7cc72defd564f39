"""File locks between the workers of one machine. Containers that share their model cache share these too."""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import IO

from stoker_schemas.hardware import gpus

# Each lock lasts as long as its file is open, which is until the process ends.
_held_places: list[IO[str]] = []


def cache_folder() -> Path:
    # Not STOKER_CACHE_DIR: two stacks that keep their programs apart still share the cards.
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stoker")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextlib.asynccontextmanager
async def turn_to_load(say: Callable[[str], None]) -> AsyncIterator[None]:
    """vLLM sizes its cache from how the whole card's free memory changed, so a neighbour's weights would count too."""
    with contextlib.ExitStack() as held:
        for lock in map(held.enter_context, _card_locks()):
            if not _try_lock(lock, fcntl.LOCK_EX):
                say("waiting for another worker on this GPU to load")
                await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def nobody_loading() -> Iterator[bool]:
    """Whether memory may be given back now. An engine that is loading would take it for its own, beyond its budget."""
    with contextlib.ExitStack() as held:
        yield all(_try_lock(lock, fcntl.LOCK_SH) for lock in map(held.enter_context, _card_locks()))


def claim_place(model: str, places: int) -> int | None:
    """The first of a model's places that no other worker on these GPUs has, or None."""
    for number in range(places):
        lock = (cache_folder() / f"{gpus()[0].uuid}-{model}-{number}.lock").open("w")
        if _try_lock(lock, fcntl.LOCK_EX):
            _held_places.append(lock)
            return number
        lock.close()
    return None


def _card_locks() -> Iterator[IO[str]]:
    for uuid in sorted({gpu.uuid for gpu in gpus()}):
        yield (cache_folder() / f"{uuid}.lock").open("w")


def _try_lock(lock: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(lock, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
