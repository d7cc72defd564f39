"""The events of a response that outlives its callers: from any point, on any replica."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, Iterator

from fastapi import Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from stoker_api.auth.caller import Caller
from stoker_api.dialects.call import named_events
from stoker_api.dialects.deltas import DeltaReader
from stoker_api.dialects.responses.events import ResponseEvents, error_event
from stoker_api.dialects.responses.record import Record
from stoker_api.http.bodies import NOT_BUFFERED
from stoker_api.streaming.follower import FollowerFactory
from stoker_api.streaming.hub import Budget
from stoker_api.streaming.sockets import OpenSockets
from stoker_schemas.codec import Json, loads
from stoker_schemas.errors import Code, Failure, refused
from stoker_schemas.jobs import ENDED
from stoker_store.jobs.rows import TAKEN_BACK

_EVENTS_AT_ONCE = 256
_LAST_BEFORE_OUTPUT = 1


def check_can_resume(warnings: list[Json], starting_after: int) -> None:
    if starting_after > _LAST_BEFORE_OUTPUT and any(warning["code"] == TAKEN_BACK["code"] for warning in warnings):
        reason = "The job changed workers, and may have taken back text that was sent. Read it from the start."
        raise refused("starting_after", reason, Code.TAKEN_BACK)


class ResponseStream(Response):
    """Makes the events of what `job` holds, and then follows it from the job's own event `seq`."""

    def __init__(
        self,
        caller: Caller,
        job: Json,
        record: Record,
        *,
        seq: int,
        starting_after: int,
        sockets: OpenSockets,
        follow: FollowerFactory,
    ) -> None:
        super().__init__()
        self._caller = caller
        self._job = job
        self._events = ResponseEvents(job, record)
        self._seq = seq
        self._starting_after = starting_after
        self._sockets = sockets
        self._follow = follow

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = NOT_BUFFERED | {"X-Job-Id": self._job["id"]}
        with self._sockets.admit(self._caller.key) as budget:
            async with contextlib.aclosing(self._chunks(budget)) as chunks:
                await StreamingResponse(chunks, 200, headers, "text/event-stream")(scope, receive, send)

    async def _chunks(self, budget: Budget) -> AsyncGenerator[str, None]:
        try:
            async with contextlib.aclosing(self._runs(budget)) as runs:
                async for run in runs:
                    if run is None:
                        yield "\n"
                    while run and (events := list(itertools.islice(run, _EVENTS_AT_ONCE))):
                        if text := named_events(self._unseen(events)):
                            yield text
                        # A long output is many events, and this process has other streams.
                        await asyncio.sleep(0)
        except Failure as failure:
            yield named_events([error_event(failure, max(self._events.last_number, self._starting_after))])

    async def _runs(self, budget: Budget) -> AsyncGenerator[Iterator[Json] | None, None]:
        """None means that all is quiet."""
        if self._job["status"] in ENDED:
            yield self._events.to_the_end(self._job)
            return
        reader = DeltaReader()
        reader.result = self._job["result"] or {}
        yield self._events.so_far(reader.result)
        async with self._follow(self._caller.tenant, self._job["id"], self._seq, budget) as follower:
            async for batch in follower.batches():
                for entry in batch:
                    data = loads(entry.data)
                    # One that fails may have kept no text.
                    if entry.type != "failed":
                        # The reader notices text that is taken back, but the client may have seen more than it has.
                        if self._events.last_number < self._starting_after:
                            check_can_resume(data.get("warnings", []), self._starting_after)
                        reader.after(entry.type, data)
                    if entry.terminal:
                        yield self._events.to_the_end(data)
                        return
                yield self._events.so_far(reader.result) if batch else None
        raise Failure(Code.STOPPING, "This API replica is stopping. Go on with starting_after.")

    def _unseen(self, events: list[Json]) -> Iterator[Json]:
        for event in events:
            if event["sequence_number"] > self._starting_after:
                yield event
            elif event["type"] == "response.failed":
                # The output that the client has seen may have been lost with the job.
                yield event | {"sequence_number": self._starting_after + 1}
