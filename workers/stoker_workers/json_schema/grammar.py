"""Writes a simplified schema as grammar rules, in the notation that xgrammar and llama.cpp share."""

import functools
import json
import re
from collections.abc import Iterable
from typing import Any, TypedDict

from stoker_schemas.codec import Json
from stoker_schemas.normal_schema import Schema
from stoker_workers.json_schema.characters import as_json
from stoker_workers.json_schema.numbers import bounds_of, number_pattern
from stoker_workers.json_schema.strings import other_than, whole_string

WHITESPACE = 12
"""Room to indent, but not to write blanks for ever."""

# xgrammar works out the tokens for each place in a string beforehand. A longer one is made of blocks, which compile
# once, but are slower to follow.
_UNROLLED = 128
_BLOCK = 64
_MOST_COUNTED = 2**14
_MOST_ITEMS = 1000
_MOST_IN_A_SET = 6
_MOST_DIVISOR = 100
_MOST_STATES = 4000
_MOST_NAME_CHARACTERS = 200
_INTEGER = "-?(?:0|[1-9][0-9]*)"
_QUOTE = r'"\""'
# Not half of a surrogate pair, which would count as a character.
_ESCAPE = r'\\(?:["\\/bfnrt]|u(?:[0-9A-Ca-cEeFf][0-9A-Fa-f]|[Dd][0-7])[0-9A-Fa-f]{2})'
_PLAIN = {
    "string": r'"(?:[^"\\\u0000-\u001f]|\\["\\/bfnrt]|\\u[0-9A-Fa-f]{4})*"',
    "integer": "0|-?[1-9][0-9]*",
    "number": rf"{_INTEGER}(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?",
    "boolean": "true|false",
    "null": "null",
}
_ANY_ARRAY = {"type": "array", "prefixItems": [], "items": True, "minItems": 0}
_ANY_OBJECT = {"type": "object", "properties": {}, "required": [], "additionalProperties": True, "minProperties": 0}


class Grammar(TypedDict):
    rules: dict[str, str]
    """They start at `root`."""
    terminals: dict[str, str]
    """Rules that are regular expressions, which each engine has its own way to write."""


def grammar_of(schema: Json, compact: bool) -> Grammar:
    """Raises `ValueError` if no value meets the schema."""
    return _Writer(compact).run(schema)


