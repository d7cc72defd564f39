"""A job's events as server-sent events."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from stoker_api.auth.dependencies import Caller, Reading
from stoker_api.http.errors import documented
from stoker_api.streaming.follower import Follower
from stoker_schemas.errors import Failure
from stoker_schemas.requests import MAX_SEQ

router = APIRouter(tags=["events"])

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
    caller: Reading,
    job_id: str,
    after: After = 0,
    last_event_id: Annotated[int, Header(ge=0, le=MAX_SEQ, description="As `after`; the later one counts.")] = 0,
) -> Response:
    """The job's events, replayed from the start or from a cursor, and then live.

    `WS /v1/jobs/{job_id}/ws` carries the same events, and `WS /v1/ws` those of many jobs.
    """
    return _EventStream(caller, job_id, max(after, last_event_id))


class _EventStream(Response):
    """Holds its subscription for exactly as long as it is being sent."""

    def __init__(self, caller: Caller, job_id: str, after: int) -> None:
        super().__init__(status_code=204)
        self._caller, self._job_id, self._after = caller, job_id, after

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = self._caller
        with caller.service.socket(caller.key) as budget:
            async with Follower(caller.desk, caller.tenant, self._job_id, self._after, budget) as follower:
                if follower.finished:
                    return await super().__call__(scope, receive, send)
                headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
                async with contextlib.aclosing(_frames(follower)) as frames:
                    return await StreamingResponse(frames, 200, headers, "text/event-stream")(scope, receive, send)


async def _frames(follower: Follower) -> AsyncGenerator[str, None]:
    # A job that is deleted in mid-stream ends it, and the client's reconnect gets the 404.
    with contextlib.suppress(Failure):
        async for batch in follower.batches():
            yield ("".join([f"id: {e.seq}\nevent: {e.type}\ndata: {e.json}\n\n" for e in batch]) or ": alive\n\n")
