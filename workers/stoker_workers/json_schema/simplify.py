"""Reduces a normalized schema to one that a grammar can follow part by part.

Each part of the result is `true`, `false`, a `$ref`, an `anyOf`, an `enum`, or one `type` with its own keywords.
`allOf` and the keywords beside a `$ref` or `anyOf` are merged in. What no grammar can enforce is left out.
"""

import json
import re
from typing import Any

from stoker_schemas.base import whole
from stoker_schemas.codec import Json
from stoker_schemas.normal_schema import TYPES, Schema, definition
from stoker_workers.json_schema.characters import python_pattern
from stoker_workers.json_schema.formats import FORMATS
from stoker_workers.json_schema.numbers import multiples, number_pattern

Parts = list[Json]
"""Schemas that all apply to one value."""

_MOST_COMBINATIONS = 64
_LARGEST_BOUND = 10**20
_KEYWORDS = {
    "object": (
        *("properties", "required", "additionalProperties", "patternProperties", "propertyNames"),
        *("minProperties", "maxProperties"),
    ),
    "array": ("items", "prefixItems", "minItems", "maxItems"),
    "string": ("pattern", "format", "minLength", "maxLength"),
    "number": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_CONSTRAINTS = {"type", "enum", "const", "unevaluatedItems", "unevaluatedProperties"}.union(*_KEYWORDS.values())
_STRING: Json = {"type": ["string"]}
_TYPE_OF = {dict: "object", list: "array", str: "string", float: "number", int: "integer", bool: "boolean"}


def simplified(schema: Json, shapes_strings: bool = True) -> Json:
    """Without `shapes_strings`, any string will do, which is much quicker to compile."""
    return _Simplifier(schema, shapes_strings).run()


class _Simplifier:
    def __init__(self, root: Json, shapes_strings: bool) -> None:
        self._root, self._shapes_strings = root, shapes_strings
        self._containers: list[tuple[str, Parts]] = []
        self._numbers: dict[tuple[str | int, ...], int] = {}
        self._entered: set[str] = set()
        self._values: dict[tuple[int, ...], Schema] = {}

    def run(self) -> Json:
        top = self._value([self._root])
        # The list grows as objects and arrays are met, which lets them hold each other.
        built = [self._object(parts) if kind == "object" else self._array(parts) for kind, parts in self._containers]
        return {"anyOf": [top], "$defs": {str(number): one for number, one in enumerate(built)}}

    def _value(self, schemas: list[Schema]) -> Schema:
        # The branches of an anyOf have most of their properties in common.
        key = tuple(id(schema) for schema in schemas if schema is not True)
        if key not in self._values:
            self._values[key] = self._merged(schemas)
        return self._values[key]

    def _merged(self, schemas: list[Schema]) -> Schema:
        options = [option for parts in self._ways({"allOf": schemas}) for option in self._options(parts)]
        if True in options or not options:
            return bool(options)
        return options[0] if len(options) == 1 else {"anyOf": options}

    def _ways(self, schema: Schema) -> list[Parts]:
        """The ways in which a value can meet it."""
        if isinstance(schema, bool):
            return [[]] if schema else []
        if schema.get("not") in ({}, True):
            return []
        factors = [self._ways_through(schema["$ref"])] if "$ref" in schema else []
        factors += map(self._ways, schema.get("allOf", ()))
        for keyword in ("anyOf", "oneOf"):
            factors += [[way for one in schema[keyword] for way in self._ways(one)]] if keyword in schema else []
        ways: list[Parts] = [[] if _CONSTRAINTS.isdisjoint(schema) else [schema]]
        for factor in factors:
            if min(len(ways), len(factor)) <= 1 or len(ways) * len(factor) <= _MOST_COMBINATIONS:
                ways = [way + more for way in ways for more in factor]
        return ways

    def _ways_through(self, reference: str) -> list[Parts]:
        if reference in self._entered:
            return []
        self._entered.add(reference)
        ways = self._ways(definition(self._root, reference))
        self._entered.remove(reference)
        return ways

    def _options(self, parts: Parts) -> list[Schema]:
        parts = list({id(part): part for part in parts}.values())
        kinds = [kind for kind in TYPES if all(_allows(named, kind) for named in _all(parts, "type"))]
        if lists := [*_all(parts, "enum"), *([value] for value in _all(parts, "const"))]:
            others = [{_identity(value) for value in other} for other in lists[1:]]
            values = [value for value in lists[0] if _TYPE_OF.get(type(whole(value)), "null") in kinds]
            values = [value for value in values if all(_identity(value) in other for other in others)]
            return [{"enum": values}] if values else []
        if not _all(parts, "type"):
            # Keywords for one type say that a value of that type is wanted.
            kinds = [kind for kind, keywords in _KEYWORDS.items() if any(_all(parts, one) for one in keywords)]
            if not kinds:
                return [True]
        wanted = [kind for kind in kinds if kind != "integer" or "number" not in kinds]
        return [option for kind in wanted if (option := self._typed(kind, parts))]

    def _typed(self, kind: str, parts: Parts) -> Schema:
        if kind in ("object", "array"):
            number = self._numbers.setdefault((kind, *map(id, parts)), len(self._containers))
            if number == len(self._containers):
                self._containers.append((kind, parts))
            return {"$ref": f"#/$defs/{number}"}
        if kind in ("integer", "number"):
            return _number(kind, parts)
        return _string(parts) if kind == "string" and self._shapes_strings else {"type": kind}

    def _array(self, parts: Parts) -> Schema:
        def item(index: int) -> Schema:
            own = [part["prefixItems"][index] for part in parts if index < len(part.get("prefixItems", ()))]
            rest = _all([part for part in parts if index >= len(part.get("prefixItems", ()))], "items")
            return self._value(own + rest or _all(parts, "unevaluatedItems"))

        counts, length = _counts(parts, "Items"), max(map(len, _all(parts, "prefixItems")), default=0)
        # As with properties, a tuple has more items only where the schema provides for them.
        is_open = not length or _all(parts, "items") or _all(parts, "unevaluatedItems") or counts["minItems"] > length
        prefix = [item(index) for index in range(length)]
        items = item(length) if is_open else False
        simple = {"type": "array", "prefixItems": prefix, "items": items} | counts
        if any(_all(parts, "uniqueItems")) and not prefix and isinstance(items, dict) and "enum" in items:
            most = min(len(items["enum"]), counts.get("maxItems", len(items["enum"])))
            simple |= {"maxItems": most, "uniqueItems": True}
        return simple

    def _object(self, parts: Parts) -> Schema:
        required = list(dict.fromkeys(name for names in _all(parts, "required") for name in names))
        names = dict.fromkeys([*(name for named in _all(parts, "properties") for name in named), *required])
        rules_for_keys = _all(parts, "propertyNames")
        keys = self._value([_STRING, *rules_for_keys]) if rules_for_keys else True
        listed = keys.get("enum", []) if isinstance(keys, dict) else []
        values = {name: self._property(parts, name) for name in names | dict.fromkeys(listed)}
        properties = {name: value for name, value in values.items() if value is not False}
        if not properties.keys() >= set(required):
            return False
        counts, others = _counts(parts, "Properties"), _all(parts, "additionalProperties")
        others = others or _all(parts, "unevaluatedProperties")
        closed = [part for part in parts if part.get("additionalProperties") is False]
        patterned = {
            pattern: self._value([value])
            for patterns in _all(parts, "patternProperties")
            for pattern, value in patterns.items()
            if all(pattern in part.get("patternProperties", ()) for part in closed)
        }
        is_described = _all(parts, "properties") or patterned
        is_open = others or not is_described or (counts["minProperties"] > len(properties) and not patterned)
        simple = {"type": "object", "properties": properties, "required": required} | counts
        if listed or keys is False:
            return simple | {"additionalProperties": False}
        simple["additionalProperties"] = self._value(others) if is_open else False
        simple["patternProperties"] = {pattern: value for pattern, value in patterned.items() if value is not False}
        return simple if keys is True else simple | {"propertyNames": keys}

    def _property(self, parts: Parts, name: str) -> Schema:
        schemas: list[Schema] = []
        for part in parts:
            own = [value for pattern, value in part.get("patternProperties", {}).items() if _finds(pattern, name)]
            own += [part["properties"][name]] if name in part.get("properties", ()) else []
            schemas += own or [part.get("additionalProperties", True)]
        return self._value(schemas)


def _all(parts: Parts, keyword: str) -> list[Any]:
    return [part[keyword] for part in parts if keyword in part]


def _allows(named: list[str], kind: str) -> bool:
    return kind in named or (kind == "integer" and "number" in named)


def _identity(value: Any) -> str:
    return json.dumps(whole(value), sort_keys=True)


def _finds(pattern: str, name: str) -> bool:
    try:
        return bool(re.search(python_pattern(pattern), name))
    except (ValueError, re.error):
        return False


def _counts(parts: Parts, what: str) -> Json:
    most = {f"max{what}": int(min(found))} if (found := _all(parts, f"max{what}")) else {}
    return {f"min{what}": int(max(_all(parts, f"min{what}"), default=0))} | most


def _string(parts: Parts) -> Schema:
    lengths = _counts(parts, "Length")
    if lengths["minLength"] > lengths.get("maxLength", lengths["minLength"]):
        return False
    # A grammar follows one pattern. The check of the output sees to the others.
    patterns = [*_all(parts, "pattern"), *(FORMATS[name] for name in _all(parts, "format") if name in FORMATS)]
    return {"type": "string"} | lengths | ({"pattern": patterns[0]} if patterns else {})


def _number(kind: str, parts: Parts) -> Schema:
    simple: Json = {"type": kind}
    for keyword in _KEYWORDS["number"]:
        if found := [value for value in _all(parts, keyword) if abs(value) < _LARGEST_BOUND]:
            simple[keyword] = min(found) if keyword.endswith("aximum") else max(found)
    if (values := multiples(simple)) is not None:
        return {"enum": values} if values else False
    return simple if number_pattern(simple) else False
