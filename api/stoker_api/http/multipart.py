"""Reads a multipart form as it arrives, so that an upload is never held in memory or written twice."""

from collections import deque
from collections.abc import AsyncIterator
from typing import NamedTuple

from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from stoker_api.http.bodies import bounded
from stoker_schemas.base import quoted
from stoker_schemas.errors import Code, Failure, refused

# Room for boundaries, headers and the small fields.
_OVERHEAD_BYTES = 2**16


class Field(NamedTuple):
    name: str
    filename: str | None
    content_type: str


class Form:
    """Call `next_field`, then read that field with `chunks` or `text`, until there is none."""

    def __init__(self, request: Request, max_upload_bytes: int) -> None:
        kind, options = parse_options_header(request.headers.get("content-type"))
        if kind.lower() != b"multipart/form-data" or not options.get(b"boundary"):
            message = "The body must be multipart/form-data, as `curl -F file=@talk.mp3` sends it."
            raise Failure(Code.INVALID_INPUT, message, "Content-Type")
        self._most = max_upload_bytes
        self._body = bounded(request, max_upload_bytes + _OVERHEAD_BYTES, self._too_large)
        # A field, then its bytes, then None.
        self._parsed: deque[Field | bytes | None] = deque()
        self._headers: list[bytearray] = [bytearray(), bytearray()]
        self._ended = False
        try:
            self._parser = MultipartParser(
                options[b"boundary"],
                {
                    "on_header_field": lambda data, start, end: self._headers[-2].extend(data[start:end]),
                    "on_header_value": lambda data, start, end: self._headers[-1].extend(data[start:end]),
                    "on_header_end": lambda: self._headers.extend([bytearray(), bytearray()]),
                    "on_headers_finished": self._open_field,
                    "on_part_data": lambda data, start, end: self._parsed.append(data[start:end]),
                    "on_part_end": lambda: self._parsed.append(None),
                    "on_end": lambda: setattr(self, "_ended", True),
                },
            )
        except FormParserError as error:
            raise _malformed(error) from None

    async def next_field(self) -> Field | None:
        field = await self._next()
        assert not isinstance(field, bytes), "the last field was not read"
        return field

    async def chunks(self) -> AsyncIterator[bytes]:
        size = 0
        while isinstance(chunk := await self._next(), bytes):
            if (size := size + len(chunk)) > self._most:
                raise self._too_large("more")
            yield chunk

    async def text(self, field: Field, most: int) -> str:
        value = b""
        async for chunk in self.chunks():
            if len(value := value + chunk) > most:
                raise refused(field.name, f"May have {most} bytes, and has more.")
        return value.decode(errors="replace")

    async def _next(self) -> Field | bytes | None:
        while not (self._parsed or self._ended):
            if not (chunk := await anext(self._body, b"")):
                raise _malformed("it ends before its last boundary")
            try:
                self._parser.write(chunk)
            except FormParserError as error:
                raise _malformed(error) from None
        return self._parsed.popleft() if self._parsed else None

    def _open_field(self) -> None:
        pairs = zip(self._headers[::2], self._headers[1::2], strict=True)
        headers = {bytes(name.lower()): bytes(value) for name, value in pairs}
        self._headers = [bytearray(), bytearray()]
        _, options = parse_options_header(headers.get(b"content-disposition"))
        name, filename = options.get(b"name", b""), options.get(b"filename")
        content_type = headers.get(b"content-type", b"").decode("latin-1")
        decoded = None if filename is None else filename.decode(errors="replace")
        self._parsed.append(Field(quoted(name.decode(errors="replace"))[1:-1], decoded, content_type))

    def _too_large(self, got: str) -> Failure:
        message = f"A file may have {self._most} bytes (limits.max_upload_bytes), and this has {got}."
        return Failure(Code.UPLOAD_TOO_LARGE, message, "file")


def _malformed(cause: object) -> Failure:
    return Failure(Code.INVALID_INPUT, f"The body is not a whole multipart form: {cause}.")
