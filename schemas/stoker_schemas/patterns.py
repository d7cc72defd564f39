"""Reads a JSON schema's `pattern`, which is in JavaScript's notation, with Python's `re`."""

import re
from collections.abc import Callable
from typing import Any

# Python's own parser of regular expressions, which has no public name.
parse_regex: Callable[[str], Any] = re._parser.parse  # type: ignore[attr-defined]

_ESCAPE = r"\\[pPu]\{[^{}]{1,60}\}|\\p[A-Z]|\\k<\w{1,60}>|\\c[A-Za-z]|\\."
_PIECE = re.compile(rf"{_ESCAPE}|\[(?:\\.|[^\]\\])*+\]?|\(\?<(?![=!])|\$", re.DOTALL)
_IN_CLASS = re.compile(rf"{_ESCAPE}|.", re.DOTALL)
_FLAGS = re.compile(r"\(\?([imsx]+)\)")
_SETS = (r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", r"\p", r"\P")
_OUTSIDE_A_CLASS = {"$": r"\Z", r"\z": r"\Z", "(?<": "(?P<", "[^]": r"[\s\S]", "[]": r"[^\s\S]"}

Members = Callable[[str], str]
r"""Writes the characters of a Unicode property, such as `\p{L}`, as the inside of a class."""


def in_python(pattern: str, members: Members) -> str:
    def translated(match: re.Match[str]) -> str:
        piece = match[0]
        if piece in _OUTSIDE_A_CLASS:
            return _OUTSIDE_A_CLASS[piece]
        if piece.startswith("["):
            return _character_class(piece, members)
        if piece.startswith(r"\k<"):
            return f"(?P={piece[3:-1]})"
        return f"[{members(piece)}]" if piece.startswith((r"\p", r"\P")) else _escape(piece)

    flags = _FLAGS.match(pattern)
    body = _PIECE.sub(translated, pattern[flags.end() if flags else 0 :])
    # In JavaScript, \d and \w are ASCII.
    return f"(?a{flags[1] if flags else ''}:{body})"


def pattern_flaw(pattern: str) -> str | None:
    try:
        parse_regex(in_python(pattern, members=lambda _: "a"))
    except re.error as error:
        return error.msg
    except (RecursionError, OverflowError, ValueError):
        return "it is nested too deeply, or has a number that is too large"
    return None


def _character_class(text: str, members: Members) -> str:
    pieces, written = _IN_CLASS.findall(text[1:]), "["
    for before, piece, after in zip(["", *pieces], pieces, [*pieces[1:], ""], strict=False):
        is_plain_hyphen = piece == "-" and (before.startswith((*_SETS, "-")) or after.startswith((*_SETS, "-")))
        if piece in "[&|~" or is_plain_hyphen:
            written += f"\\{piece}"
        else:
            written += members(piece) if piece.startswith((r"\p", r"\P")) else _escape(piece)
    return written


def _escape(piece: str) -> str:
    if re.fullmatch(r"\\u\{[0-9A-Fa-f]{1,6}\}", piece):
        return f"\\U{piece[3:-1]:0>8}"
    if re.fullmatch(r"\\c[A-Za-z]", piece):
        return f"\\x{ord(piece[2]) % 32:02x}"
    return piece
