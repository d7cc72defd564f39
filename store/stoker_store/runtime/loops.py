"""Background loops that outlast outages and bugs."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from stoker_schemas.errors import Failure
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.redis.connection import RedisDown

log = logging.getLogger(__name__)
T = TypeVar("T")

# Long enough for a cancelled task to clean up, even on a busy machine.
_CANCEL_AGAIN_SECONDS = 5


class Repeated:
    """A step that is run again and again. Its failures are logged, once for each run of the same kind."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._failed_with: type[Exception] | None = None
        self._failing_since: float | None = None

    async def run(self, step: Callable[[], Awaitable[object]]) -> None:
        try:
            await step()
        except RedisDown:
            # Its connection has said so.
            pass
        except Exception as error:
            if type(error) is not self._failed_with:
                if isinstance(error, Failure):
                    log.warning("%s is waiting: %s", self._name, error)
                else:
                    log.exception("%s failed", self._name)
            self._failed_with = type(error)
            self._failing_since = self._failing_since or time.monotonic()
        else:
            self.reset()

    def failing_for(self) -> float:
        """The seconds since the first of the failures in a row."""
        return time.monotonic() - self._failing_since if self._failing_since else 0

    def reset(self) -> None:
        self._failed_with = self._failing_since = None


async def every(seconds: float, step: Callable[[], Awaitable[object]]) -> None:
    repeated = Repeated(step.__qualname__)
    while True:
        began = time.monotonic()
        await repeated.run(step)
        await asyncio.sleep(max(seconds / 10, began + seconds - time.monotonic()))


async def sleep_unless(woken: asyncio.Event, seconds: float) -> None:
    """Sleep, but only until the event is set. It is then cleared."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await woken.wait()
    woken.clear()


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
        """Returns once all have ended, also those that were started meanwhile."""
        while running := [task for task in self._tasks if not task.done()]:
            for task in running:
                _cancel_until_done(task)
            await asyncio.gather(*running, return_exceptions=True)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A background task failed", exc_info=error)


def _cancel_until_done(task: asyncio.Task[Any]) -> None:
    """A library may swallow a cancellation, as redis-py can on Python 3.11 if its URL sets `socket_timeout`."""
    if task.cancel():
        again = task.get_loop().call_later(_CANCEL_AGAIN_SECONDS, _cancel_until_done, task)
        task.add_done_callback(lambda _: again.cancel())
