"""Reads JSON bodies within the stated limits, and writes them."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from stoker_api.http.json_limits import count_values, parse
from stoker_api.http.memory import SMALL_BYTES, current_hold
from stoker_api.http.turns import offload
from stoker_schemas.codec import dumps
from stoker_schemas.config import Limits
from stoker_schemas.errors import Code, Failure

NOT_BUFFERED = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
"""The headers of an answer that proxies must pass on as it comes."""

# Or a client could keep its memory for ever, by sending a byte now and then.
_SLOWEST_BYTES_PER_SECOND = 500
# On its way to Postgres a body is held as a model, as JSON and as the stored row.
_COPIES = 3
_BYTES_PER_VALUE = 60


async def bounded(request: Request, most: int, too_large: Callable[[str], Failure]) -> AsyncIterator[bytes]:
    """The body's chunks. One that says it is too large is refused unread."""
    if (declared := _declared_size(request)) > most:
        raise too_large(str(declared))
    stall, clock = request.app.state.limits.max_stall_seconds, asyncio.get_running_loop().time
    chunks, size, patience = request.stream(), 0, stall
    while True:
        # Only the time spent waiting for the client counts against it.
        asked_at = clock()
        try:
            async with asyncio.timeout(patience):
                chunk = await anext(chunks, b"")
        except ClientDisconnect:
            raise Failure(Code.INVALID_INPUT, "The body was cut off.") from None
        except TimeoutError:
            message = f"The body stalled for {stall:g} s (limits.max_stall_seconds), after {size} bytes."
            raise Failure(Code.BODY_STALLED, message) from None
        if not chunk:
            return
        patience = min(stall, patience - (clock() - asked_at) + len(chunk) / _SLOWEST_BYTES_PER_SECOND)
        if (size := size + len(chunk)) > most:
            raise too_large("more")
        yield chunk


async def reserve_for(raw: bytes, limits: Limits, what: str = "The body") -> None:
    """Wait until there is room for what this JSON will become, or refuse it for having too many values."""
    values = await offload(count_values, raw, limits, what)
    await current_hold().reserve(_COPIES * len(raw) + _BYTES_PER_VALUE * values)


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """FastAPI's own encoder fails on lone surrogates."""
    return Response(dumps(value), status, headers, "application/json")


class JsonRoute(APIRoute):
    """Takes the body as JSON whatever its Content-Type, as `curl -d` users expect."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def read_first(request: Request) -> Response:
            return await handle(_Parsed(request, await self._body(request)))

        return read_first if self.body_field else handle

    async def _body(self, request: Request) -> Any:
        limits: Limits = request.app.state.limits
        raw = await _read(request, limits)
        await reserve_for(raw, limits)
        if current_hold().size <= SMALL_BYTES:
            return parse(raw, limits)
        # FastAPI would validate it on the event loop. Given a model, it has nothing left to do.
        return await offload(self._validated, await offload(parse, raw, limits))

    def _validated(self, value: Any) -> Any:
        assert self.body_field
        model, errors = self.body_field.validate(value, loc=("body",))
        if errors:
            raise RequestValidationError(errors[:1])
        return model


async def _read(request: Request, limits: Limits) -> bytes:
    most, hold = limits.max_body_bytes, current_hold()

    def too_large(got: str) -> Failure:
        return Failure(Code.BODY_TOO_LARGE, f"The body may have {most} bytes (limits.max_body_bytes), and has {got}.")

    # All at once, since bodies that each had a part of what they need could wait for each other for ever.
    if (reserved := _declared_size(request) or min(most, SMALL_BYTES // 4)) <= most:
        await hold.reserve_upload(reserved)
    chunks, size = [], 0
    async for chunk in bounded(request, most, too_large):
        chunks.append(chunk)
        if (size := size + len(chunk)) > reserved:
            await hold.reserve_upload(most - reserved)
            reserved = most
    hold.remove(reserved - size)
    return b"".join(chunks)


def _declared_size(request: Request) -> int:
    return int(request.headers.get("content-length", 0))


class _Parsed(Request):
    def __init__(self, request: Request, value: Any) -> None:
        headers = [(b"content-type", b"application/json"), *request.scope["headers"]]
        super().__init__({**request.scope, "headers": headers}, request.receive)
        self._value = value

    async def body(self) -> bytes:
        """FastAPI only asks whether there is one."""
        return b"{}"

    async def json(self) -> Any:
        return self._value
