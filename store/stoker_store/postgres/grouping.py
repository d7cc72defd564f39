"""Group commit: calls that arrive while one statement runs share the next."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from stoker_store.postgres.database import DatabaseUnavailable

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_ITEMS = 512
_MAX_BYTES = 2**20
LARGE_BYTES = 256 * 1024
"""A value of more than this always travels by itself."""


class Grouper(Generic[Item, Result]):
    """Turns a function of many items into one of one item. A lone call waits for nothing.

    A large item runs by itself, beside the line, so that it holds up no other.
    """

    def __init__(
        self, run: Callable[[list[Item]], Awaitable[Sequence[Result]]], size: Callable[[Item], int] = lambda _: 0
    ) -> None:
        self._run = run
        self._size = size
        self._waiting: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._task: asyncio.Task[None] | None = None
        self._large: set[asyncio.Task[Result]] = set()

    def __call__(self, item: Item) -> asyncio.Future[Result]:
        if self._size(item) > LARGE_BYTES:
            return self._run_alone(item)
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return future

    def _run_alone(self, item: Item) -> asyncio.Future[Result]:
        async def run() -> Result:
            return (await self._run([item]))[0]

        task = asyncio.create_task(run())
        self._large.add(task)
        task.add_done_callback(self._large.discard)
        # Like an item in line, it is stored even if its caller leaves.
        return asyncio.shield(task)

    async def _drain(self) -> None:
        while self._waiting:
            batch: list[tuple[Item, asyncio.Future[Result]]] = []
            size = 0
            while self._waiting and len(batch) < _MAX_ITEMS and size < _MAX_BYTES:
                batch.append(self._waiting.popleft())
                size += self._size(batch[-1][0])
            await self._resolve(batch)

    async def _resolve(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        try:
            results = await self._run([item for item, _ in batch])
        except Exception as error:
            if isinstance(error, DatabaseUnavailable):
                # Those in line would only sit through the same timeout.
                batch += self._waiting
                self._waiting.clear()
            elif len(batch) > 1:
                # One bad item must not fail its neighbours.
                for one in batch:
                    await self._resolve([one])
                return
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
        else:
            for (_, future), result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_result(result)
