"""OpenAI's Responses API."""

from typing import Annotated

from fastapi import Header, Query, Response

from stoker_api.auth.dependencies import KeyHolder
from stoker_api.dialects.identity import DialectRoute
from stoker_api.http.bodies import json_response
from stoker_api.http.errors import documented_for_openai
from stoker_api.routes.dependencies import RespondDep, ResponsesDep
from stoker_api.routes.router import Router
from stoker_schemas.base import Label
from stoker_schemas.requests import MAX_SEQ
from stoker_schemas.responses import ResponseRequest

_ANSWER = {
    "description": "OpenAI's answer. `X-Job-Id` names the job.",
    "content": {"application/json": {}, "text/event-stream": {}},
}

router = Router(
    prefix="/v1/responses",
    tags=["OpenAI"],
    route_class=DialectRoute,
    default_response_class=Response,
    responses={200: _ANSWER, **documented_for_openai()},
)


@router.post("")
async def create_response(
    caller: KeyHolder,
    respond: RespondDep,
    responses: ResponsesDep,
    request: ResponseRequest,
    idempotency_key: Annotated[Label | None, Header(description="With `background`, a repeat is the same job.")] = None,
) -> Response:
    """A `generation` job from input items. With `background`, it outlives the call."""
    call = await responses.call_for(caller.tenant, request)
    return await responses.start(caller, call, idempotency_key) if request.background else respond(caller, call)


@router.get("/{response_id}")
async def get_response(
    caller: KeyHolder,
    responses: ResponsesDep,
    response_id: str,
    stream: Annotated[bool, Query(description="Send its events, up to the last.")] = False,
    starting_after: Annotated[int, Query(ge=-1, le=MAX_SEQ, description="The last `sequence_number` seen.")] = -1,
) -> Response:
    """A response as it is now, or its events."""
    if stream:
        return await responses.stream(caller, response_id, starting_after)
    return await responses.read(caller.tenant, response_id)


@router.post("/{response_id}/cancel")
async def cancel_response(caller: KeyHolder, responses: ResponsesDep, response_id: str) -> Response:
    """Cancel a response's job. It keeps what it has written."""
    return await responses.cancel(caller, response_id)


@router.delete("/{response_id}")
async def delete_response(caller: KeyHolder, responses: ResponsesDep, response_id: str) -> Response:
    """Delete the job of a response that has ended."""
    await responses.delete(caller.tenant, response_id)
    return json_response({"id": response_id, "object": "response", "deleted": True})
