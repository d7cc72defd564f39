"""Writes structures in GBNF, llama.cpp's form of grammar. What cannot be written raises `ValueError`."""

import re
from collections.abc import Iterable
from typing import Any

from stoker_schemas.codec import Json
from stoker_schemas.patterns import parse_regex

_CLASSES = {"DIGIT": "0-9", "WORD": "a-zA-Z0-9_", "SPACE": r" \t\n\r"}
_PIECE = re.compile(r'"(?:\\.|[^"\\])*"|\[(?:\\.|[^\]\\])*\]|#.*|\{[^}]*\}|(?P<name>[A-Za-z_][\w-]*)')


def from_choice(texts: Iterable[str]) -> str:
    return "root ::= " + " | ".join(f'"{"".join(_escaped(ord(one)) for one in text)}"' for text in texts)


def from_regex(pattern: str) -> str:
    try:
        parsed = parse_regex(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"Does not compile: {error}.") from None
    if parsed.state.flags & ~re.UNICODE:
        raise ValueError("A GGUF model takes no flags in a regular expression.")
    return f"root ::= {_sequence(parsed)}"


def numbered(grammar: str) -> str:
    """With its rules named r0, r1 and so on, since GBNF takes no underscore. `root` becomes r0."""
    numbers = {"root": 0}

    def rename(piece: re.Match[str]) -> str:
        return f"r{numbers.setdefault(piece['name'], len(numbers))}" if piece["name"] else piece[0]

    return _PIECE.sub(rename, grammar)


def from_rules(grammar: Json) -> str:
    """The grammar of a JSON schema."""
    terminals = {name: _sequence(parse_regex(pattern)) for name, pattern in grammar["terminals"].items()}
    return "\n".join(f"{name} ::= {body}" for name, body in (grammar["rules"] | terminals).items())


def _sequence(items: Iterable[tuple[Any, Any]]) -> str:
    return " ".join(_item(operation.name, argument) for operation, argument in items) or '""'


def _item(operation: str, argument: Any) -> str:
    match operation, argument:
        case "LITERAL" | "NOT_LITERAL", code:
            return f"[{'^' * (operation == 'NOT_LITERAL')}{_escaped(code)}]"
        case "ANY", _:
            return r"[^\n]"
        case "IN", members:
            return _character_class([(kind.name, value) for kind, value in members])
        case "BRANCH", (_, branches):
            return f"({' | '.join(map(_sequence, branches))})"
        case "SUBPATTERN", (_, 0, 0, items):
            return f"({_sequence(items)})"
        case "MAX_REPEAT" | "MIN_REPEAT", (least, most, items):
            return f"({_sequence(items)}){{{least},{'' if str(most) == 'MAXREPEAT' else most}}}"
        case "AT", place if place.name.startswith(("AT_BEGINNING", "AT_END")):
            return '""'
    raise ValueError("A GGUF model takes no lookaround, back-reference, word boundary or flag in a regular expression.")


def _character_class(members: list[tuple[str, Any]]) -> str:
    written = ""
    for kind, value in members:
        if kind == "NEGATE":
            written += "^"
        elif kind == "LITERAL":
            written += _escaped(value)
        elif kind == "RANGE":
            written += f"{_escaped(value[0])}-{_escaped(value[1])}"
        elif "NOT" in value.name and len(members) > 1:
            raise ValueError(r"A GGUF model takes no \D, \W or \S beside other characters in a class.")
        else:
            written += "^" * ("NOT" in value.name) + _CLASSES[value.name.rpartition("_")[2]]
    return f"[{written}]"


def _escaped(code: int) -> str:
    return chr(code) if chr(code).isascii() and chr(code).isalnum() else f"\\U{code:08X}"
