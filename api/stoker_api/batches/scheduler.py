"""Takes whichever batch is due, holds it for one step, and stores what the step did. Every replica has one."""

import asyncio
import logging
from collections import Counter
from functools import partial

from stoker_api.batches.steps import BatchSteps
from stoker_schemas.errors import Failure
from stoker_store.batches import Batches, BatchRow
from stoker_store.files.records import Files
from stoker_store.runtime.loops import Repeated, Tasks, until_stored

log = logging.getLogger(__name__)

# Reading a whole file takes a while, and must not hold up the batches that only need counting.
_STEPS_AT_ONCE = 8
_STEPS_FOR_ONE_TENANT = 2
# However many batches a tenant has, each of its places begins at most one step in this time.
_SHORTEST_STEP_SECONDS = 0.05


class BatchScheduler:
    def __init__(self, *, batches: Batches, steps: BatchSteps, files: Files, tick_seconds: float) -> None:
        self._batches = batches
        self._steps = steps
        self._stepping: Counter[str] = Counter()
        self._taking = asyncio.Lock()
        self._files = files
        self._tick = tick_seconds
        self._tasks = Tasks()
        self._free = asyncio.Semaphore(_STEPS_AT_ONCE)
        self._due = asyncio.Event()

    def wake(self) -> None:
        """Say that a batch is due. The scheduler does not look by itself, so that it costs nothing while idle."""
        self._due.set()

    async def run(self) -> None:
        taking = Repeated("The batch scheduler")
        try:
            while await self._due.wait():
                self._due.clear()
                await taking.run(self.take_due)
        finally:
            await self._tasks.stop()

    async def take_due(self) -> None:
        while not self._free.locked() and (batch := await self._take()):
            await self._free.acquire()
            self._tasks.start(self._run_while_due(batch)).add_done_callback(lambda _: self._free.release())

    async def _take(self) -> BatchRow | None:
        async with self._taking:
            busy = [tenant for tenant, steps in self._stepping.items() if steps >= _STEPS_FOR_ONE_TENANT]
            if batch := await self._batches.take(busy):
                self._stepping[batch.tenant] += 1
            return batch

    async def _run_while_due(self, first: BatchRow) -> None:
        """After an outage nothing is stored, and the batch comes due again when its lease ends."""
        batch: BatchRow | None = first
        try:
            while batch:
                await self._take_turn(batch)
                batch = await self._take()
        except Failure as failure:
            log.warning("A batch is waiting: %s", failure)

    async def _take_turn(self, batch: BatchRow) -> None:
        try:
            await asyncio.gather(self._step(batch), asyncio.sleep(_SHORTEST_STEP_SECONDS))
        except Failure:
            # Only an outage comes out of a step, and that is not the batch's fault.
            await until_stored(partial(self._batches.forget_tries, batch))
            raise
        finally:
            self._stepping -= Counter([batch.tenant])

    async def _step(self, batch: BatchRow) -> None:
        step = asyncio.ensure_future(self._steps.run_next(batch))
        try:
            while not (await asyncio.wait([step], timeout=self._tick))[0]:
                if not await self._batches.renew(batch):
                    return
            pause = step.result()
            if await self._batches.release(batch, pause):
                asyncio.get_running_loop().call_later(pause, self.wake)
            else:
                await self._files.discard(filter(None, [batch.output_file_id, batch.error_file_id]))
        finally:
            step.cancel()
