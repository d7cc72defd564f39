"""Identifies the caller of every request before any route sees it, so that a new route is closed by default."""

import re

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from stoker_api.auth.dependencies import Caller
from stoker_api.auth.keys import OPEN_DOOR, TOKEN_PREFIX
from stoker_api.auth.local_only import check_local
from stoker_api.http.errors import error_response
from stoker_api.state import Service
from stoker_schemas.errors import Code, Failure

PUBLIC = re.compile(r"/(healthz|readyz|(tgi/[^/]+/)?health)")
_CONSOLE = re.compile(r"/(console(/.*)?)?")
_CANCEL = re.compile(r"/v1/jobs(/[^/]+)?/cancel")
_FILE_CONTENT = re.compile(r"/v1/files/\w+/content")


class Gate:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and not _needs_no_key(scope):
            try:
                scope["caller"] = await _identify(HTTPConnection(scope), scope["app"].state.service)
            except Failure as failure:
                return await error_response(failure, scope["path"])(scope, receive, send)
        return await self._app(scope, receive, send)


def _needs_no_key(scope: Scope) -> bool:
    return bool(PUBLIC.fullmatch(scope["path"]) or (scope.get("method") == "GET" and _CONSOLE.fullmatch(scope["path"])))


async def _identify(request: HTTPConnection, service: Service) -> Caller | None:
    keyring, headers, path = service.keyring, request.headers, request.scope["path"]
    await keyring.load()
    await service.desk.signer.load()
    query = request.query_params if request.scope["query_string"] else {}
    if "signature" in query and request.scope.get("method") == "GET" and _FILE_CONTENT.fullmatch(path):
        # The route checks the signature, and asks for no caller.
        return None
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    bearer = bearer.strip() if scheme.lower() == "bearer" else ""
    if "token" in query and not query["token"].startswith(TOKEN_PREFIX):
        raise Failure(
            Code.UNAUTHORIZED, "token: Takes a token from POST /v1/tokens. A key never goes in a URL.", "token"
        )
    grant = None
    if (given := bearer or query.get("token", "")).startswith(TOKEN_PREFIX):
        key, grant = await keyring.redeem(given)
    elif given and (found := await keyring.find(given)):
        key = found
    elif keyring.open:
        # OpenAI's clients insist on sending some key, so one that is unknown counts as none.
        check_local(headers.get("host", ""), headers.get("origin"), service.settings.cors_origins)
        key = OPEN_DOOR
    else:
        problem = "The API key is unknown or revoked." if given else "Send an API key as `Authorization: Bearer KEY`."
        raise Failure(Code.UNAUTHORIZED, problem)
    if not (request.scope.get("method") == "POST" and _CANCEL.fullmatch(path)):
        await service.throttle.admit(key.tenant)
    return Caller(service, key, grant, headers.get("traceparent"))
