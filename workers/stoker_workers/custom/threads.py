"""Where the operator's code runs. Never on the worker's event loop, so that it may block."""

import asyncio
import contextlib
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from stoker_schemas.errors import Code, Failure
from stoker_workers.runner import Work

T = TypeVar("T")


class ModelThreads:
    """A thread for each slot, and an event loop for `async` methods. With one slot, `load` and `run` share a thread."""

    def __init__(self, slots: int) -> None:
        self._pool = ThreadPoolExecutor(slots, thread_name_prefix="model")
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="model-loop", daemon=True).start()

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """If this is cancelled, so is an `async` function. Either way, it ends only once the function has."""
        stop = threading.Event()
        tasks: list[asyncio.Task[Any]] = []

        async def awaited(awaitable: Awaitable[Any]) -> Any:
            task = asyncio.current_task()
            assert task
            tasks.append(task)
            if stop.is_set():
                task.cancel()
            with _contained():
                return await awaitable

        def called() -> Any:
            with _contained():
                returned = function(*arguments)
            # By what it returns, since a decorator can hide that a function is `async`.
            if inspect.isawaitable(returned):
                return asyncio.run_coroutine_threadsafe(awaited(returned), self._loop).result()
            return returned

        running = asyncio.wrap_future(self._pool.submit(called))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            stop.set()
            for task in tasks:
                self._loop.call_soon_threadsafe(task.cancel)
            await asyncio.gather(running, return_exceptions=True)
            raise


async def in_background(work: Work, function: Callable[..., T], *arguments: Any) -> T:
    """Run blocking code of our own, which is no stall however long it takes."""
    return await showing_life(work, asyncio.to_thread(function, *arguments))


async def showing_life(work: Work, awaitable: Awaitable[T]) -> T:
    async def beat() -> None:
        while True:
            await asyncio.sleep(0.5)
            work.alive()

    beating = asyncio.create_task(beat())
    try:
        return await awaitable
    finally:
        beating.cancel()


@contextlib.contextmanager
def _contained() -> Iterator[None]:
    """`sys.exit()` would end an event loop, and a future cannot hold `StopIteration`."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, Exception) and not isinstance(error, StopIteration):
            raise
        raise Failure(Code.RUNNER_FAILED, f"The model raised {error!r}.") from error
