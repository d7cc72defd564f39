"""A batch's steps. Each can be repeated, and leaves what it did on the row for the scheduler to store."""

from stoker_api.batches.parse import LineParser
from stoker_api.batches.results import ResultWriter
from stoker_api.batches.submit import LineSubmitter
from stoker_api.jobs.service import JobService
from stoker_schemas.base import quoted
from stoker_schemas.batches import MAX_LINES
from stoker_schemas.errors import Code, Failure
from stoker_schemas.jobs import Status
from stoker_store.batches import Batches, BatchRow

_AT_ONCE = 256


class BatchSteps:
    def __init__(
        self,
        *,
        batches: Batches,
        parser: LineParser,
        submitter: LineSubmitter,
        results: ResultWriter,
        jobs: JobService,
        tick_seconds: float,
    ) -> None:
        self._batches = batches
        self._parser = parser
        self._submitter = submitter
        self._results = results
        self._jobs = jobs
        self._tick = tick_seconds

    async def run_next(self, batch: BatchRow) -> float:
        """Returns the seconds until the step after it."""
        pause = 0.0
        try:
            if batch.stage == "validating":
                await self._validate(batch)
            elif batch.stage == "finalizing":
                await self._results.write(batch)
                batch.stage = "completed" if batch.in_progress_at else "failed"
            else:
                pause = await self._advance(batch)
        except Failure as failure:
            # Once there are jobs, a missing file may be only this replica's trouble, and the step is tried again.
            if failure.code is not Code.FILE_NOT_FOUND or (batch.in_progress_at and not batch.cancelling_at):
                raise
            _fail(batch, failure)
        return pause

    async def _validate(self, batch: BatchRow) -> None:
        """Counts the lines, and refuses those that could run nowhere. The others go ahead."""
        refusals: dict[int, Failure] = {}
        first_use: dict[int, int] = {}
        batch.total = 0
        async for line, (custom_id, call) in self._parser.read(batch):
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
            if len(refusals) == _AT_ONCE:
                await self._batches.refuse(batch, refusals)
                refusals.clear()
        await self._batches.refuse(batch, refusals)
        await self._count(batch)
        batch.stage = "in_progress"
        if batch.failed == batch.total:
            _fail(batch, Failure(Code.INVALID_INPUT, "The file has no line that is a valid request."))
            # Its lines still get their error file.
            batch.stage = "finalizing"
        return None

    async def _advance(self, batch: BatchRow) -> float:
        pause = self._tick / 2
        if batch.cancelling_at:
            batch.next_line = None
            while ids := await self._batches.cancellable(batch, _AT_ONCE):
                await self._jobs.cancel_all(ids)
        elif batch.next_line:
            pause = 0 if await self._submitter.run(batch, batch.next_line, self._tick) else self._tick / 4
        if not await self._count(batch) and batch.next_line is None:
            batch.stage, pause = "finalizing", 0
        return pause

    async def _count(self, batch: BatchRow) -> int:
        """Returns how many of its jobs have not ended."""
        tally = await self._batches.tally(batch)
        unfinished = tally.pop(Status.QUEUED, 0) + tally.pop(Status.RUNNING, 0)
        batch.completed, batch.failed = tally.pop(Status.SUCCEEDED, 0), sum(tally.values())
        if tally["refused"]:
            batch.errors = [error | {"line": line} for line, error in (await self._batches.refusals(batch)).items()]
        return unfinished


def _fail(batch: BatchRow, failure: Failure, line: int | None = None) -> None:
    batch.stage = "failed"
    batch.errors = [*batch.errors, failure.to_json() | {"line": line}]
