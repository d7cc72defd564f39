"""The asyncio client."""

import asyncio
import math
import os
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any, Self, Unpack

import httpx

from stoker import calls
from stoker.calls import (
    LONG_POLL_SECONDS,
    BatchRef,
    Call,
    FileRef,
    Filters,
    Input,
    JobRef,
    Order,
    SubmitOptions,
    T,
)
from stoker.errors import WaitTimeout
from stoker.retrying import RETRYABLE, Replicas, Tries, check
from stoker.sse import EventReader
from stoker.uploads import OnProgress, Source, Upload, paths_in, replacing, with_file_ids
from stoker_schemas.access import BrowserToken, DayOfUsage, Scope
from stoker_schemas.batches import Batch
from stoker_schemas.events import Event
from stoker_schemas.files import File
from stoker_schemas.fleet import Model, Pool, Worker
from stoker_schemas.jobs import Group, Job
from stoker_schemas.tokenize import Tokenized
from stoker_schemas.transcripts import TranscriptFormat


class AsyncStoker:
    """`Stoker`, with every method awaitable."""

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        api_key: str | None = None,
        *,
        retry_seconds: float = 60,
        timeout: float = 15,
    ) -> None:
        self._replicas, self._timeout = Replicas(url, api_key, retry_seconds), timeout
        self._http = httpx.AsyncClient(headers=self._replicas.headers, limits=httpx.Limits(max_connections=None))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    async def submit(self, kind: str, input: Input, **options: Unpack[SubmitOptions]) -> Job:
        return await self._send(calls.submit(kind, await self._uploaded(input), **options))

    async def run(self, kind: str, input: Input, **options: Unpack[SubmitOptions]) -> Job:
        return await self.wait(
            await self._send(calls.submit(kind, await self._uploaded(input), LONG_POLL_SECONDS, **options))
        )

    async def get(self, job: JobRef) -> Job:
        return await self._send(calls.get(job))

    async def wait(self, job: JobRef, timeout: float | None = None) -> Job:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not (isinstance(job, Job) and job.ended):
            left = max(0, deadline - time.monotonic())
            job = await self._send(
                calls.get(job, min(LONG_POLL_SECONDS, left)), min(left, self._replicas.retry_seconds)
            )
            if not job.ended and time.monotonic() >= deadline:
                raise WaitTimeout(job)
        return job

    async def stream(self, job: JobRef, after: int = 0, retry_seconds: float | None = None) -> AsyncIterator[Event]:
        reader, tries = EventReader(job, after), Tries(self._replicas, retry_seconds)
        while True:
            try:
                async with self._http.stream(**reader.request(tries.url)) as response:
                    if response.status_code != httpx.codes.OK:
                        await response.aread()
                        check(response)
                        return
                    async for chunk in response.aiter_bytes():
                        tries.succeeded()
                        for event in reader.feed(chunk):
                            yield event
                raise httpx.ReadError("the stream ended early")
            except RETRYABLE as error:
                if reader.finished:
                    return
                await asyncio.sleep(tries.pause_after(error))

    async def cancel(self, job: JobRef, wait: float = 10) -> Job:
        return await self._send(calls.cancel(job, wait))

    async def cancel_many(self, *, all: bool = False, **filters: Unpack[Filters]) -> int:
        return await self._send(calls.cancel_many(all, filters))

    async def retry(self, job: JobRef, idempotency_key: str | None = None) -> Job:
        return await self._send(calls.retry(job, idempotency_key))

    async def delete(self, job: JobRef) -> None:
        return await self._send(calls.delete(job))

    async def jobs(
        self, order: Order = "newest", after: str | None = None, **filters: Unpack[Filters]
    ) -> AsyncIterator[Job]:
        while True:
            page = await self._send(calls.page(order, after, filters))
            for job in page.data:
                yield job
            if not page.has_more:
                return
            after = page.next

    async def group(self, name: str) -> Group:
        return await self._send(calls.group(name))

    async def upload(
        self,
        source: Source,
        filename: str | None = None,
        on_progress: OnProgress | None = None,
        purpose: str = "user_data",
    ) -> File:
        with Upload(source, filename, on_progress) as content:
            return await self._send(calls.upload(content, purpose))

    async def download(self, file: FileRef) -> bytes:
        return await self._send(calls.download(file))

    async def save(self, file: FileRef, to: str | os.PathLike[str]) -> None:
        tries = Tries(self._replicas)
        while True:
            try:
                async with self._http.stream(**calls.download(file).request(tries.url, self._timeout)) as response:
                    if not response.is_success:
                        await response.aread()
                        check(response)
                    with replacing(to) as target:
                        async for chunk in response.aiter_bytes():
                            target.write(chunk)
                return
            except RETRYABLE as error:
                await asyncio.sleep(tries.pause_after(error))

    async def delete_file(self, file: FileRef) -> None:
        return await self._send(calls.delete_file(file))

    async def create_batch(
        self, file: FileRef, metadata: dict[str, str] | None = None, idempotency_key: str | None = None
    ) -> Batch:
        return await self._send(calls.create_batch(file, metadata, idempotency_key))

    async def batch(self, batch: BatchRef) -> Batch:
        return await self._send(calls.batch(batch))

    async def cancel_batch(self, batch: BatchRef) -> Batch:
        return await self._send(calls.cancel_batch(batch))

    async def batches(self) -> AsyncIterator[Batch]:
        after = None
        while True:
            page = await self._send(calls.batch_page(after))
            for batch in page.data:
                yield batch
            if not page.has_more:
                return
            after = page.data[-1].id

    async def transcript(self, job: JobRef, format: TranscriptFormat = "txt") -> str:
        return await self._send(calls.transcript(job, format))

    async def tokenize(self, **body: Any) -> Tokenized:
        return await self._send(calls.tokenize(body))

    async def models(self) -> list[Model]:
        return await self._send(calls.models())

    async def pools(self) -> list[Pool]:
        return await self._send(calls.pools())

    async def workers(self) -> list[Worker]:
        return await self._send(calls.workers())

    async def drain(self, worker_id: str) -> Worker:
        return await self._send(calls.drain(worker_id))

    async def token(
        self, *jobs: JobRef, scopes: Sequence[Scope] = ("read",), ttl_seconds: int = 600, all_jobs: bool = False
    ) -> BrowserToken:
        return await self._send(calls.token(jobs, scopes, ttl_seconds, all_jobs))

    async def usage(self, days: int = 30, all_tenants: bool = False) -> list[DayOfUsage]:
        return await self._send(calls.usage(days, all_tenants))

    async def _uploaded(self, input: Input) -> Input:
        options = calls.options_of(input)
        file_ids = {path: (await self.upload(path)).id for path in paths_in(options)}
        return with_file_ids(options, file_ids) if file_ids else options

    async def _send(self, call: Call[T], retry_seconds: float | None = None) -> T:
        tries = Tries(self._replicas, retry_seconds)
        while True:
            try:
                check(response := await self._http.request(**call.request(tries.url, self._timeout)))
                return call.answer(response.content)
            except RETRYABLE as error:
                if tries.repeated and call.already_done(error):
                    return call.read(None)
                await asyncio.sleep(tries.pause_after(error))
