"""Runs heavy work off the event loop, with tenants taking turns."""

import asyncio
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from stoker_api.http.memory import SMALL_BYTES, current_hold

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

# Not the loop's own threads, which look up host names. More would only compete with the loop for the GIL.
_threads = ThreadPoolExecutor(2, "heavy")
# A tenant has one call in the threads' queue at most, which makes that queue a round robin.
_lines: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()


async def in_turn(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Call it in a thread, in the turn of the tenant that is being served."""
    async with _lines.setdefault(current_hold().tenant, asyncio.Lock()):
        return await asyncio.get_running_loop().run_in_executor(_threads, work, *arguments)


async def offload(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """For work that grows with the request's size: as `in_turn` for a large request, and at once for a small one."""
    return await in_turn(work, *arguments) if current_hold().size > SMALL_BYTES else work(*arguments)
