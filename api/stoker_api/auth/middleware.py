"""Identifies the caller of every request before any route sees it, so that a new route is closed by default."""

import re

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from stoker_api.auth.authenticator import authenticator_of
from stoker_api.http.errors import error_response
from stoker_schemas.errors import Failure

PUBLIC = re.compile(r"/(healthz|readyz|(tgi/[^/]+/)?health)")
_STATIC = re.compile(r"/(console(/.*)?|v1/client/[^/]+)?")


class AuthMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and not _needs_no_key(scope):
            connection = HTTPConnection(scope)
            try:
                scope["caller"] = await authenticator_of(connection).authenticate(connection)
            except Failure as failure:
                return await error_response(failure, scope["path"])(scope, receive, send)
        return await self._app(scope, receive, send)


def _needs_no_key(scope: Scope) -> bool:
    return bool(PUBLIC.fullmatch(scope["path"]) or (scope.get("method") == "GET" and _STATIC.fullmatch(scope["path"])))
