"""A job's events as server-sent events."""

import contextlib
from collections.abc import AsyncGenerator, Iterator
from typing import Annotated

from fastapi import Header, Query, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from stoker_api.auth.caller import Caller
from stoker_api.auth.dependencies import Reader
from stoker_api.http.bodies import NOT_BUFFERED
from stoker_api.http.errors import documented
from stoker_api.http.metering import PIECE_BYTES
from stoker_api.routes.dependencies import FollowDep, SocketsDep
from stoker_api.routes.router import Router
from stoker_api.streaming.follower import Follower, FollowerFactory
from stoker_api.streaming.sockets import OpenSockets
from stoker_schemas.errors import Failure
from stoker_schemas.requests import MAX_SEQ
from stoker_store.redis.entries import Entry

router = Router(tags=["events"])

After = Annotated[int, Query(ge=0, le=MAX_SEQ, description="Start after the event with this `seq`.")]

_EXAMPLE = 'id: 1\nevent: queued\ndata: {"job_id":"job_…","seq":1,"type":"queued","data":{"queue":null}}\n\n'


@router.get(
    "/v1/jobs/{job_id}/events",
    response_class=Response,
    responses={
        200: {"content": {"text/event-stream": {"example": _EXAMPLE}}, "description": "Events, up to the last."},
        204: {"description": "The client already has the terminal event."},
        **documented(404, 429),
    },
)
async def stream_events(
    caller: Reader,
    sockets: SocketsDep,
    follow: FollowDep,
    job_id: str,
    after: After = 0,
    last_event_id: Annotated[int, Header(ge=0, le=MAX_SEQ, description="As `after`; the later one counts.")] = 0,
) -> Response:
    """The job's events, replayed from the start or from a cursor, and then live.

    `WS /v1/jobs/{job_id}/ws` carries the same events, and `WS /v1/ws` those of many jobs.
    """
    return _EventStream(caller, job_id, max(after, last_event_id), sockets=sockets, follow=follow)


class _EventStream(Response):
    """Holds its subscription for exactly as long as it is being sent."""

    def __init__(
        self, caller: Caller, job_id: str, after: int, *, sockets: OpenSockets, follow: FollowerFactory
    ) -> None:
        super().__init__(status_code=204)
        self._caller = caller
        self._job_id = job_id
        self._after = after
        self._sockets = sockets
        self._follow = follow

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._sockets.admit(self._caller.key) as budget:
            async with self._follow(self._caller.tenant, self._job_id, self._after, budget) as follower:
                if follower.finished:
                    return await super().__call__(scope, receive, send)
                async with contextlib.aclosing(_frames(follower)) as frames:
                    return await StreamingResponse(frames, 200, NOT_BUFFERED, "text/event-stream")(scope, receive, send)


async def _frames(follower: Follower) -> AsyncGenerator[str, None]:
    # A job that is deleted in mid-stream ends it, and the client's reconnect gets the 404.
    with contextlib.suppress(Failure):
        async for batch in follower.batches(copies=False):
            if len(batch) == 1 and batch[0].large:
                for piece in _pieces(batch[0]):
                    yield piece
            else:
                yield "".join([f"{_head(entry)}{entry.json}\n\n" for entry in batch]) or ": alive\n\n"


def _head(entry: Entry) -> str:
    return f"id: {entry.seq}\nevent: {entry.type}\ndata: "


def _pieces(entry: Entry) -> Iterator[str]:
    """Its followers share one copy, so one that reads slowly holds only a piece."""
    yield _head(entry)
    for start in range(0, len(entry.json), PIECE_BYTES):
        yield entry.json[start : start + PIECE_BYTES]
    yield "\n\n"
