"""Parses JSON within the stated limits. What would be costly to parse or validate is refused before that."""

import json
import math
import re
from itertools import chain
from typing import Any, NoReturn

import pydantic_core

from stoker_schemas.base import quoted
from stoker_schemas.config import Limits
from stoker_schemas.errors import Code, Failure
from stoker_schemas.kinds import KINDS

# Up to this size, the standard parser is fast enough, and it words its errors better.
_SMALL_BYTES = 2**16
# The event loop can take the GIL between two pieces.
_PIECE_BYTES = 2**15
_NOT_MARKS = bytes(set(range(256)) - set(b'",:[{'))
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")
# Reading a number takes time in proportion to the square of its length.
_MAX_DIGITS = 500
# The standard parser also takes lone surrogates, a byte order mark and UTF-16.
_ONLY_FAST_PARSER_REFUSES = re.compile(r"surrogate|hex escape|unicode|line 1 column [12]$")


def count_values(raw: bytes, limits: Limits, what: str = "The body") -> int:
    """As `limits.max_json_values` counts them, without building any. It stops at the limit."""
    count = fields = 0
    in_string = escaped = False
    for start in range(0, len(raw), _PIECE_BYTES):
        piece = raw[start + escaped : start + _PIECE_BYTES]
        escaped = False
        if b"\\" in piece and (b'"' in piece or piece.endswith(b"\\")):
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            escaped = piece.endswith(b"\\")
        if in_string and b'"' not in piece:
            continue
        _check_numbers(piece, in_string, what)
        parts = piece.translate(None, _NOT_MARKS).split(b'"')
        outside = b"".join(parts[in_string::2])
        quotes = len(parts) - 1
        strings = (quotes + (not in_string)) // 2
        in_string ^= bool(quotes % 2)
        commas, keys, objects, lists = map(outside.count, b",:{[")
        # Nearly every value follows a comma or a colon, which already counts as one.
        count += commas + keys + 3 * strings + 4 * (objects + lists)
        fields += objects + keys
        if count > limits.max_json_values:
            raise _too_many_values(limits, what)
    if fields > limits.max_json_fields and not any(f'"{kind}"'.encode() in raw for kind in _free_form_kinds()):
        raise _too_many_fields(limits, what)
    return count


def _check_numbers(piece: bytes, in_string: bool, what: str) -> None:
    too_long = b"0" * (_MAX_DIGITS + 1)
    zeros = piece.translate(_DIGITS_AS_ZEROS)
    if too_long in zeros and too_long in b" ".join(zeros.split(b'"')[in_string::2]):
        raise Failure(Code.INVALID_JSON, f"{what} has a number of more than {_MAX_DIGITS} digits.")


def parse(raw: bytes | str, limits: Limits, what: str = "The body") -> Any:
    """A large text has been through `count_values` first."""
    try:
        value = _loads(raw)
    except RecursionError:
        raise _too_deep(limits) from None
    except ValueError as error:
        # A line's own number is given beside this.
        where = str(error).replace("line 1 column", "column")
        raise Failure(Code.INVALID_JSON, f"{what} is not JSON: {where}.") from None
    _check_shape(value, limits, what)
    return value


def _loads(raw: bytes | str) -> Any:
    if len(raw) > _SMALL_BYTES and isinstance(raw, bytes):
        try:
            return pydantic_core.from_json(raw, allow_inf_nan=False, cache_strings="keys")
        except ValueError as error:
            reason = str(error)
            if "recursion limit" in reason:
                raise RecursionError from None
            if not _ONLY_FAST_PARSER_REFUSES.search(reason):
                raise
    return json.loads(raw, parse_constant=_not_finite, parse_float=_finite)


def _check_shape(value: Any, limits: Limits, what: str) -> None:
    """A level at a time, so that the loops over values run in C."""
    free_form = _free_form_input(value)
    fields = embedded = 0
    checked, unchecked = [value], list[Any]()
    for _ in range(limits.max_json_depth + 1):
        objects, lists = _containers(checked, what)
        free_objects, free_lists = _containers(unchecked, what)
        if not (objects or lists or free_objects or free_lists):
            return
        if any(item is free_form for item in objects):
            objects = [item for item in objects if item is not free_form]
            free_objects.append(free_form)
        if (fields := fields + len(objects) + sum(map(len, objects))) > limits.max_json_fields:
            raise _too_many_fields(limits, what)
        # A tool call's arguments are JSON inside a string, which validation parses.
        for arguments in (item["arguments"] for item in objects if type(item.get("arguments")) is str):
            embedded += count_values(arguments.encode(errors="replace"), limits, what)
            if embedded > limits.max_json_values:
                raise _too_many_values(limits, what)
        checked = _children(objects, lists)
        unchecked = _children(free_objects, free_lists)
    raise _too_deep(limits)


def _containers(level: list[Any], what: str) -> tuple[list[Any], list[Any]]:
    types = set(map(type, level))
    # The fast parser reads 1e999 as infinity.
    if float in types and (math.inf in level or -math.inf in level):
        raise Failure(Code.INVALID_JSON, f"{what} is not JSON: a number is too large to be finite.")
    objects = [item for item in level if type(item) is dict] if dict in types else []
    lists = [item for item in level if type(item) is list] if list in types else []
    return objects, lists


def _children(objects: list[Any], lists: list[Any]) -> list[Any]:
    lists = [items for items in lists if items and not _is_many_numbers(items)]
    return list(chain.from_iterable([*map(dict.values, objects), *lists]))


def _is_many_numbers(items: list[Any]) -> bool:
    """All finite. A sum shows that several times faster than a look at each."""
    try:
        return len(items) > 100 and math.isfinite(sum(items))
    except (TypeError, OverflowError):
        return False


def _free_form_kinds() -> list[str]:
    """Those whose input takes any fields, and so is not validated field by field."""
    return [name for name, kind in KINDS.items() if kind.input.model_config.get("extra") == "allow"]


def _free_form_input(value: Any) -> Any:
    """Of a job, or of a batch's line."""
    match value:
        case {"kind": str(kind), "input": dict(fields)} | {"body": {"kind": str(kind), "input": dict(fields)}}:
            if kind in _free_form_kinds():
                return fields
    return None


def _too_many_values(limits: Limits, what: str) -> Failure:
    most = f"{limits.max_json_values} values (limits.max_json_values)"
    weights = "A string, a key, a list or an object counts as four."
    return Failure(Code.BODY_TOO_LARGE, f"{what} may have {most}, and has more. {weights}")


def _too_many_fields(limits: Limits, what: str) -> Failure:
    most = f"{limits.max_json_fields} objects and keys (limits.max_json_fields)"
    return Failure(Code.BODY_TOO_LARGE, f"{what} may have {most}, and has more.")


def _too_deep(limits: Limits) -> Failure:
    message = f"JSON may nest {limits.max_json_depth} levels (limits.max_json_depth), and this goes deeper."
    return Failure(Code.TOO_DEEP, message)


def _finite(number: str) -> float:
    return value if math.isfinite(value := float(number)) else _not_finite(number)


def _not_finite(number: str) -> NoReturn:
    raise ValueError(f"{quoted(number)} is not a finite number")
