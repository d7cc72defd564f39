"""Turns a string's pattern and lengths into one regular expression for the whole string.

What a grammar cannot do, such as looking ahead, is left out, so the expression may admit too much.
"""

import re
import string
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from stoker_schemas.patterns import parse_regex
from stoker_workers.json_schema.characters import ANY, Characters, as_json, python_pattern

# Each place in a repetition takes xgrammar a while to compile, so a longer one is written as having no end.
_LONGEST = 256
# With its cache on, xgrammar 0.2.8 fails on a higher count.
_MOST_TIMES = 128

_CATEGORIES = {
    "DIGIT": Characters.of(string.digits),
    "WORD": Characters.of(string.ascii_letters + string.digits + "_"),
    "SPACE": Characters.of(string.whitespace),
}


@dataclass(frozen=True)
class Repeat:
    node: "Node"
    least: int
    most: int | None


@dataclass(frozen=True)
class Choice:
    options: list[list["Node"]]


Anchor = Literal["^", "$"]
Node = Characters | Repeat | Choice | Anchor
_ANY_TEXT = Repeat(ANY, 0, None)


def whole_string(pattern: str, least: int, most: int | None, spell: Callable[[Characters], str]) -> str | None:
    """None if the pattern cannot be written."""
    try:
        nodes = _sequence(parse_regex(python_pattern(pattern)), flags=0)
        return _written(_within(_searching(_searching(nodes, "^"), "$"), least, most), spell)
    except (ValueError, re.error, RecursionError):
        return None


def other_than(names: Iterable[str], depth: int) -> str:
    """The inside of a JSON string that leaves each of `names` within `depth` characters."""
    names = set(names)
    firsts = sorted({name[0] for name in names if name})
    options = [as_json(~Characters.of(firsts)) + _written([_ANY_TEXT], as_json)]
    for first in firsts if depth > 1 else ():
        rests = (name[1:] for name in names if name.startswith(first))
        options.append(as_json(Characters.of(first)) + other_than(rests, depth - 1))
    return f"(?:{'|'.join(options)}){'' if '' in names else '?'}"


def _sequence(items: Iterable[tuple[Any, Any]], flags: int) -> list[Node]:
    return [node for operation, argument in items for node in _nodes(operation.name, argument, flags)]


def _nodes(operation: str, argument: Any, flags: int) -> list[Node]:
    match operation, argument:
        case "LITERAL", code:
            return [_cased(Characters.of(chr(code)), flags)]
        case "NOT_LITERAL", code:
            return [~_cased(Characters.of(chr(code)), flags)]
        case "ANY", _:
            return [ANY if flags & re.DOTALL else ~Characters.of("\n\r")]
        case "IN", members:
            return [_character_class([(kind.name, value) for kind, value in members], flags)]
        case "BRANCH", (_, branches):
            return [Choice([_sequence(branch, flags) for branch in branches])]
        case "SUBPATTERN", (_, added, removed, items):
            return _sequence(items, (flags | added) & ~removed)
        case "ATOMIC_GROUP", items:
            return _sequence(items, flags)
        case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT", (least, most, items):
            nodes = _sequence(items, flags)
            return [Repeat(nodes[0] if len(nodes) == 1 else Choice([nodes]), least, None if most > _LONGEST else most)]
        case "AT", place if "BOUNDARY" not in place.name:
            return ["^" if "BEGINNING" in place.name else "$"]
        case "AT" | "ASSERT" | "ASSERT_NOT", _:
            return []
    return [_ANY_TEXT]


def _character_class(members: list[tuple[str, Any]], flags: int) -> Characters:
    ranges: list[tuple[int, int]] = []
    for kind, value in members:
        if kind == "LITERAL":
            ranges.append((value, value))
        elif kind == "RANGE":
            ranges.append(value)
        elif kind == "CATEGORY":
            category = _CATEGORIES[value.name.rpartition("_")[2]]
            ranges += (~category if "NOT" in value.name else category).ranges
    found = _cased(Characters.within(ranges), flags)
    return ~found if members[0][0] == "NEGATE" else found


def _cased(characters: Characters, flags: int) -> Characters:
    letters = string.ascii_letters if flags & re.IGNORECASE else ""
    return characters | Characters.of(letter.swapcase() for letter in letters if letter in characters)


def _searching(nodes: list[Node], anchor: Anchor) -> list[Node]:
    """With any text at one end, unless the pattern is anchored there."""
    edge = (nodes[0] if anchor == "^" else nodes[-1]) if nodes else None
    if edge in (anchor, _ANY_TEXT):
        return nodes
    if isinstance(edge, Choice) and _has(edge, anchor):
        opened = Choice([_searching(option, anchor) for option in edge.options])
        return [opened, *nodes[1:]] if anchor == "^" else [*nodes[:-1], opened]
    if isinstance(edge, Repeat) and isinstance(edge.node, Characters):
        # Any text covers what the repetition may add.
        nodes = [replace(edge, most=edge.least) if node is edge else node for node in nodes]
    return [_ANY_TEXT, *nodes] if anchor == "^" else [*nodes, _ANY_TEXT]


def _has(node: Node, anchor: Anchor) -> bool:
    if isinstance(node, Choice):
        return any(_has(inner, anchor) for option in node.options for inner in option)
    return node == anchor


def _within(nodes: list[Node], least: int, most: int | None) -> list[Node]:
    """Where only one repetition of a character can vary, it takes on the string's lengths."""
    varying = [node for node in nodes if _width(node) is None]
    if len(varying) != 1 or not isinstance(repeat := varying[0], Repeat) or _width(repeat.node) != 1:
        return nodes
    fixed = sum(_width(node) or 0 for node in nodes)
    limits = [limit for limit in (repeat.most, None if most is None else most - fixed) if limit is not None]
    bounded = Repeat(repeat.node, max(repeat.least, least - fixed), min(limits, default=None))
    if bounded.most is not None and bounded.most < bounded.least:
        return nodes
    return [bounded if node is repeat else node for node in nodes]


def _width(node: Node) -> int | None:
    """None if it varies."""
    if isinstance(node, Repeat):
        width = _width(node.node)
        return width * node.least if width is not None and node.least == node.most else None
    if isinstance(node, Choice):
        widths = [[_width(inner) for inner in option] for option in node.options]
        totals = {None if None in option else sum(filter(None, option)) for option in widths}
        return totals.pop() if len(totals) == 1 else None
    return int(isinstance(node, Characters))


def _written(nodes: list[Node], spell: Callable[[Characters], str]) -> str:
    written = ""
    for node in nodes:
        if isinstance(node, Characters):
            written += spell(node)
        elif isinstance(node, Choice):
            options = [_written(option, spell) for option in node.options]
            written += f"(?:{'|'.join(filter(None, options))}){'' if all(options) else '?'}" if any(options) else ""
        elif isinstance(node, Repeat) and node.most != 0 and (once := _written([node.node], spell)):
            most = None if node.most is None or node.most > _LONGEST else node.most
            written += _times(f"(?:{once})", min(node.least, _LONGEST), most)
    return written


def _times(group: str, least: int, most: int | None) -> str:
    if max(least, most or 0) > _MOST_TIMES:
        rest = _times(group, max(least - _MOST_TIMES, 0), None if most is None else most - _MOST_TIMES)
        fewer = f"{group}{{{least},{_MOST_TIMES - 1}}}|" if least < _MOST_TIMES else ""
        return f"(?:{fewer}{group}{{{_MOST_TIMES}}}{rest})"
    times = f"{{{least},{'' if most is None else most}}}"
    return group + {"{0,}": "*", "{1,}": "+"}.get(times, times)
