"""A batch's steps. Each can be repeated, and leaves what it did on the row for the scheduler to store."""

import dataclasses
import logging

from stoker_api.batches.parse import LineParser
from stoker_api.batches.results import ResultWriter
from stoker_api.batches.submit import LineSubmitter
from stoker_api.jobs.service import JobService
from stoker_schemas.base import quoted
from stoker_schemas.batches import IS_AN_ARRAY, MAX_LINES
from stoker_schemas.errors import Code, Failure
from stoker_store.batches import Batches, BatchRow
from stoker_store.files.blobs import Blobs

log = logging.getLogger(__name__)

MAX_TRIES = 10
"""Of one step, outages aside. Then the batch gets as many again to save its results."""

_AT_ONCE = 256


class BatchSteps:
    def __init__(
        self,
        *,
        batches: Batches,
        parser: LineParser,
        submitter: LineSubmitter,
        results: ResultWriter,
        blobs: Blobs,
        jobs: JobService,
        tick_seconds: float,
    ) -> None:
        self._batches = batches
        self._parser = parser
        self._submitter = submitter
        self._results = results
        self._blobs = blobs
        self._jobs = jobs
        self._tick = tick_seconds
        self._retry_seconds = 6 * tick_seconds

    async def run_next(self, batch: BatchRow) -> float:
        """Returns the seconds until the step after it. Raises only in an outage, for which a batch waits."""
        changed = dataclasses.replace(batch)
        try:
            pause = await self._run(changed)
        except Exception as error:
            if isinstance(error, Failure) and await self._blobs.is_outage(error):
                raise
            return self._after_error(batch, error)
        # Only a step that has succeeded leaves anything on the row.
        for field in dataclasses.fields(batch):
            setattr(batch, field.name, getattr(changed, field.name))
        batch.tries = 0
        return pause

    async def _run(self, batch: BatchRow) -> float:
        if batch.tries > MAX_TRIES:
            await self._give_up(batch)
        elif batch.stage == "validating":
            await self._validate(batch)
        elif batch.stage == "finalizing":
            await self._results.write(batch)
            batch.stage = "failed" if batch.failures else "completed"
        else:
            return await self._advance(batch)
        return 0

    def _after_error(self, batch: BatchRow, error: Exception) -> float:
        """A missing file may be only this replica's trouble, so the step is tried again."""
        if isinstance(error, Failure):
            failure = error
            log.warning("Batch %s failed a step, at try %d: %s", batch.id, batch.tries, error)
        else:
            failure = Failure(Code.INTERNAL, f"A step raised {type(error).__name__}. The server's log has the details.")
            log.error("Batch %s failed a step, at try %d", batch.id, batch.tries, exc_info=error)
        # There is nothing to lose before it has jobs, and nothing to wait for once it has failed or is cancelled.
        hopeless = batch.stage == "validating" or batch.failures or batch.cancelling_at
        if batch.tries >= MAX_TRIES or (hopeless and failure.code is Code.FILE_NOT_FOUND):
            _note(batch, failure)
            batch.tries = max(batch.tries, MAX_TRIES)
            return 0 if batch.tries == MAX_TRIES else self._retry_seconds
        return self._retry_seconds

    async def _give_up(self, batch: BatchRow) -> None:
        if not batch.failures:
            _note(batch, Failure(Code.INTERNAL, f"A step was cut off {MAX_TRIES} times, as by the death of the API."))
        log.warning("Batch %s fails: %s", batch.id, batch.failures[-1]["message"])
        if batch.stage == "in_progress" and batch.next_line:
            # The jobs that it has run to their end.
            batch.next_line = None
            return
        if batch.stage != "validating" and batch.tries <= 2 * MAX_TRIES:
            await self._results.salvage(batch)
        batch.stage = "failed"

    async def _validate(self, batch: BatchRow) -> None:
        """Counts the lines, and refuses those that could run nowhere. The others go ahead."""
        refusals: dict[int, Failure] = {}
        first_use: dict[int, int] = {}
        batch.total = valid = 0
        async for line, (custom_id, call) in self._parser.read(batch):
            if not (batch.total or batch.skipped_lines) and isinstance(line.text, str) and line.text.startswith("["):
                return _fail(batch, Failure(Code.INVALID_INPUT, IS_AN_ARRAY), line.number)
            if batch.total == MAX_LINES:
                batch.total = 0
                message = f"A batch may have {MAX_LINES:,} requests. `stoker batch` splits larger files."
                return _fail(batch, Failure(Code.INVALID_INPUT, message), line.number)
            batch.total += 1
            if isinstance(call, Failure):
                refusals[line.number] = call
            elif custom_id is not None and (first := first_use.setdefault(hash(custom_id), line.number)) != line.number:
                message = f"custom_id: Line {first} already has {quoted(custom_id)}."
                refusals[line.number] = Failure(Code.INVALID_INPUT, message, "custom_id")
            else:
                valid += 1
            if len(refusals) == _AT_ONCE:
                await self._batches.refuse(batch, refusals)
                refusals.clear()
        await self._batches.refuse(batch, refusals)
        await self._list_refusals(batch)
        batch.failed = batch.total - valid
        batch.stage = "in_progress"
        if not valid:
            _fail(batch, Failure(Code.INVALID_INPUT, "The file has no line that is a valid request."))
            # Its lines still get their error file.
            batch.stage = "finalizing"
        return None

    async def _advance(self, batch: BatchRow) -> float:
        pause = self._tick / 2
        if batch.cancelling_at:
            batch.next_line = None
            if ids := await self._batches.cancellable(batch, _AT_ONCE):
                await self._jobs.cancel_all(ids)
                pause = 0
        elif batch.next_line:
            pause = 0 if await self._submitter.run(batch, batch.next_line, self._tick) else self._tick / 4
            await self._list_refusals(batch)
        unfinished = await self._batches.count_ended(batch)
        batch.completed = batch.jobs_succeeded
        batch.failed = batch.jobs_failed + batch.refused
        if not unfinished and batch.next_line is None:
            batch.stage, pause = "finalizing", 0
        return pause

    async def _list_refusals(self, batch: BatchRow) -> None:
        if batch.refused:
            refusals = await self._batches.refusals(batch)
            batch.errors = [*(error | {"line": line} for line, error in refusals.items()), *batch.failures]


def _fail(batch: BatchRow, failure: Failure, line: int | None = None) -> None:
    batch.stage = "failed"
    _note(batch, failure, line)


def _note(batch: BatchRow, failure: Failure, line: int | None = None) -> None:
    if (error := failure.to_json() | {"line": line}) not in batch.errors:
        batch.errors = [*batch.errors, error]
