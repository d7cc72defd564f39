"""Submit, read, follow, cancel, retry and delete workflows."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator
from typing import Annotated

from fastapi import Body, Query, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from stoker_api.auth.caller import Caller
from stoker_api.auth.dependencies import KeyHolder
from stoker_api.http.bodies import NOT_BUFFERED, JsonRoute, json_response
from stoker_api.http.errors import documented
from stoker_api.http.memory import current_hold
from stoker_api.jobs.submit import Sender
from stoker_api.routes.dependencies import SocketsDep, WorkflowsDep
from stoker_api.routes.jobs import IdempotencyKey, Prefer, seconds_to_wait
from stoker_api.routes.router import Router
from stoker_api.state import PING_SECONDS
from stoker_api.streaming.sockets import OpenSockets
from stoker_api.workflows.service import WorkflowService
from stoker_schemas.base import Label
from stoker_schemas.codec import Json, dumps
from stoker_schemas.errors import Failure
from stoker_schemas.jobs import Deleted
from stoker_schemas.workflows import Workflow, WorkflowPage, WorkflowRequest, event_of
from stoker_store.workflows import WorkflowRow

router = Router(prefix="/v1/workflows", tags=["workflows"], route_class=JsonRoute)

_EXAMPLE = {
    "steps": {
        "story": {"kind": "generation", "input": {"prompt": "The lighthouse keeper", "max_new_tokens": 16}},
        "index": {"kind": "embed", "input": {"texts": {"$from": "story", "path": "/outputs/0/text"}}},
    }
}
_EVENT = 'event: progress\ndata: {"workflow_id":"workflow_…","type":"progress","data":{…}}\n\n'


@router.post("", status_code=202, response_model=Workflow, responses=documented(404, 413))
async def submit_workflow(
    caller: KeyHolder,
    workflows: WorkflowsDep,
    request: Annotated[WorkflowRequest, Body(examples=[_EXAMPLE])],
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Store a whole workflow, or none of it. Once this has answered, it runs to an end with no client."""
    return await _accepted(workflows, await workflows.submit(Sender.of(caller), request, idempotency_key))


@router.get("", response_model=WorkflowPage, responses=documented())
async def list_workflows(
    caller: KeyHolder,
    workflows: WorkflowsDep,
    after: Annotated[Label | None, Query(description="The id of the last workflow of the page before.")] = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
) -> Response:
    """Newest first, without the ids of their jobs."""
    return json_response(await workflows.page(caller.tenant, after, limit))


@router.get("/{workflow_id}", response_model=Workflow, responses=documented(404, 429))
async def get_workflow(
    caller: KeyHolder, workflows: WorkflowsDep, sockets: SocketsDep, workflow_id: str, prefer: Prefer = None
) -> Response:
    """Its steps with their jobs, and its usage so far."""
    workflow = await workflows.find(caller.tenant, workflow_id)
    if (wait := seconds_to_wait(prefer)) and not workflow.ending:
        with sockets.admit(caller.key) as budget, contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait), contextlib.aclosing(workflows.states(workflow, budget)) as states:
                async for _ in states:
                    pass
        workflow = await workflows.find(caller.tenant, workflow_id)
    return json_response(await workflows.to_json(workflow))


@router.get(
    "/{workflow_id}/events",
    response_class=Response,
    responses={
        200: {"content": {"text/event-stream": {"example": _EVENT}}, "description": "Events, up to the last."},
        **documented(404, 429),
    },
)
async def stream_workflow(
    caller: KeyHolder, workflows: WorkflowsDep, sockets: SocketsDep, workflow_id: str
) -> Response:
    """The workflow as it is now, and again whenever a job or a step changes its status."""
    return _EventStream(caller, await workflows.find(caller.tenant, workflow_id), workflows, sockets)


@router.post("/{workflow_id}/cancel", response_model=Workflow, responses=documented(404))
async def cancel_workflow(caller: KeyHolder, workflows: WorkflowsDep, workflow_id: str) -> Response:
    """Stop its jobs, and start no more. What has succeeded is kept. Idempotent."""
    return json_response(await workflows.to_json(await workflows.cancel(caller.tenant, workflow_id)))


@router.post("/{workflow_id}/retry", status_code=202, response_model=Workflow, responses=documented(404, 409))
async def retry_workflow(
    caller: KeyHolder, workflows: WorkflowsDep, workflow_id: str, idempotency_key: IdempotencyKey = None
) -> Response:
    """A new workflow that has this one's jobs that succeeded, and runs the rest."""
    return await _accepted(workflows, await workflows.retry(Sender.of(caller), workflow_id, idempotency_key))


@router.delete("/{workflow_id}", responses=documented(404, 409))
async def delete_workflow(caller: KeyHolder, workflows: WorkflowsDep, workflow_id: str) -> Deleted:
    """Erase one that has ended. Its jobs follow within a minute, unless a retry of it has them too."""
    await workflows.delete(caller.tenant, workflow_id)
    return Deleted(id=workflow_id, deleted=True)


async def _accepted(workflows: WorkflowService, workflow: WorkflowRow) -> Response:
    current_hold().release()
    return json_response(await workflows.to_json(workflow), 202, {"Location": f"/v1/workflows/{workflow.id}"})


class _EventStream(Response):
    """Holds its place for exactly as long as it is being sent."""

    def __init__(self, caller: Caller, workflow: WorkflowRow, workflows: WorkflowService, sockets: OpenSockets) -> None:
        super().__init__()
        self._caller = caller
        self._workflow = workflow
        self._workflows = workflows
        self._sockets = sockets

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._sockets.admit(self._caller.key) as budget:
            async with contextlib.aclosing(self._workflows.states(self._workflow, budget)) as states:
                await StreamingResponse(_frames(states), 200, NOT_BUFFERED, "text/event-stream")(scope, receive, send)


async def _frames(states: AsyncGenerator[Json | None, None]) -> AsyncGenerator[str, None]:
    sent_at = time.monotonic()
    # One that is deleted in mid-stream ends it, and the client's reconnect gets the 404.
    with contextlib.suppress(Failure):
        async for state in states:
            if state or time.monotonic() > sent_at + PING_SECONDS:
                event, sent_at = state and event_of(state), time.monotonic()
                yield f"event: {event['type']}\ndata: {dumps(event)}\n\n" if event else ": alive\n\n"
