"""Gives every request a hold on the memory budget, and counts its answer until the client has read it."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stoker_api.http.memory import MemoryBudget

_PIECE_BYTES = 2**17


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
            if len(body) <= _PIECE_BYTES:
                return await send(message)
            more = message.get("more_body", False)
            if not more:
                # Only the answer is left, and a slow reader must not keep its tenant's next request waiting.
                hold.release()
            hold.add(len(body))
            try:
                # The server would keep a whole body uncounted. Between pieces, it waits for the client.
                for start in range(0, len(body), _PIECE_BYTES):
                    end = start + _PIECE_BYTES
                    await send({**message, "body": body[start:end], "more_body": more or end < len(body)})
            finally:
                hold.remove(len(body))

        with memory.serving(caller.tenant) as hold:
            return await self._app(scope, receive, send_counted)
