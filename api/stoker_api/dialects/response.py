"""One call, from its submit to its last byte. Its jobs last only as long as somebody is listening, or about to be."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from typing import Any, Protocol

from fastapi import Response
from starlette.types import Receive, Scope, Send

from stoker_api.auth.authenticator import Authenticator
from stoker_api.auth.caller import Caller
from stoker_api.dialects.call import Call, succeeded
from stoker_api.dialects.deltas import DeltaReader
from stoker_api.dialects.identity import CallIdentity
from stoker_api.dialects.lookups import Lookups
from stoker_api.dialects.retries import Retries
from stoker_api.dialects.writers import StreamWriter, WholeWriter, Writer
from stoker_api.jobs.service import JobService
from stoker_api.jobs.submit import Sender, Submitter
from stoker_api.streaming.follower import FollowerFactory
from stoker_api.streaming.hub import Budget
from stoker_api.streaming.sockets import OpenSockets
from stoker_schemas.codec import Json, dumps, loads, well_formed
from stoker_schemas.errors import Code, Failure
from stoker_schemas.jobs import Status
from stoker_store.jobs.rows import JobRow, new_id
from stoker_store.redis.entries import Entry

Cleanup = Callable[[], Awaitable[None]]

_IDS_IN_HEADER = 32
# A stream can still report an error after a keep-alive, so it need not put one off.
_STREAM_QUIET_SECONDS = 10
# The earlier try was cut off, so some timeout on the way is shorter than `keepalive_seconds` allows for.
_RETRY_QUIET_SECONDS = 0.5


class DialectResponse(Response):
    def __init__(
        self,
        caller: Caller,
        call: Call,
        discard_uploads: Cleanup | None = None,
        *,
        authenticator: Authenticator,
        submitter: Submitter,
        jobs: JobService,
        sockets: OpenSockets,
        follow: FollowerFactory,
        lookups: Lookups,
        retries: Retries,
        keepalive_seconds: float,
    ) -> None:
        super().__init__()
        self._caller = caller
        self._call = call
        self._discard_uploads = discard_uploads
        self._authenticator = authenticator
        self._submitter = submitter
        self._jobs = jobs
        self._sockets = sockets
        self._follow = follow
        self._lookups = lookups
        self._retries = retries
        self._quiet_seconds = keepalive_seconds or None
        if call.stream:
            self._quiet_seconds = min(keepalive_seconds or _STREAM_QUIET_SECONDS, _STREAM_QUIET_SECONDS)
        self._ids: list[str] = []
        """The jobs that this call must cancel unless they end."""
        self._rows: list[JobRow] = []
        self._ended: list[Json] = []
        self._submitted = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        identity: CallIdentity = scope["call_identity"]
        call = self._call
        writer: StreamWriter | WholeWriter = WholeWriter(scope, receive, send, call.text_type)
        if call.stream:
            writer = StreamWriter(scope, receive, send, call)
        try:
            with call.dialect_field_names(), self._sockets.admit(self._caller.key) as budget:
                # Before any watch for a disconnect, so that no job is stored without our knowing.
                await self._find_or_submit_jobs(identity, writer)
                work = (
                    self._stream(budget, writer) if isinstance(writer, StreamWriter) else self._answer(budget, writer)
                )
                if not await self._while_connected(work, writer, receive):
                    await self._park(identity, writer)
        except Failure as failure:
            # Before the client hears of it, since it may try again at once.
            if failure.code is Code.STOPPING or not writer.can_report_errors:
                await self._park(identity, writer)
            await writer.fail(failure)
        finally:
            self._jobs.cancel_in_background(self._ids[len(self._ended) :])
            if self._discard_uploads and not self._submitted:
                await self._discard_uploads()

    async def _find_or_submit_jobs(self, identity: CallIdentity, writer: Writer) -> None:
        try:
            if rows := await self._retries.take_over(self._caller, identity):
                self._take_over(rows)
            else:
                await self._submit()
        finally:
            if self._rows:
                writer.headers["X-Job-Id"] = ",".join(row.id for row in self._rows[:_IDS_IN_HEADER])

    def _take_over(self, rows: list[JobRow]) -> None:
        self._rows, self._ids = rows, [row.id for row in rows]
        for row in rows:
            if row.ended and row.status != Status.SUCCEEDED:
                succeeded(row.to_json())
        if self._quiet_seconds and not all(row.ended for row in rows):
            self._quiet_seconds = min(self._quiet_seconds, _RETRY_QUIET_SECONDS)

    async def _submit(self) -> None:
        sender = Sender.of(self._caller)
        for request in self._call.requests:
            # Noted first, since a submit that times out may have been stored.
            self._ids.append(new_id("job"))
            self._rows.append(await self._submitter.submit(sender, request, job_id=self._ids[-1]))
            self._submitted = True

    async def _park(self, identity: CallIdentity, writer: Writer) -> None:
        """A client that leaves once it has seen some of the answer means it, and a new call wants a new answer."""
        if not writer.has_content and await self._retries.park(self._caller, identity, self._ids):
            self._ids = []

    async def _while_connected(self, work: Coroutine[Any, Any, None], writer: Writer, receive: Receive) -> bool:
        """Do the work and keep the connection alive. False if the client went first."""
        working = asyncio.create_task(work)
        tasks = [working, asyncio.create_task(_disconnect(receive))]
        if self._quiet_seconds:
            tasks.append(asyncio.create_task(_keep_alive(writer, self._quiet_seconds)))
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        for task in done:
            task.result()
        return working in done

    async def _answer(self, budget: Budget, writer: WholeWriter) -> None:
        for row in self._rows:
            async for _ in self._events(row, budget):
                pass
        answer = await self._call.answer(self._ended, self._lookups)
        await writer.write(well_formed(answer) if isinstance(answer, str) else dumps(answer))

    async def _stream(self, budget: Budget, writer: StreamWriter) -> None:
        call = self._call
        for nth, row in enumerate(self._rows):
            reader = DeltaReader()
            async with contextlib.aclosing(self._events(row, budget)) as batches:
                async for batch in batches:
                    text = "".join(
                        call.encoded(call.frames(nth, row, delta, reader.result))
                        for entry in batch
                        for delta in reader.after(entry.type, loads(entry.data))
                    )
                    if text:
                        await writer.write(text.encode())
                    async for part in call.stored_parts(reader.result, self._lookups):
                        await writer.write(part)
        await writer.write((call.encoded(call.closing_frames(self._ended)) + call.last_frame).encode(), more=False)

    async def _events(self, row: JobRow, budget: Budget) -> AsyncGenerator[list[Entry], None]:
        """Raises unless the job succeeds."""
        async with self._follow(row.tenant, row.id, after=0, budget=budget) as follower:
            async for batch in follower.batches():
                yield batch[:-1] if follower.finished and batch[-1].status != Status.SUCCEEDED else batch
        if not follower.finished:
            self._authenticator.authorize(self._caller, scope=None)
            raise Failure(Code.STOPPING, "This API replica is stopping. Send the request again.")
        self._ended.append(job := loads(batch[-1].data))
        succeeded(job)


class ResponseFactory(Protocol):
    """`DialectResponse`, with the arguments that are the same for every call filled in."""

    def __call__(self, caller: Caller, call: Call, discard_uploads: Cleanup | None = None) -> DialectResponse: ...


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def _keep_alive(writer: Writer, seconds: float) -> None:
    while True:
        await asyncio.sleep(writer.quiet_since + seconds - time.monotonic())
        if time.monotonic() >= writer.quiet_since + seconds:
            await writer.keep_alive()
