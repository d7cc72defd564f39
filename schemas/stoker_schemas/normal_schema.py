"""Rewrites a JSON schema of any draft as one of draft 2020-12, and refuses what is no schema."""

import json
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from stoker_schemas.base import quoted, suggestion, whole
from stoker_schemas.codec import Json, well_formed
from stoker_schemas.patterns import pattern_flaw
from stoker_schemas.places import nested

Schema = Json | bool

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
ELSEWHERE = "$elsewhere"
"""In a normalized schema, a `$ref` to another document. None is ever fetched."""

_MAX_DEPTH = 64
# Parsing is slow, and the API does it too. A bad pattern beyond this shows as a warning on the output.
_PARSED_PATTERN_CHARACTERS = 2**13
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_ONE = (
    *("items", "unevaluatedItems", "contains", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("not", "if", "then", "else"),
)
_SEVERAL = ("allOf", "anyOf", "oneOf", "prefixItems")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas")
_RANGES = {f"min{what}": f"max{what}" for what in ("Length", "Items", "Properties", "Contains", "imum")}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_LITERALS = ("enum", "required", "properties")


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_count(value: Any) -> bool:
    return _is_number(value) and value >= 0 and value == int(value)


def _are_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


_SHAPES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    **dict.fromkeys([*_RANGES, *_RANGES.values()], ("a whole number, 0 or more", _is_count)),
    **dict.fromkeys(_BOUNDS, ("a number", _is_number)),
    **dict.fromkeys(("pattern", "format", *_REFERENCES), ("a string", lambda value: isinstance(value, str))),
    **dict.fromkeys(_BY_NAME, ("an object", lambda value: isinstance(value, dict))),
    **dict.fromkeys(
        ("enum", "anyOf", "oneOf"), ("a list that is not empty", lambda value: isinstance(value, list) and bool(value))
    ),
    **dict.fromkeys(("allOf", "prefixItems"), ("a list", lambda value: isinstance(value, list))),
    **dict.fromkeys((*_ONE, "const"), ("", lambda _: True)),
    "type": ("a name or a list of names", lambda value: _are_names(value) and bool(value)),
    "required": ("a list of names", _are_names),
    "dependentRequired": (
        "an object of lists of names",
        lambda value: isinstance(value, dict) and all(map(_are_names, value.values())),
    ),
    "multipleOf": ("a number above 0", lambda value: _is_number(value) and value > 0),
    "uniqueItems": ("true or false", lambda value: isinstance(value, bool)),
}


class BadSchema(ValueError):
    def __init__(self, place: str, reason: str) -> None:
        super().__init__(f"At {quoted(place)}: {reason}")


def normalized(schema: Schema) -> Json:
    """It keeps only keywords that constrain. A `type` is a list, and a `$ref` is `#/$defs/` and a number.

    Raises `BadSchema`.
    """
    return _Normalizer(schema).run()


def schema_flaw(schema: Schema) -> str | None:
    """Why no output can be held to it, as a sentence that says where."""
    try:
        normalized(schema)
    except BadSchema as error:
        return str(error)
    return None


def definition(root: Json, reference: str) -> Schema:
    """What a `$ref` of a normalized schema points to."""
    target: Schema = root["$defs"][reference.rpartition("/")[2]]
    return target


