"""Tenants take turns at the process's time. While another tenant is active, one pauses between its heavy steps."""

import asyncio
import contextlib
import time
import weakref
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from stoker_api.http.memory import SMALL_BYTES, Hold, current_hold

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

# A step holds the GIL, even in a thread. This is about what another's small job needs to get through between two.
_MAX_PAUSE_SECONDS = 0.03

# Not the loop's own threads, which look up host names. More would only compete with the loop for the GIL.
_threads = ThreadPoolExecutor(2, "heavy")
_lines: weakref.WeakValueDictionary[tuple[str, str], asyncio.Lock] = weakref.WeakValueDictionary()


@contextlib.asynccontextmanager
async def heavy_step() -> AsyncIterator[None]:
    """One of a tenant's at a time, which makes the threads' queue a round robin."""
    hold = current_hold()
    async with _lines.setdefault((hold.tenant, "steps"), asyncio.Lock()):
        began = time.monotonic()
        yield
        if hold.has_company:
            await asyncio.sleep(min(_MAX_PAUSE_SECONDS, 3 * (time.monotonic() - began)))


async def space_out(hold: Hold, line: str, seconds: float) -> None:
    """While another tenant is active, let this one's callers through no closer together than this."""
    if hold.has_company:
        lock = _lines.setdefault((hold.tenant, line), asyncio.Lock())
        await lock.acquire()
        asyncio.get_running_loop().call_later(seconds, lock.release)


async def in_turn(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Call it in a thread, in the turn of the tenant that is being served."""
    async with heavy_step():
        return await asyncio.get_running_loop().run_in_executor(_threads, work, *arguments)


async def offload(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """For work that grows with the request's size: as `in_turn` for a large request, and at once for a small one."""
    return await in_turn(work, *arguments) if current_hold().size > SMALL_BYTES else work(*arguments)
