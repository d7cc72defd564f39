"""Background loops that outlast outages and bugs."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from stoker_schemas.errors import Failure
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.redis.connection import RedisDown

log = logging.getLogger(__name__)
T = TypeVar("T")


async def every(seconds: float, step: Callable[[], Awaitable[object]]) -> None:
    warned = False
    while True:
        began = time.monotonic()
        try:
            await step()
            warned = False
        except RedisDown:
            pass
        except Failure as error:
            if not warned:
                log.warning("%s is waiting: %s", step.__qualname__, error)
            warned = True
        except Exception:
            log.exception("%s failed", step.__qualname__)
        await asyncio.sleep(max(seconds / 10, began + seconds - time.monotonic()))


async def until_stored(write: Callable[[], Awaitable[T]]) -> T:
    """Repeat a write that is safe to repeat for as long as Postgres is away."""
    while True:
        try:
            return await write()
        except DatabaseUnavailable:
            await asyncio.sleep(0.25)


class Tasks:
    """Keeps background tasks alive, logs their failures, and stops them together."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A background task failed", exc_info=error)
