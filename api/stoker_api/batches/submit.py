"""Turns a batch's lines into jobs, in order, and keeps the batch's place in its file."""

import asyncio
import contextlib
import logging
import time

from stoker_api.batches.jsonl import Line
from stoker_api.batches.parse import LineParser, ParsedLine
from stoker_api.jobs.admission import BATCH_SHARE, Admission
from stoker_api.jobs.submit import Sender, Submitter
from stoker_schemas.errors import Code, Failure
from stoker_store.batches import Batches, BatchRow

log = logging.getLogger(__name__)

_REFUSALS_AT_ONCE = 256
# Lines that are submitted together share a commit.
_GROUP_LINES = 32
_GROUP_BYTES = 2**20

_Group = list[tuple[Line, ParsedLine]]


class LineSubmitter:
    def __init__(self, *, batches: Batches, parser: LineParser, submitter: Submitter, admission: Admission) -> None:
        self._batches = batches
        self._parser = parser
        self._submitter = submitter
        self._admission = admission

    async def run(self, batch: BatchRow, first: int, seconds: float) -> bool:
        """Stops after `seconds`, so that batches take turns. False if it stopped at a line that has to wait."""
        until = time.monotonic() + seconds
        refused = await self._batches.refusals(batch, first, _REFUSALS_AT_ONCE)
        last_known = max(refused) if len(refused) == _REFUSALS_AT_ONCE else float("inf")
        group: _Group = []
        async with contextlib.aclosing(self._parser.read(batch, first, batch.next_byte)) as requests:
            async for line, parsed in requests:
                if group and (line.number > last_known or self._is_full(batch, group, line)):
                    if not await self._submit_all(batch, group):
                        return False
                    group = []
                if not group:
                    batch.next_line, batch.next_byte = line.number, line.start
                    if line.number > last_known or (line.number > first and time.monotonic() > until):
                        return True
                if line.number not in refused:
                    group.append((line, parsed))
        batch.next_line = None
        return await self._submit_all(batch, group)

    def _is_full(self, batch: BatchRow, group: _Group, following: Line) -> bool:
        # With more lines than places, a later line could take the place of an earlier one.
        most = min(_GROUP_LINES, self._admission.free_places(batch.tenant, BATCH_SHARE))
        return len(group) >= most or following.start - group[0][0].start > _GROUP_BYTES

    async def _submit_all(self, batch: BatchRow, group: _Group) -> bool:
        """If a line has to wait, the batch goes on from it. Their keys keep those after it from running twice."""
        outcomes = await asyncio.gather(*(self._submit(batch, line, parsed) for line, parsed in group))
        failures = {line: failure for (line, _), failure in zip(group, outcomes, strict=True) if failure}
        waiting = [line for line, failure in failures.items() if failure.code.status in (429, 503)]
        await self._batches.refuse(batch, {line.number: failures[line] for line in failures if line not in waiting})
        if waiting:
            batch.next_line, batch.next_byte = waiting[0].number, waiting[0].start
        return not waiting

    async def _submit(self, batch: BatchRow, line: Line, parsed: ParsedLine) -> Failure | None:
        if isinstance(call := parsed.call, Failure):
            return call
        sender = Sender(batch.tenant, batch_id=batch.id)
        try:
            with call.dialect_field_names():
                await self._submitter.submit(sender, call.requests[0], batch.key_of(line.number))
        except Failure as failure:
            return failure
        except Exception:
            log.exception("Could not submit line %d of %s", line.number, batch.id)
            return Failure(Code.INTERNAL, "The line could not be submitted. The server's log has the details.")
        return None
