"""Turns a batch's lines into jobs, in order, and keeps the batch's place in its file."""

import asyncio
import contextlib
import time

from stoker_api.batches.jsonl import Line
from stoker_api.batches.parse import Asked, read_requests
from stoker_api.jobs.service import Desk
from stoker_api.jobs.submit import BATCH_SHARE, Sender
from stoker_schemas.errors import Failure
from stoker_store.batches import BatchRow

_REFUSALS_AT_ONCE = 256
# Lines that are submitted together share a commit.
_TOGETHER, _TOGETHER_BYTES = 32, 2**20

_Some = list[tuple[Line, Asked]]


class Feed:
    def __init__(self, desk: Desk, batch: BatchRow) -> None:
        self._desk, self._batch, self._batches = desk, batch, desk.store.batches
        self._sender = Sender(batch.tenant, batch_id=batch.id)

    async def run(self, first: int, seconds: float) -> bool:
        """Stops after `seconds`, so that batches take turns. False if it stopped at a line that has to wait."""
        batch, until = self._batch, time.monotonic() + seconds
        refused = await self._batches.refusals(batch, first, _REFUSALS_AT_ONCE)
        last_known = max(refused) if len(refused) == _REFUSALS_AT_ONCE else float("inf")
        some: _Some = []
        async with contextlib.aclosing(read_requests(self._desk, batch, first, batch.next_byte)) as requests:
            async for line, asked in requests:
                if some and (line.number > last_known or self._enough(some, line)):
                    if not await self._submit_all(some):
                        return False
                    some = []
                if not some:
                    batch.next_line, batch.next_byte = line.number, line.start
                    if line.number > last_known or (line.number > first and time.monotonic() > until):
                        return True
                if line.number not in refused:
                    some.append((line, asked))
        batch.next_line = None
        return await self._submit_all(some)

    def _enough(self, some: _Some, following: Line) -> bool:
        # With more lines than places, a later line could take the place of an earlier one.
        most = min(_TOGETHER, self._desk.fleet_view.places(self._batch.tenant, BATCH_SHARE))
        return len(some) >= most or following.start - some[0][0].start > _TOGETHER_BYTES

    async def _submit_all(self, some: _Some) -> bool:
        """If a line has to wait, the batch goes on from it. Their keys keep those after it from running twice."""
        batch, outcomes = self._batch, await asyncio.gather(*(self._submit(line, asked) for line, asked in some))
        failures = {line: failure for (line, _), failure in zip(some, outcomes, strict=True) if failure}
        waiting = [line for line, failure in failures.items() if failure.code.status in (429, 503)]
        await self._batches.refuse(batch, {line.number: failures[line] for line in failures if line not in waiting})
        if waiting:
            batch.next_line, batch.next_byte = waiting[0].number, waiting[0].start
        return not waiting

    async def _submit(self, line: Line, asked: Asked) -> Failure | None:
        if isinstance(call := asked.call, Failure):
            return call
        try:
            with call.in_its_terms():
                await self._desk.intake.submit(self._sender, call.requests[0], self._batch.key_of(line.number))
        except Failure as failure:
            return failure
        return None
