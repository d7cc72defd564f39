"""Serves the app under the path of `public_url`, whether or not the proxy strips it."""

from collections.abc import Iterable
from urllib.parse import quote, unquote, urljoin, urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class PrefixMiddleware:
    """Routes see paths without the prefix, and each `Location` that they give gets it."""

    def __init__(self, app: ASGIApp, prefix: str, route_paths: Iterable[str]) -> None:
        self._app = app
        self._prefix = prefix
        # A prefix such as `/v1` cannot be told from the start of a route, so only the proxy can strip it.
        is_ambiguous = any(f"{path}/".startswith(f"{prefix}/") for path in route_paths)
        self._stripped = None if is_ambiguous else unquote(prefix)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if self._stripped and f"{scope['path']}/".startswith(f"{self._stripped}/"):
            scope["path"] = scope["path"].removeprefix(self._stripped) or "/"

        async def send_with_prefix(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if location := headers.get("location"):
                    headers["location"] = self._public(location, scope)
            await send(message)

        return await self._app(scope, receive, send_with_prefix)

    def _public(self, location: str, scope: Scope) -> str:
        parts = urlsplit(location)
        if parts.netloc:
            if parts.netloc != Headers(scope=scope).get("host"):
                return location
            # Starlette's redirect for a trailing slash names the host and scheme that the proxy used.
            location = parts._replace(scheme="", netloc="").geturl()
        return self._prefix + urljoin(quote(scope["path"]), location) if self._prefix else location
