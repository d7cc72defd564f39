"""Writes a call's answer, and while there is none yet, bytes that mean nothing, so that no proxy finds it idle.

Such a keep-alive needs the headers to have gone, with the status 200. An error after that is sent in another way.
"""

import asyncio
import logging
import re
import time
import zlib
from abc import ABC, abstractmethod

from fastapi import Response
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from stoker_api.dialects.call import Call
from stoker_api.http.bodies import NOT_BUFFERED
from stoker_api.http.errors import error_body, error_response
from stoker_schemas.codec import dumps
from stoker_schemas.errors import Failure

log = logging.getLogger(__name__)

_EMPTY_DEFLATE_BLOCK = b"\x00\x00\x00\xff\xff"
_GZIP = 16 + zlib.MAX_WBITS


class Writer(ABC):
    def __init__(self, scope: Scope, receive: Receive, send: Send, content_type: str) -> None:
        self._scope = scope
        self._receive = receive
        self._send = send
        self._lock = asyncio.Lock()
        self._content_type = content_type
        self.headers: dict[str, str] = {}
        self.started = False
        """The status has been sent."""
        self.has_content = False
        """Some of the answer has been sent."""
        self.quiet_since = time.monotonic()

    @property
    def can_report_errors(self) -> bool:
        return not self.started

    @abstractmethod
    async def keep_alive(self) -> None: ...

    async def fail(self, failure: Failure) -> None:
        await error_response(failure, self._scope["path"], self.headers)(self._scope, self._receive, self._send)

    async def _write(self, body: bytes, more: bool = True) -> None:
        async with self._lock:
            self.quiet_since = time.monotonic()
            if not self.started:
                self.started = True
                headers = Headers({"Content-Type": self._content_type} | NOT_BUFFERED | self.headers)
                await self._send({"type": "http.response.start", "status": 200, "headers": headers.raw})
            await self._send({"type": "http.response.body", "body": body, "more_body": more})


class StreamWriter(Writer):
    """Headers wait for the first frame or keep-alive, so that a job that fails at once gets its status."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, call: Call) -> None:
        """Bytes of a `media_type` have no place for a keep-alive or an error."""
        super().__init__(scope, receive, send, call.media_type or "text/event-stream")
        self._call = call
        self._has_events = call.media_type is None

    @property
    def can_report_errors(self) -> bool:
        return self._has_events or not self.started

    async def keep_alive(self) -> None:
        self.quiet_since = time.monotonic()
        if self._has_events:
            # A comment would do, but vLLM's benchmark client fails on one.
            await self._write(b"\n")

    async def write(self, content: bytes, more: bool = True) -> None:
        self.has_content = True
        await self._write(content, more)

    async def fail(self, failure: Failure) -> None:
        if not self.started:
            await super().fail(failure)
        elif self._has_events:
            frame = self._call.error_frame(failure, error_body(failure, self._scope["path"]))
            await self.write(self._call.encoded([frame]).encode(), more=False)
        else:
            log.warning("A stream is broken off. %s", failure.message)


class WholeWriter(Writer):
    """JSON may start with white space. Text may not, so it goes as gzip, which has blocks that hold nothing."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, text_type: str | None) -> None:
        super().__init__(scope, receive, send, f"{text_type}; charset=utf-8" if text_type else "application/json")
        self._is_json = text_type is None
        self._gzip = zlib.compressobj(level=0, wbits=_GZIP) if text_type and _accepts_gzip(scope) else None
        self.headers["X-Content-Type-Options"] = "nosniff"

    async def keep_alive(self) -> None:
        self.quiet_since = time.monotonic()
        if self.has_content:
            return
        if self._is_json:
            await self._write(b"\n")
        elif self._gzip:
            self.headers["Content-Encoding"] = "gzip"
            await self._write(_EMPTY_DEFLATE_BLOCK if self.started else self._gzip.flush(zlib.Z_SYNC_FLUSH))

    async def write(self, answer: str) -> None:
        self.has_content = True
        body = answer.encode()
        if not self.started:
            await Response(body, 200, self.headers, self._content_type)(self._scope, self._receive, self._send)
        else:
            await self._write(self._gzip.compress(body) + self._gzip.flush() if self._gzip else body, more=False)

    async def fail(self, failure: Failure) -> None:
        if not self.started:
            await super().fail(failure)
            return
        # A client would take a whole body with status 200 for a success. The server closes an unfinished response,
        # which every client raises as an error. Its retry then gets the real one, and `curl` shows this.
        log.warning("A call is broken off, since its status has been sent. %s", failure.message)
        body = dumps(error_body(failure, self._scope["path"])).encode()
        await self._write(self._gzip.compress(body) + self._gzip.flush(zlib.Z_SYNC_FLUSH) if self._gzip else body)


def _accepts_gzip(scope: Scope) -> bool:
    codings = Headers(scope=scope).get("accept-encoding", "").lower().replace(" ", "").split(",")
    return any(re.fullmatch(r"gzip(;q=.*[1-9].*)?", coding) for coding in codings)
