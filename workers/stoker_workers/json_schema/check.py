"""Judges a finished value by the whole of its schema."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry

from stoker_schemas.base import quoted
from stoker_schemas.json_schemas import walk
from stoker_schemas.normal_schema import ELSEWHERE, Schema, normalized
from stoker_workers.json_schema.characters import python_pattern
from stoker_workers.json_schema.formats import FORMATS
from stoker_workers.json_schema.numbers import exact

_PARAMETER = re.compile(r"<parameter=([^>]*)>(.*?)</parameter>", re.DOTALL)
_BRIEF = ("type", "format", "multipleOf", "minLength", "maxLength", "minItems", "maxItems", "enum", "const")
_REASONS = {
    "uniqueItems": "an item is repeated",
    "pattern": "it does not match its pattern",
    "not": "it meets the schema under not",
    "oneOf": "it does not meet exactly one schema of oneOf",
}


def _is_base64(value: str) -> bool:
    base64.b64decode(value, validate=True)
    return True


def _is_pattern(value: str) -> bool:
    re.compile(python_pattern(value))
    return True


_OTHER_FORMATS = FormatChecker(["idn-email", "idn-hostname"])
_OTHER_FORMATS.checks("base64", raises=ValueError)(_is_base64)
_OTHER_FORMATS.checks("byte", raises=ValueError)(_is_base64)
_OTHER_FORMATS.checks("regex", raises=(ValueError, re.error))(_is_pattern)


class Checker:
    def __init__(self, schema: Schema) -> None:
        normal = normalized(schema)
        for part in {id(part): part for _, part in walk(normal)}.values():
            if "pattern" in part:
                part["pattern"] = python_pattern(part["pattern"])
            if patterned := part.get("patternProperties"):
                part["patternProperties"] = {python_pattern(key): value for key, value in patterned.items()}
        self._validator = _Validator(normal, registry=Registry())

    def miss_in_json(self, text: str) -> str | None:
        """Where and how it fails the schema, if it does. Raises `ValueError` if that cannot be told."""
        try:
            value = json.loads(text)
        except ValueError as error:
            return f"$: it is not JSON ({error})"
        return self._miss(value)

    def miss_in_xml(self, text: str) -> str | None:
        """Of Qwen's parameters, where a string has no quotes to tell it from other values."""
        values = {name: value.strip() for name, value in _PARAMETER.findall(text)}
        for name in {error.path[0] for error in self._validator.iter_errors(values) if error.path}:
            try:
                values[name] = json.loads(values[name])
            except ValueError:
                continue
        return self._miss(values)

    def _miss(self, value: Any) -> str | None:
        if (error := best_match(self._validator.iter_errors(value))) is None:
            return None
        if error.validator in _BRIEF:
            reason = f"{error.validator} is {quoted(error.validator_value)} (got {quoted(error.instance)})"
        elif error.validator in _REASONS:
            reason = f"{_REASONS[error.validator]} (got {quoted(error.instance)})"
        else:
            reason = error.message[-200:]
        return f"{error.json_path[:200]}: {reason}"


def _format(_validator: Any, name: str, value: Any, _schema: Any) -> Iterator[ValidationError]:
    if not isinstance(value, str):
        return
    conforms = (
        re.match(python_pattern(FORMATS[name]), value) if name in FORMATS else _OTHER_FORMATS.conforms(value, name)
    )
    if not conforms:
        yield ValidationError("It has another format.")


def _multiple_of(validator: Any, step: float, value: Any, _schema: Any) -> Iterator[ValidationError]:
    """jsonschema finds that 0.3 is no multiple of 0.1."""
    if validator.is_type(value, "number") and exact(value) % exact(step):
        yield ValidationError("It is no multiple.")


def _elsewhere(_validator: Any, reference: str, _value: Any, _schema: Any) -> None:
    raise ValueError(f"the $ref {quoted(reference)} names another document, which is not fetched")


_Validator = validators.extend(
    Draft202012Validator, {"format": _format, "multipleOf": _multiple_of, ELSEWHERE: _elsewhere}
)
