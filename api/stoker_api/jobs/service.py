"""Reads, cancels and deletes jobs that are stored."""

import asyncio
import contextlib
from dataclasses import replace
from functools import partial

from stoker_api.auth.signed_urls import UrlSigner
from stoker_api.http.memory import COPIES_WHILE_LOADING, current_hold
from stoker_api.jobs.queue_position import QueuePositions
from stoker_schemas.base import quoted
from stoker_schemas.codec import Json
from stoker_schemas.errors import Code, Failure
from stoker_schemas.jobs import Status
from stoker_schemas.requests import JobFilter
from stoker_store.jobs.rows import JobRow, is_id
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.runtime.loops import Tasks, until_stored
from stoker_store.store import Store

_BATCH = 1000


class JobService:
    def __init__(self, *, store: Store, positions: QueuePositions, signer: UrlSigner, tasks: Tasks) -> None:
        self._store = store
        self._positions = positions
        self._signer = signer
        self._tasks = tasks
        self._background_cancels: set[asyncio.Task[object]] = set()

    async def find(self, tenant: str, job_id: str) -> JobRow:
        """It may lack its large values, which `load` adds."""
        row = await self._store.outlines.get(job_id) if is_id("job", job_id) else None
        if row is None or row.tenant != tenant:
            raise job_not_found(job_id)
        # Callers that ask together are given one row, and events are folded into a running job's.
        return row.copy() if row.status == Status.RUNNING else replace(row)

    async def load(self, row: JobRow) -> JobRow:
        """With its large values, once the tenant has the memory for them."""
        if row.whole:
            return row
        await current_hold().reserve(COPIES_WHILE_LOADING * await self._store.outlines.size(row.id))
        if loaded := await self._store.transitions.large_values.load(row):
            return loaded
        raise job_not_found(row.id)

    async def find_ended(self, tenant: str, job_id: str, to_be: str) -> JobRow:
        row = await self.find(tenant, job_id)
        if not row.ended:
            raise Failure(Code.NOT_ENDED, f"Job {row.id} is {row.status}. It can be {to_be} once it has ended.")
        return row

    async def cancel(self, tenant: str, job_id: str) -> JobRow:
        row = await self.find(tenant, job_id)
        if row.ended:
            return row
        changed = await self.cancel_all([job_id])
        return changed[0] if changed else await self.find(tenant, job_id)

    async def cancel_matching(self, tenant: str, match: JobFilter) -> int:
        if not (match.status or match.kind or match.model):
            # Or a batch or a workflow would only submit its next jobs.
            await self._store.batches.request_cancel(tenant, match.group)
            await self._store.workflows.request_cancel(tenant, match.group)
        count, before = 0, None
        while ids := await self._store.queries.listings.cancellable(tenant, match, before, _BATCH):
            count += len(await self.cancel_all(ids))
            before = ids[-1]
        return count

    async def cancel_all(self, ids: list[str]) -> list[JobRow]:
        changed = await self._store.transitions.cancel(ids)
        # In the background, so that a frozen Redis cannot hold up the answer.
        if running := [row.id for row in changed if not row.ended]:
            self._tasks.start(self._store.events.nudge(running))
        self._tasks.start(self._store.announce([row for row in changed if row.ended]))
        return changed

    def cancel_in_background(self, ids: list[str]) -> None:
        """For jobs whose caller has gone. It keeps trying through an outage."""
        if ids:
            task = self._tasks.start(until_stored(partial(self.cancel_all, ids)))
            self._background_cancels.add(task)
            task.add_done_callback(self._background_cancels.discard)

    async def finish_background_cancels(self) -> None:
        """Give them a moment before the process stops."""
        if self._background_cancels:
            await asyncio.wait(self._background_cancels, timeout=2)

    async def delete(self, tenant: str, job_id: str) -> None:
        await self.find_ended(tenant, job_id, to_be="deleted")
        outputs = await self._store.files.made_by(job_id)
        if not await self._store.transitions.delete(job_id):
            # Raises if another call deleted it first.
            await self.find(tenant, job_id)
            if await self._store.transitions.is_in_use(job_id):
                message = (
                    f"Job {job_id} belongs to a workflow, or a waiting job needs it. Delete or cancel that instead."
                )
                raise Failure(Code.JOB_IN_USE, message)
            raise Failure(Code.IN_BATCH, f"Job {job_id} can be deleted once its batch has ended.")
        await self._store.events.erase([job_id])
        # Its outputs are now due. Whatever this misses, the keeper sweeps.
        with contextlib.suppress(Failure):
            await self._store.files.delete_unused(outputs)

    async def to_json(self, row: JobRow) -> Json:
        """The job as of now: with its place in the queue, or with what it has streamed since its checkpoint."""
        if row.status == Status.RUNNING:
            await self._store.events.catch_up(row)
        elif row.status == Status.QUEUED:
            # The job is stored by now, and its answer must not turn into an error.
            with contextlib.suppress(DatabaseUnavailable):
                return self._signer.job(row.to_json(await self._positions.of(row)))
        return self._signer.job(row.to_json())


def job_not_found(job_id: str) -> Failure:
    return Failure(Code.JOB_NOT_FOUND, f"There is no job {quoted(job_id)}.")
