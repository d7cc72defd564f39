"""Anthropic's routes."""

from fastapi import Response

from stoker_api.auth.dependencies import KeyHolder
from stoker_api.dialects.anthropic.messages import Messages
from stoker_api.dialects.anthropic.prompt import tokenize_request
from stoker_api.dialects.identity import DialectRoute
from stoker_api.http.bodies import json_response
from stoker_api.http.errors import documented_for_anthropic
from stoker_api.http.turns import offload
from stoker_api.models.tokenize import token_count
from stoker_api.routes.dependencies import CatalogsDep, RespondDep
from stoker_api.routes.router import Router
from stoker_schemas.anthropic import CountTokensRequest, InputTokens, MessagesRequest

_ANSWER = {
    "description": "Anthropic's answer. `X-Job-Id` names the job.",
    "content": {"application/json": {}, "text/event-stream": {}},
}

router = Router(prefix="/v1/messages", tags=["Anthropic"], route_class=DialectRoute)


@router.post("", response_class=Response, responses={200: _ANSWER, **documented_for_anthropic()})
async def create_message(caller: KeyHolder, respond: RespondDep, request: MessagesRequest) -> Response:
    """A `generation` job from messages."""
    return respond(caller, await offload(Messages, request))


@router.post("/count_tokens", response_model=InputTokens, responses=documented_for_anthropic())
async def count_message_tokens(caller: KeyHolder, catalogs: CatalogsDep, request: CountTokensRequest) -> Response:
    """The tokens that this message's prompt would have. Needs no worker, once one has loaded the model."""
    count = await token_count(catalogs.of(caller.tenant), await offload(tokenize_request, request))
    return json_response({"input_tokens": count})
