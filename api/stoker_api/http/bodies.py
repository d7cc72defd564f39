"""Reads JSON bodies within the stated limits, and writes them."""

import json
import math
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, NoReturn

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from stoker_schemas.base import quoted
from stoker_schemas.codec import dumps
from stoker_schemas.config import Limits
from stoker_schemas.errors import Code, Failure


async def bounded(request: Request, most: int, too_large: Callable[[str], Failure]) -> AsyncIterator[bytes]:
    """The body's chunks. One that says it is too large is refused unread."""
    if (declared := int(request.headers.get("content-length", 0))) > most:
        raise too_large(str(declared))
    size = 0
    try:
        async for chunk in request.stream():
            if (size := size + len(chunk)) > most:
                raise too_large("more")
            yield chunk
    except ClientDisconnect:
        raise Failure(Code.INVALID_INPUT, "The body was cut off.") from None


def parse(raw: bytes | str, limits: Limits, what: str = "The body") -> Any:
    too_deep = f"JSON may nest {limits.max_json_depth} levels (limits.max_json_depth), and this goes deeper."
    try:
        value = json.loads(raw, parse_constant=_not_finite, parse_float=_finite)
    except RecursionError:
        raise Failure(Code.TOO_DEEP, too_deep) from None
    except ValueError as error:
        # A line's own number is given beside this.
        where = str(error).replace("line 1 column", "column")
        raise Failure(Code.INVALID_JSON, f"{what} is not JSON: {where}.") from None
    level = [value]
    for _ in range(limits.max_json_depth + 1):
        nested = [item.values() if type(item) is dict else item for item in level if type(item) in (dict, list)]
        if not nested:
            return value
        level = [item for items in nested for item in items]
    raise Failure(Code.TOO_DEEP, too_deep)


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """FastAPI's own encoder fails on lone surrogates."""
    return Response(dumps(value), status, headers, "application/json")


class JsonRoute(APIRoute):
    """Takes the body as JSON whatever its Content-Type, as `curl -d` users expect."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def read_first(request: Request) -> Response:
            limits: Limits = request.app.state.limits
            most = limits.max_body_bytes

            def too_large(got: str) -> Failure:
                message = f"The body may have {most} bytes (limits.max_body_bytes), and has {got}."
                return Failure(Code.BODY_TOO_LARGE, message)

            raw = b"".join([chunk async for chunk in bounded(request, most, too_large)])
            return await handle(_Parsed(request, raw, parse(raw, limits)))

        return read_first if self.body_field else handle


class _Parsed(Request):
    def __init__(self, request: Request, raw: bytes, value: Any) -> None:
        headers = [(b"content-type", b"application/json"), *request.scope["headers"]]
        super().__init__({**request.scope, "headers": headers}, request.receive)
        self._raw, self._value = raw, value

    async def body(self) -> bytes:
        return self._raw

    async def json(self) -> Any:
        return self._value


def _finite(number: str) -> float:
    return value if math.isfinite(value := float(number)) else _not_finite(number)


def _not_finite(number: str) -> NoReturn:
    raise ValueError(f"{quoted(number)} is not a finite number")
