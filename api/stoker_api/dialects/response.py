"""One call, from its submit to its last byte. Its jobs last only as long as somebody is listening."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from typing import Protocol

from fastapi import Response
from starlette.types import Receive, Scope, Send

from stoker_api.auth.authenticator import Authenticator
from stoker_api.auth.caller import Caller
from stoker_api.dialects.call import Call, succeeded
from stoker_api.dialects.deltas import DeltaReader
from stoker_api.dialects.lookups import Lookups
from stoker_api.http.bodies import json_response
from stoker_api.http.errors import error_body, error_response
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

_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
_IDS_IN_HEADER = 32
_QUIET_SECONDS = 5


class DialectResponse(Response):
    def __init__(
        self,
        caller: Caller,
        call: Call,
        if_refused: Cleanup | None = None,
        *,
        authenticator: Authenticator,
        submitter: Submitter,
        jobs: JobService,
        sockets: OpenSockets,
        follow: FollowerFactory,
        lookups: Lookups,
    ) -> None:
        super().__init__()
        self._caller = caller
        self._call = call
        self._if_refused = if_refused
        self._authenticator = authenticator
        self._submitter = submitter
        self._jobs = jobs
        self._sockets = sockets
        self._follow = follow
        self._lookups = lookups
        self._rows: list[JobRow] = []
        self._ended: list[Json] = []
        self._streaming = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sender = Sender.of(self._caller)
        ids = []
        try:
            with self._call.dialect_field_names(), self._sockets.admit(self._caller.key) as budget:
                # Before any watch for a disconnect, so that no job is stored without our knowing.
                for request in self._call.requests:
                    # Noted first, since a submit that times out may have been stored.
                    ids.append(new_id("job"))
                    self._rows.append(await self._submitter.submit(sender, request, job_id=ids[-1]))
                work = self._stream(budget, send) if self._call.stream else self._answer(budget, scope, receive, send)
                await _until_disconnect(asyncio.ensure_future(work), receive)
        except Failure as failure:
            if self._streaming:
                await self._write(send, f"data: {dumps(error_body(failure, scope['path']))}\n\n", more=False)
            else:
                await error_response(failure, scope["path"], self._job_ids)(scope, receive, send)
        finally:
            self._jobs.cancel_in_background(ids[len(self._ended) :])
            if self._if_refused and not self._rows:
                await self._if_refused()

    @property
    def _job_ids(self) -> dict[str, str]:
        return {"X-Job-Id": ",".join(row.id for row in self._rows[:_IDS_IN_HEADER])} if self._rows else {}

    async def _answer(self, budget: Budget, scope: Scope, receive: Receive, send: Send) -> None:
        for row in self._rows:
            async for _ in self._events(row, budget):
                pass
        answer = await self._call.answer(self._ended, self._lookups)
        if isinstance(answer, tuple):
            headers = self._job_ids | {"X-Content-Type-Options": "nosniff"}
            response = Response(well_formed(answer[0]), 200, headers, f"{answer[1]}; charset=utf-8")
        else:
            response = json_response(answer, headers=self._job_ids)
        await response(scope, receive, send)

    async def _stream(self, budget: Budget, send: Send) -> None:
        """Headers wait for the first frame, so that a job that fails at once gets its status."""
        call, clock = self._call, asyncio.get_running_loop().time
        wrote_at = clock()
        for nth, row in enumerate(self._rows):
            reader = DeltaReader()
            async with contextlib.aclosing(self._events(row, budget)) as batches:
                async for batch in batches:
                    text = "".join(
                        _encoded(call.frames(nth, row, delta, reader.result))
                        for entry in batch
                        for delta in reader.after(entry.type, loads(entry.data))
                    )
                    # A blank line is a keep-alive. A comment would do, but vLLM's benchmark client fails on one.
                    if text or clock() > wrote_at + _QUIET_SECONDS:
                        await self._write(send, text or "\n")
                        wrote_at = clock()
        await self._write(send, _encoded(call.closing_frames(self._ended)) + call.last_frame, more=False)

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

    async def _write(self, send: Send, text: str, more: bool = True) -> None:
        if not self._streaming:
            self._streaming = True
            named = _STREAM_HEADERS | self._job_ids
            headers = [(name.lower().encode(), value.encode()) for name, value in named.items()]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": text.encode(), "more_body": more})


class ResponseFactory(Protocol):
    """`DialectResponse`, with the arguments that are the same for every call filled in."""

    def __call__(self, caller: Caller, call: Call, if_refused: Cleanup | None = None) -> DialectResponse: ...


def _encoded(frames: Iterable[Json]) -> str:
    return "".join([f"data: {dumps(frame)}\n\n" for frame in frames])


async def _until_disconnect(work: asyncio.Future[None], receive: Receive) -> None:
    async def disconnect() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    gone = asyncio.ensure_future(disconnect())
    try:
        await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
        if work.done():
            work.result()
    finally:
        gone.cancel()
        work.cancel()