class _Writer:
    """Each method gives an expression, or None where nothing can be written."""

    def __init__(self, compact: bool) -> None:
        self._rules: dict[str, str] = {}
        self._terminals: dict[str, str] = {}
        self._names: dict[tuple[str, str], str] = {}
        self._dead: set[str] = set()
        self._blank = "" if compact else rf"[ \n\r\t]{{0,{WHITESPACE}}}"

    def run(self, schema: Json) -> Grammar:
        # A container that cannot be written may rule out those that hold it.
        while True:
            bodies = {f"d{name}": self._value(part) for name, part in schema["$defs"].items()}
            dead = {name for name, body in bodies.items() if body is None}
            if dead == self._dead:
                break
            self._dead = dead
        if (root := self._value(schema)) is None:
            raise ValueError("no value meets it")
        scalars = [self._terminal(_PLAIN[kind]) for kind in ("string", "number", "boolean", "null")]
        anything = self._either([*scalars, self._array(_ANY_ARRAY), self._object(_ANY_OBJECT)])
        named = {"root": root, "any": anything} | bodies
        # An earlier pass may have left rules that name a dead container, though nothing leads to them.
        rules = {name: body or '"null"' for name, body in named.items()} | self._rules
        return {"rules": rules, "terminals": self._terminals}

    def _value(self, schema: Schema) -> str | None:
        if isinstance(schema, bool):
            return "any" if schema else None
        if "$ref" in schema:
            name = f"d{schema['$ref'].rpartition('/')[2]}"
            return None if name in self._dead else name
        if "anyOf" in schema:
            return self._either(map(self._value, schema["anyOf"]))
        if "enum" in schema:
            return self._either(map(_literal, schema["enum"]))
        writers = {"object": self._object, "array": self._array, "string": self._string}
        return writers.get(schema["type"], self._scalar)(schema)

    def _scalar(self, schema: Json) -> str | None:
        if schema.keys() == {"type"}:
            return self._terminal(_PLAIN[schema["type"]])
        step, (low, high) = schema.get("multipleOf"), bounds_of(schema)
        if isinstance(step, int) and step <= _MOST_DIVISOR and not high:
            if not low:
                return self._either(['"0"', f'"-"? {self._multiple(step)}'])
            if low.value == 0:
                return self._either([None if low.exclusive else '"0"', self._multiple(step)])
        return self._terminal(number_pattern(schema))

    def _multiple(self, step: int) -> str:
        """A positive multiple, with a rule for each remainder that the digits so far can leave."""

        def digits(remainder: int, first: int) -> list[str]:
            return [f'"{digit}" m{step}r{(remainder * 10 + digit) % step}' for digit in range(first, 10)]

        for remainder in range(step):
            self._rules[f"m{step}r{remainder}"] = " | ".join(digits(remainder, 0) + ([] if remainder else ['""']))
        return self._rule(" | ".join(digits(0, 1)))

    def _string(self, schema: Json) -> str | None:
        least, most = schema.get("minLength", 0), schema.get("maxLength")
        if "pattern" in schema and (inside := whole_string(schema["pattern"], least, most, as_json)) is not None:
            return self._terminal(f'"{inside}"')
        if most is not None and most > _MOST_COUNTED:
            most = None
        if not least and most is None:
            return self._terminal(_PLAIN["string"])
        if least <= _UNROLLED and most is None:
            return self._terminal(f'"{whole_string("", least, most, as_json)}"')
        rest = self._terminal(_PLAIN["string"][1:]) if most is None else self._up_to(most - least)
        blocks, left = divmod(min(least, _MOST_COUNTED), _BLOCK) if least > _UNROLLED else (0, least)
        for _ in range(blocks):
            rest = self._rule(f"{self._characters(_BLOCK, '')} {rest}")
        return _chain(_QUOTE, self._characters(left, rest))

    def _up_to(self, most: int) -> str:
        """The rest of a string. Strings of all lengths share these rules, since each takes a while to compile."""
        blocks, left = divmod(most, _BLOCK) if most > _UNROLLED else (0, most)
        rest = _QUOTE
        for _ in range(left):
            rest = self._rule(f"{_QUOTE} | {self._character(rest)}")
        for _ in range(blocks):
            rest = self._rule(f"{self._up_to(_BLOCK - 1)} | {self._characters(_BLOCK, '')} {rest}")
        return rest

    def _characters(self, count: int, rest: str) -> str:
        for _ in range(count):
            rest = self._rule(self._character(rest))
        return rest

    def _character(self, rest: str) -> str:
        return rf'[^"\\\x00-\x1f] {rest} | {self._terminal(_ESCAPE)} {rest}'

    def _array(self, schema: Json) -> str | None:
        least, most = min(schema["minItems"], _MOST_ITEMS), schema.get("maxItems")
        most = None if most is not None and most > _MOST_ITEMS else most
        if most is not None and most < least:
            return None
        if "uniqueItems" in schema and len(values := schema["items"]["enum"]) <= _MOST_IN_A_SET:
            return _chain('"["', self._set(tuple(dict.fromkeys(map(_literal, values))), least, schema["maxItems"]))
        item, close = self._value(schema["items"]), self._mark(r"\]")
        prefix = [self._value(one) for one in schema["prefixItems"]] or [item]
        prefix = prefix[:most]
        rest = self._repeated(item, least - len(prefix), None if most is None else most - len(prefix), close)
        for index in reversed(range(len(prefix))):
            more = _chain(self._mark(",", then_blank=True) if index else self._mark(""), prefix[index], rest)
            rest = self._either([more, close if index >= least else None])
        return _chain('"["', rest)

    def _set(self, values: tuple[str, ...], least: int, most: int) -> str | None:
        """Values in any order and none twice, with a rule for each choice of those that are left."""

        @functools.cache
        def rest(left: tuple[str, ...]) -> str | None:
            count = len(values) - len(left)
            before = self._mark(",", then_blank=True) if count else self._mark("")
            more = [_chain(one, rest(tuple(other for other in left if other != one))) for one in left if count < most]
            return self._either([_chain(before, self._either(more)), self._mark(r"\]") if count >= least else None])

        return rest(values)

    def _object(self, schema: Json) -> str | None:
        colon, comma, close = self._mark(":", then_blank=True), self._mark(",", then_blank=True), self._mark(r"\}")
        members = {name: _chain(_literal(name), colon, self._value(one)) for name, one in schema["properties"].items()}
        other = self._either(_chain(key, colon, self._value(value)) for key, value in self._other_keys(schema))
        least, most = min(schema["minProperties"], _MOST_ITEMS), schema.get("maxProperties")
        if most is not None and (most > _MOST_ITEMS or (not other and most >= len(members))):
            most = None
        if len(members) * max(least, most or 0) > _MOST_STATES:
            least, most = min(least, 1), None
        # From the last property back, for each count of members so far: what may come next, and whether the end may.
        top = min(len(members), least if most is None else most)
        nexts, may_end = {}, {}
        for count in range(top + 1):
            room = None if most is None else most - count - 1
            nexts[count] = _chain(other, self._repeated(other, least - count - 1, room, close))
            may_end[count] = count >= least
        for name in reversed(members):
            follows = {n: self._either([_chain(comma, nexts[n]), close if may_end[n] else None]) for n in nexts}
            is_required = name in schema["required"]
            for count in nexts:
                taken = None if count == most else _chain(members[name], follows[min(count + 1, top)])
                nexts[count] = self._either([taken, None if is_required else nexts[count]])
                may_end[count] = may_end[count] and not is_required
        return _chain('"{"', self._either([_chain(self._mark(""), nexts[0]), close if may_end[0] else None]))

    def _other_keys(self, schema: Json) -> list[tuple[str | None, Schema]]:
        """The keys that `properties` does not name, each with its value's schema."""
        patterned = schema.get("patternProperties", {}).items()
        keys = [(self._string({"pattern": pattern}), value) for pattern, value in patterned]
        if (value := schema["additionalProperties"]) is False:
            return keys
        if "propertyNames" in schema or not (names := schema["properties"]):
            return [*keys, (self._value(schema.get("propertyNames", {"type": "string"})), value)]
        depth = _MOST_NAME_CHARACTERS + 1 if sum(map(len, names)) <= _MOST_NAME_CHARACTERS else 2
        return [*keys, (self._terminal(f'"{other_than(names, depth)}"'), value)]

    def _repeated(self, item: str | None, least: int, most: int | None, close: str) -> str | None:
        """More items, each after a comma, and then the end."""
        least = max(least, 0)
        if most is not None and most < least:
            return None
        if item is None or most == 0:
            return None if least else close
        one = self._rule(f"{self._mark(',', then_blank=True)} {item}")
        times = "*" if not least and most is None else f"{{{least},{'' if most is None else most}}}"
        return f"{one}{times} {close}"

    def _mark(self, pattern: str, then_blank: bool = False) -> str:
        """Punctuation, with the whitespace that may come before it."""
        whole = self._blank + pattern + (self._blank if then_blank else "")
        return self._terminal(whole) if whole else ""

    def _either(self, options: Iterable[str | None]) -> str | None:
        found = list(dict.fromkeys(option for option in options if option is not None))
        if len(found) == 1 and re.fullmatch(r"\w+", found[0]):
            return found[0]
        return self._rule(" | ".join(found)) if found else None

    def _rule(self, body: str) -> str:
        name = self._names.setdefault(("rule", body), f"r{len(self._names)}")
        self._rules[name] = body
        return name

    def _terminal(self, pattern: str) -> str:
        name = self._names.setdefault(("terminal", pattern), f"t{len(self._names)}")
        self._terminals[name] = pattern
        return name


def _chain(*parts: str | None) -> str | None:
    return None if None in parts else " ".join(filter(None, parts))


def _literal(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return json.dumps(text, ensure_ascii=False)
