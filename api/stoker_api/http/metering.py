"""Gives every request a hold on the memory budget, and counts its answer until the client has read it."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stoker_api.http.memory import MemoryBudget
from stoker_api.http.turns import space_out

PIECE_BYTES = 2**16
"""An answer is sent in pieces of this size, and a tenant's full pieces are spaced out."""

_PIECE_SECONDS = 0.001
_MAX_GAP_SECONDS = 0.02


class MeteringMiddleware:
    """Goes inside the middleware that finds the caller."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (caller := scope.get("caller")):
            return await self._app(scope, receive, send)
        memory: MemoryBudget = scope["app"].state.memory

        async def send_counted(message: Message) -> None:
            body = message.get("body", b"")
            if len(body) < PIECE_BYTES:
                return await send(message)
            more = message.get("more_body", False)
            if not more:
                # Only the answer is left, and a slow reader must not keep its tenant's next request waiting.
                hold.release()
            hold.add(len(body))
            try:
                # The server would keep a whole body uncounted. Between pieces, it waits for the client.
                for start in range(0, len(body), PIECE_BYTES):
                    end = start + PIECE_BYTES
                    await space_out(hold, "pieces", _PIECE_SECONDS)
                    await send({**message, "body": body[start:end], "more_body": more or end < len(body)})
            finally:
                hold.remove(len(body))

        with memory.serving(caller.tenant) as hold:
            if rate := scope["app"].state.tenant_config(caller.tenant).requests_per_second:
                # A second's worth of requests may come at once, and others would wait behind all of them.
                await space_out(hold, "requests", min(_MAX_GAP_SECONDS, 0.95 / rate))
            return await self._app(scope, receive, send_counted)
