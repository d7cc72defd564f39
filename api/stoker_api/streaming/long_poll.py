"""Does what a job route asks, then holds the answer for up to `wait` seconds, until the job ends."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import NamedTuple

from stoker_api.auth.signed_urls import UrlSigner
from stoker_api.jobs.service import JobService
from stoker_api.jobs.submit import Sender, Submitter
from stoker_api.streaming.hub import Budget, Hub, Watch
from stoker_schemas.codec import dumps
from stoker_schemas.config import Limits
from stoker_schemas.requests import JobRequest
from stoker_store.jobs.rows import JobRow, new_id
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.redis.entries import status_seq


class EncodedJob(NamedTuple):
    id: str
    ended: bool
    json: str


class LongPoll:
    """Each method watches first and acts second, so that an ending cannot fall between the two."""

    def __init__(self, *, jobs: JobService, submitter: Submitter, hub: Hub, signer: UrlSigner, limits: Limits) -> None:
        self._jobs = jobs
        self._submitter = submitter
        self._hub = hub
        self._signer = signer
        self._limits = limits

    async def submit(self, sender: Sender, request: JobRequest, key: str | None, wait: float) -> EncodedJob:
        return await self._create(partial(self._submitter.submit, sender, request, key), wait)

    async def retry(self, sender: Sender, job_id: str, key: str | None, wait: float) -> EncodedJob:
        old = await self._jobs.find_ended(sender.tenant, job_id, to_be="retried")
        return await self._create(partial(self._submitter.retry, sender, old, key), wait)

    async def get(self, tenant: str, job_id: str, wait: float) -> EncodedJob:
        with self._watching(job_id, wait) as watch:
            return await self._await_end(await self._jobs.find(tenant, job_id), watch, wait)

    async def cancel(self, tenant: str, job_id: str, wait: float) -> EncodedJob:
        with self._watching(job_id, wait) as watch:
            return await self._await_end(await self._jobs.cancel(tenant, job_id), watch, wait)

    async def _create(self, store_as: Callable[[str], Awaitable[JobRow]], wait: float) -> EncodedJob:
        job_id = new_id("job")
        with self._watching(job_id, wait) as watch:
            row = await store_as(job_id)
            if row.id == job_id:
                return await self._await_end(row, watch, wait)
        # An earlier job has the idempotency key.
        return await self.get(row.tenant, row.id, wait)

    @contextlib.contextmanager
    def _watching(self, job_id: str, wait: float) -> Iterator[Watch | None]:
        watch = self._hub.watch(job_id, Budget(self._limits.max_buffer_bytes), statuses_only=True) if wait else None
        try:
            yield watch
        finally:
            if watch:
                self._hub.forget(watch)

    async def _await_end(self, row: JobRow, watch: Watch | None, wait: float) -> EncodedJob:
        if watch and not row.ended:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    while not (row.ended or watch.closed):
                        # Only a change of epoch matters here, and a checkpoint does not.
                        watch.cursor = max(watch.cursor, status_seq(row.epoch, row.status) | 0xFFFFFFFF)
                        for entry in await watch.take():
                            if entry.terminal:
                                return EncodedJob(row.id, ended=True, json=self._signer.entry(entry).data)
                        if watch.stale:
                            watch.stale = False
                            row = await self._reread(row)
            row = row if row.ended else await self._reread(row)
        return EncodedJob(row.id, ended=row.ended, json=dumps(await self._jobs.to_json(row)))

    async def _reread(self, row: JobRow) -> JobRow:
        with contextlib.suppress(DatabaseUnavailable):
            return await self._jobs.find(row.tenant, row.id)
        return row
