"""What a caller can do with jobs. Every route goes through here."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import NamedTuple

from stoker_api.auth.signed_urls import Signer
from stoker_api.jobs.submit import Intake, Sender
from stoker_api.models.fleet_view import FleetView
from stoker_api.streaming.hub import Budget, Hub, Watch
from stoker_schemas.base import quoted
from stoker_schemas.codec import Json, dumps
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_schemas.jobs import Status
from stoker_schemas.requests import JobFilter, JobRequest
from stoker_store.jobs.rows import JobRow, is_id, new_id
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.postgres.grouping import Grouper
from stoker_store.redis.entries import status_seq
from stoker_store.runtime.loops import Tasks, until_stored
from stoker_store.store import Store

_BATCH = 1000


class Shown(NamedTuple):
    """A job, encoded for a client."""

    id: str
    ended: bool
    json: str


class Desk:
    def __init__(self, store: Store, settings: Settings, tasks: Tasks) -> None:
        self.store, self.settings, self._tasks = store, settings, tasks
        self.fleet_view = FleetView(store, settings)
        self.intake = Intake(store, settings, self.fleet_view, tasks)
        self.hub = Hub(store)
        self.signer = Signer(store.files, settings)
        self._abandoning: set[asyncio.Task[object]] = set()
        self._get = Grouper(store.queries.get)

    async def submit(self, sender: Sender, request: JobRequest, key: str | None = None, wait: float = 0) -> Shown:
        return await self._enqueue(partial(self.intake.submit, sender, request, key), wait)

    async def retry(self, sender: Sender, job_id: str, key: str | None = None, wait: float = 0) -> Shown:
        old = _ended(await self.find(sender.tenant, job_id), "retried")
        return await self._enqueue(partial(self.intake.retry, sender, old, key), wait)

    async def find(self, tenant: str, job_id: str) -> JobRow:
        row = await self._get(job_id) if is_id("job", job_id) else None
        if row is None or row.tenant != tenant:
            raise Failure(Code.JOB_NOT_FOUND, f"There is no job {quoted(job_id)}.")
        return row

    async def get(self, tenant: str, job_id: str, wait: float = 0) -> Shown:
        with self._watching(job_id, wait) as watch:
            return await self._await_end(await self.find(tenant, job_id), watch, wait)

    async def cancel(self, tenant: str, job_id: str, wait: float = 0) -> Shown:
        with self._watching(job_id, wait) as watch:
            row = await self.find(tenant, job_id)
            if not row.ended:
                changed = await self.cancel_all([job_id])
                row = changed[0] if changed else await self.find(tenant, job_id)
            return await self._await_end(row, watch, wait)

    async def cancel_matching(self, tenant: str, match: JobFilter) -> int:
        if not (match.status or match.kind or match.model):
            # Or a batch would only submit its next lines.
            await self.store.batches.request_cancel(tenant, match.group)
        # "~" sorts after every id.
        count, before = 0, "~"
        while ids := await self.store.queries.cancellable(tenant, match, before, _BATCH):
            count, before = count + len(await self.cancel_all(ids)), ids[-1]
        return count

    async def cancel_all(self, ids: list[str]) -> list[JobRow]:
        changed = await self.store.transitions.cancel(ids)
        # In the background, so that a frozen Redis cannot hold up the answer.
        if running := [row.id for row in changed if not row.ended]:
            self._tasks.start(self.store.events.nudge(running))
        self._tasks.start(self.store.announce([row for row in changed if row.ended]))
        return changed

    def abandon(self, ids: list[str]) -> None:
        """Cancel in the background, and through an outage, jobs whose caller has gone."""
        if ids:
            self._abandoning.add(task := self._tasks.start(until_stored(partial(self.cancel_all, ids))))
            task.add_done_callback(self._abandoning.discard)

    async def abandoned(self) -> None:
        """Give those cancels a moment to land."""
        if self._abandoning:
            await asyncio.wait(self._abandoning, timeout=2)

    async def delete(self, tenant: str, job_id: str) -> None:
        if not await self.store.transitions.delete(_ended(await self.find(tenant, job_id), "deleted").id):
            await self.find(tenant, job_id)
            raise Failure(Code.IN_BATCH, f"Job {job_id} can be deleted once its batch has ended.")
        await self.store.events.erase([job_id])
        # Its outputs are now due. Whatever this misses, the keeper sweeps.
        with contextlib.suppress(Failure):
            await self.store.files.sweep(_BATCH)

    async def to_json(self, row: JobRow) -> Json:
        """The job as of now: with its place in the queue, or with what it has streamed since its checkpoint."""
        if row.status == Status.RUNNING:
            await self.store.events.catch_up(row)
        elif row.status == Status.QUEUED:
            # The job is stored by now, and its answer must not turn into an error.
            with contextlib.suppress(DatabaseUnavailable):
                return self.signer.job(row.to_json(await self.fleet_view.place(row)))
        return self.signer.job(row.to_json())

    async def _enqueue(self, store: Callable[[str], Awaitable[JobRow]], wait: float) -> Shown:
        with self._watching(job_id := new_id("job"), wait) as watch:
            if (row := await store(job_id)).id == job_id:
                return await self._await_end(row, watch, wait)
        return await self.get(row.tenant, row.id, wait)

    @contextlib.contextmanager
    def _watching(self, job_id: str, wait: float) -> Iterator[Watch | None]:
        budget = Budget(self.settings.limits.max_buffer_bytes)
        watch = self.hub.watch(job_id, budget, statuses_only=True) if wait else None
        try:
            yield watch
        finally:
            if watch:
                self.hub.forget(watch)

    async def _await_end(self, row: JobRow, watch: Watch | None, wait: float) -> Shown:
        if watch and not row.ended:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    while not (row.ended or watch.closed):
                        # Only a change of epoch is news: checkpoints are not.
                        watch.cursor = max(watch.cursor, status_seq(row.epoch, row.status) | 0xFFFFFFFF)
                        for entry in await watch.take():
                            if entry.terminal:
                                return Shown(row.id, True, self.signer.entry(entry).data)
                        if watch.stale:
                            watch.stale = False
                            row = await self._reread(row)
            row = row if row.ended else await self._reread(row)
        return Shown(row.id, row.ended, dumps(await self.to_json(row)))

    async def _reread(self, row: JobRow) -> JobRow:
        with contextlib.suppress(DatabaseUnavailable):
            return await self.find(row.tenant, row.id)
        return row


def _ended(row: JobRow, verb: str) -> JobRow:
    if not row.ended:
        raise Failure(Code.NOT_ENDED, f"Job {row.id} is {row.status}. It can be {verb} once it has ended.")
    return row
