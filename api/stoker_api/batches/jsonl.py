"""Reads a batch's file a line at a time, from any line on."""

from collections.abc import AsyncGenerator
from typing import NamedTuple

from stoker_schemas.errors import Code, Failure
from stoker_store.files.blobs import Blobs
from stoker_store.files.records import FileRow

_BY_MARK = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}


class Line(NamedTuple):
    number: int
    start: int
    """Its first byte in the file."""
    text: str | Failure


async def read_lines(
    blobs: Blobs, file: FileRow, longest: int, number: int = 1, start: int = 0
) -> AsyncGenerator[Line, None]:
    """A line of over `longest` bytes is not held."""
    if start >= file.bytes:
        return
    encoding = _BY_MARK.get(await anext(await blobs.read(file.id, (0, min(2, file.bytes)))), "utf-8")
    newline, held, dropped = "\n".encode(encoding), bytearray(), 0
    chunks = await blobs.read(file.id, (start, file.bytes))
    while True:
        chunk = await anext(chunks, b"")
        searched, taken = max(0, len(held) - len(newline)), 0
        held += chunk
        while (end := _line_end(held, newline, max(searched, taken))) or (not chunk and (end := len(held)) > taken):
            size = dropped + end - taken
            text = _too_long(longest, size) if size > longest else _decoded(held[taken:end], encoding)
            yield Line(number, start, text)
            number += 1
            start += size
            taken = end
            dropped = 0
        del held[:taken]
        if not chunk:
            return
        if len(held) > longest:
            # An even count, so that UTF-16 stays aligned.
            count = len(held) // 2 * 2 - 2
            dropped += count
            del held[:count]


def _line_end(held: bytearray, newline: bytes, start: int) -> int:
    """Past the next newline, or 0 if there is none."""
    while (at := held.find(newline, start)) >= 0 and at % len(newline):
        start = at + 1
    return 0 if at < 0 else at + len(newline)


def _decoded(raw: bytearray, encoding: str) -> str | Failure:
    try:
        # Files that were joined have a byte order mark at each seam.
        return raw.decode(encoding).strip("\ufeff \t\r\n")
    except UnicodeDecodeError as error:
        return Failure(Code.INVALID_JSON, f"Byte {error.start + 1} is not {encoding.upper()}. Save the file as UTF-8.")


def _too_long(longest: int, size: int) -> Failure:
    return Failure(Code.BODY_TOO_LARGE, f"A line may have {longest} bytes (limits.max_body_bytes), and has {size}.")
