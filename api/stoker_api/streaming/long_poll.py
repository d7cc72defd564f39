"""Does what a job route asks, then holds the answer for up to `wait` seconds, until the job ends."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from stoker_api.auth.signed_urls import UrlSigner
from stoker_api.http.memory import SMALL_BYTES, current_hold
from stoker_api.jobs.service import JobService
from stoker_api.jobs.submit import Sender, Submitter
from stoker_api.streaming.hub import Budget, Hub, Watch
from stoker_api.streaming.sockets import OpenSockets
from stoker_schemas.codec import dumps
from stoker_schemas.config import Limits
from stoker_schemas.inputs import JobInput
from stoker_schemas.requests import JobRequest
from stoker_store.jobs.rows import JobRow, new_id
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.redis.entries import status_seq

# Proxies usually give up on an answer after 60 s.
MAX_WAIT_SECONDS = 55


class EncodedJob(NamedTuple):
    id: str
    ended: bool
    json: str


class LongPoll:
    """Each method watches first and acts second, so that an ending cannot fall between the two."""

    def __init__(
        self,
        *,
        jobs: JobService,
        submitter: Submitter,
        hub: Hub,
        sockets: OpenSockets,
        signer: UrlSigner,
        limits: Limits,
    ) -> None:
        self._sockets = sockets
        self._jobs = jobs
        self._submitter = submitter
        self._hub = hub
        self._signer = signer
        self._limits = limits

    async def submit(self, sender: Sender, request: JobRequest, key: str | None, wait: float) -> EncodedJob:
        async def store_as(job_id: str) -> JobRow:
            row = await self._submitter.submit(sender, request, key, job_id)
            # The route keeps the request for as long as it waits.
            request.input = JobInput()
            return row

        return await self._create(sender.tenant, store_as, wait)

    async def retry(self, sender: Sender, job_id: str, key: str | None, wait: float) -> EncodedJob:
        async def store_as(new_job_id: str) -> JobRow:
            old = await self._jobs.find_ended(sender.tenant, job_id, to_be="retried")
            return await self._submitter.retry(sender, await self._jobs.load(old), key, new_job_id)

        return await self._create(sender.tenant, store_as, wait)

    async def get(self, tenant: str, job_id: str, wait: float) -> EncodedJob:
        with self._watching(tenant, job_id, wait) as watch:
            return await self._await_end(await self._jobs.find(tenant, job_id), watch, wait)

    async def cancel(self, tenant: str, job_id: str, wait: float) -> EncodedJob:
        # A cancel is never refused, so one that has no place to wait in is answered at once.
        wait = 0 if self._sockets.refusal(tenant) else wait
        with self._watching(tenant, job_id, wait) as watch:
            return await self._await_end(await self._jobs.cancel(tenant, job_id), watch, wait)

    async def _create(self, tenant: str, store_as: Callable[[str], Awaitable[JobRow]], wait: float) -> EncodedJob:
        job_id = new_id("job")
        with self._watching(tenant, job_id, wait) as watch:
            row = await store_as(job_id)
            if row.id == job_id:
                return await self._await_end(row, watch, wait, is_new=True)
        # An earlier job has the idempotency key.
        job_id = row.id
        del row
        return await self.get(tenant, job_id, wait)

    @contextlib.contextmanager
    def _watching(self, tenant: str, job_id: str, wait: float) -> Iterator[Watch | None]:
        if not wait:
            yield None
            return
        with self._sockets.place(tenant):
            watch = self._hub.watch(job_id, Budget(self._limits.max_buffer_bytes), statuses_only=True)
            try:
                yield watch
            finally:
                self._hub.forget(watch)

    async def _await_end(self, row: JobRow, watch: Watch | None, wait: float, is_new: bool = False) -> EncodedJob:
        if watch and not row.ended:
            is_whole = _shed(row)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(wait, MAX_WAIT_SECONDS)):
                    while not (row.ended or watch.closed):
                        # Only a change of epoch matters here, and a checkpoint does not.
                        watch.cursor = max(watch.cursor, status_seq(row.epoch, row.status) | 0xFFFFFFFF)
                        for entry in await watch.take():
                            if entry.terminal:
                                return EncodedJob(row.id, ended=True, json=self._signer.entry(entry).data)
                        if watch.stale:
                            watch.stale = False
                            with contextlib.suppress(DatabaseUnavailable):
                                row = await self._jobs.find(row.tenant, row.id)
                                is_whole = row.ended or _shed(row)
            try:
                row = row if row.ended else await self._jobs.find(row.tenant, row.id)
            except DatabaseUnavailable:
                # A submit must say that its job is stored, even if it cannot repeat the input.
                if not (is_whole or is_new):
                    raise
        row = await self._jobs.load(row)
        return EncodedJob(row.id, ended=row.ended, json=dumps(await self._jobs.to_json(row)))


def _shed(row: JobRow) -> bool:
    """Drop a row's values if they are too large to keep through a wait. True if it is still whole."""
    current_hold().release()
    if row.whole and len(dumps([row.input, row.result, row.checkpoint])) <= SMALL_BYTES:
        return True
    row.input, row.result, row.checkpoint = {}, None, None
    return False
