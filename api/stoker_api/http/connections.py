"""Drops connections whose client stalls: in the middle of its headers, or with an answer waiting for it."""

import asyncio
from typing import Any, ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

# The parser has no limit of its own, and keeps what it has read of them.
_MAX_HEADER_BYTES = 2**17


class _WriteDeadline(asyncio.Protocol):
    stall_seconds: ClassVar[float]
    transport: asyncio.Transport
    _write_timer: asyncio.TimerHandle | None = None

    def pause_writing(self) -> None:
        super().pause_writing()
        self._await_reading()

    def resume_writing(self) -> None:
        _cancel(self._write_timer)
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        _cancel(self._write_timer)
        super().connection_lost(exc)

    def _await_reading(self) -> None:
        unread = self.transport.get_write_buffer_size()
        self._write_timer = asyncio.get_running_loop().call_later(self.stall_seconds, self._check_reading, unread)

    def _check_reading(self, unread: int) -> None:
        if self.transport.get_write_buffer_size() < unread:
            self._await_reading()
        else:
            # `close` would wait for the client to read.
            self.transport.abort()


class _Http(_WriteDeadline, HttpToolsProtocol):
    _header_timer: asyncio.TimerHandle | None = None
    _header_bytes: int | None = None
    """None unless a request's headers are arriving."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_headers(self.timeout_keep_alive)

    def data_received(self, data: bytes) -> None:
        were_arriving = self._header_bytes is not None
        super().data_received(data)
        if self._header_bytes is None:
            # Any bytes stop the keep-alive timer, even the rest of a body that was refused.
            if self.cycle and self.cycle.response_complete and self in self.connections:
                self._await_headers(self.timeout_keep_alive)
        elif not were_arriving:
            self._await_headers(self.stall_seconds)
        else:
            self._header_bytes += len(data)
            if self._header_bytes > _MAX_HEADER_BYTES:
                self.send_400_response(f"The headers may have {_MAX_HEADER_BYTES} bytes.")

    def on_message_begin(self) -> None:
        self._header_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        _cancel(self._header_timer)
        super().on_headers_complete()

    def handle_websocket_upgrade(self) -> None:
        # uvicorn passes the request on as HTTP/1.1, which would hide the only sign of an old nginx.
        if self.parser.get_http_version() == "1.0":
            self.headers.append((b"via", b"1.0 proxy"))
        super().handle_websocket_upgrade()

    def connection_lost(self, exc: Exception | None) -> None:
        _cancel(self._header_timer)
        super().connection_lost(exc)

    def _await_headers(self, seconds: float) -> None:
        _cancel(self._header_timer)
        self._header_timer = self.loop.call_later(seconds, self.transport.close)


class _WebSocket(_WriteDeadline, WebSocketsSansIOProtocol):
    async def send(self, message: Any) -> None:
        await super().send(message)
        # So that its sender counts a large message for as long as the transport has a copy.
        await self.writable.wait()


def protocols(max_stall_seconds: float) -> tuple[type[asyncio.Protocol], type[asyncio.Protocol]]:
    """For uvicorn's `http` and `ws`."""

    class Http(_Http):
        stall_seconds = max_stall_seconds

    class WebSocket(_WebSocket):
        stall_seconds = max_stall_seconds

    return Http, WebSocket


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer:
        timer.cancel()
