"""JSON that carries any Python string, NUL and lone surrogates included.

The output is always ASCII on one line, so it fits a Postgres `json` column, an SSE frame and a log line.
"""

import json
import re
from typing import Any

import pydantic_core

Json = dict[str, Any]

_SURROGATE = re.compile("[\ud800-\udfff]")


def dumps(value: Any) -> str:
    try:
        # Asking for ASCII makes it several times slower, and most values are that already.
        if not (encoded := pydantic_core.to_json(value, inf_nan_mode="null")).isascii():
            encoded = pydantic_core.to_json(value, ensure_ascii=True, inf_nan_mode="null")
        return encoded.decode()
    except ValueError:
        # The fast encoder refuses lone surrogates. Reading back turns NaN into null, as it would have.
        finite = json.loads(json.dumps(value, default=pydantic_core.to_jsonable_python), parse_constant=lambda _: None)
        return json.dumps(finite, separators=(",", ":"))


def loads(text: str | bytes) -> Any:
    try:
        return pydantic_core.from_json(text)
    except (ValueError, TypeError):
        return json.loads(text)


def encoding_of(opening: bytes) -> str:
    """Of a text file as editors and shells save it: UTF-8, or whatever its byte order mark says."""
    return "utf-16" if opening.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"


def decode_saved(raw: bytes) -> str:
    return raw.decode(encoding_of(raw))


def well_formed(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold, with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def storable(text: str, limit: int = 2000) -> str:
    """A message of ours, made fit for a `text` or `jsonb` column."""
    return well_formed(text[:limit]).replace("\0", "\ufffd")