class _Normalizer:
    def __init__(self, root: Schema) -> None:
        self._root = root
        draft = str(root.get("$schema")) if isinstance(root, dict) else ""
        self._references_stand_alone = "draft-0" in draft
        self._targets: list[tuple[Any, str]] = [(root, "#")]
        self._numbers = {id(root): 0}
        self._done: dict[int, Json] = {}
        self._pattern_characters = 0

    def run(self) -> Json:
        # The list grows as references are met.
        parts = {str(number): self._part(part, place, 0) for number, (part, place) in enumerate(self._targets)}
        return {"$ref": "#/$defs/0", "$defs": parts}

    def _part(self, part: Any, place: str, depth: int) -> Schema:
        if isinstance(part, bool):
            return part
        if not isinstance(part, dict):
            raise BadSchema(place, f"a schema must be an object, true or false (got {quoted(part)}).")
        if depth > _MAX_DEPTH:
            raise BadSchema(place, f"schemas may be nested {_MAX_DEPTH} deep.")
        # References may point into each other's targets.
        if id(part) not in self._done:
            self._done[id(part)] = self._keywords(part, place, depth)
        return self._done[id(part)]

    def _keywords(self, part: Json, place: str, depth: int) -> Json:
        if self._references_stand_alone and "$ref" in part:
            part = {"$ref": part["$ref"]}
        keywords = {name: value for name, value in _modern(part).items() if name in _SHAPES}
        _check(keywords, place)
        self._check_patterns(keywords, place)
        normal: Json = {}
        for name, value in keywords.items():
            inner = f"{place}/{name}"
            if name in _REFERENCES and self._is_elsewhere(value):
                normal[ELSEWHERE] = value
            elif name in _REFERENCES:
                normal["$ref"] = self._reference(value, place)
            elif name in _ONE:
                normal[name] = self._part(value, inner, depth + 1)
            elif name in _SEVERAL:
                normal[name] = [self._part(one, f"{inner}/{index}", depth + 1) for index, one in enumerate(value)]
            elif name in _BY_NAME:
                normal[name] = {key: self._part(one, f"{inner}/{key}", depth + 1) for key, one in value.items()}
            else:
                normal[name] = whole(value)
        return normal

    def _check_patterns(self, keywords: Json, place: str) -> None:
        for pattern in filter(None, (keywords.get("pattern"), *keywords.get("patternProperties", ()))):
            self._pattern_characters += len(pattern)
            if self._pattern_characters <= _PARSED_PATTERN_CHARACTERS and (flaw := pattern_flaw(pattern)):
                raise BadSchema(place, f"the pattern {quoted(pattern)} is no regular expression: {flaw}.")

    def _is_elsewhere(self, reference: str) -> bool:
        document = reference.partition("#")[0]
        return bool(document) and document not in self._named

    def _reference(self, reference: str, place: str) -> str:
        try:
            target = self._resolve(reference)
        except (LookupError, TypeError, ValueError):
            reason = f"$ref must point into this schema, as in #/$defs/name (got {quoted(reference)})."
            raise BadSchema(place, reason) from None
        if id(target) not in self._numbers:
            self._numbers[id(target)] = len(self._targets)
            self._targets.append((target, reference))
        return f"#/$defs/{self._numbers[id(target)]}"

    def _resolve(self, reference: str) -> Any:
        document, _, fragment = reference.partition("#")
        if fragment and not fragment.startswith("/"):
            return self._named[f"#{fragment}"]
        target: Any = self._named[document] if document else self._root
        for step in unquote(fragment).split("/")[1:]:
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
        return target

    @cached_property
    def _named(self) -> Json:
        """The parts that have an id or an anchor."""
        named: Json = {}
        for part in (value for _, value in nested(self._root) if isinstance(value, dict)):
            names = [part.get("$id"), part.get("id")]
            names += [f"#{part[anchor]}" for anchor in ("$anchor", "$dynamicAnchor") if anchor in part]
            for name in (name.removesuffix("#") for name in names if isinstance(name, str)):
                named.setdefault(name, part)
                named.setdefault(name.rpartition("/")[2], part)
        return named


def _modern(part: Json) -> Json:
    """With the keywords of earlier drafts as they are now written."""
    part = {name: value for name, value in part.items() if value is not None or name == "const"}
    if isinstance(part.get("type"), str):
        part["type"] = [part["type"]]
    if isinstance(part.get("items"), list):
        part["prefixItems"], part["items"] = part["items"], part.get("additionalItems", True)
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(part.get(exclusive), bool) and part.pop(exclusive) and bound in part:
            part[exclusive] = part.pop(bound)
    if isinstance(part.get("required"), bool):
        del part["required"]
    if isinstance(properties := part.get("properties"), dict) and isinstance(part.get("required", []), list):
        marked = [name for name, one in properties.items() if isinstance(one, dict) and one.get("required") is True]
        part["required"] = [*part.get("required", []), *marked]
    if isinstance(dependencies := part.get("dependencies"), dict):
        part["dependentRequired"] = {name: one for name, one in dependencies.items() if isinstance(one, list)}
        part["dependentSchemas"] = {name: one for name, one in dependencies.items() if isinstance(one, dict | bool)}
    return part


def _check(keywords: Json, place: str) -> None:
    for name, value in keywords.items():
        wanted, fits = _SHAPES[name]
        if not fits(value):
            raise BadSchema(place, f"{name} must be {wanted} (got {quoted(value)}).")
    for kind in keywords.get("type", ()):
        if kind not in TYPES:
            reason = f"type must be one of {', '.join(TYPES)} (got {quoted(kind)}).{suggestion(kind, TYPES)}"
            raise BadSchema(place, reason)
    for least, most in _RANGES.items():
        if keywords.get(least, -math.inf) > keywords.get(most, math.inf):
            raise BadSchema(place, f"{least} is above {most}.")
    literals = [keywords.get("const"), *(one for name in _LITERALS for one in keywords.get(name, ()))]
    if literals != [None] and well_formed(text := json.dumps(literals, ensure_ascii=False)) != text:
        raise BadSchema(place, "a name or value has lone surrogates, which no model can write.")
