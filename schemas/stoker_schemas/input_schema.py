"""Judges a custom job's input by its model's JSON schema, in the API and again in the worker. Not for clients."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator, ValidationError, validators
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry

from stoker_schemas.addresses import is_address
from stoker_schemas.base import quoted, suggestion
from stoker_schemas.codec import Json, loads, well_formed
from stoker_schemas.custom import FILE_FORMAT, FILE_ID, MAX_FILES
from stoker_schemas.errors import Failure, refused
from stoker_schemas.json_schemas import walk
from stoker_schemas.places import Place, dotted

# In Pydantic's words, as the errors of other kinds are.
_REASONS = {
    "type": "Input should be a valid {}",
    "const": "Input should be {!r}",
    "enum": "Input should be one of {!r}",
    "minimum": "Input should be greater than or equal to {}",
    "maximum": "Input should be less than or equal to {}",
    "exclusiveMinimum": "Input should be greater than {}",
    "exclusiveMaximum": "Input should be less than {}",
    "minLength": "String should have at least {} characters",
    "maxLength": "String should have at most {} characters",
    "pattern": "String should match pattern {!r}",
    "minItems": "List should have at least {} items",
    "maxItems": "List should have at most {} items",
    "minProperties": "Object should have at least {} fields",
    "maxProperties": "Object should have at most {} fields",
}


class Checked(NamedTuple):
    values: Json
    files: dict[Place, str]


class InputSchema:
    def __init__(self, schema: Json) -> None:
        self._schema = schema
        self._parts = dict(walk(schema))
        # With a registry of its own, jsonschema fetches no `$ref`.
        self._validator = _Validator(schema, registry=Registry())

    def check(self, values: Json) -> Checked:
        """Raises `Failure`, which names the field."""
        values = {name: value for name, value in values.items() if value is not None or self._keeps_null(name)}
        if error := next(self._validator.iter_errors(values), None):
            raise refusal(*self._explain(error))
        files: dict[Place, str] = {}
        for place, text in self._files(self._schema, values, ()):
            if not (FILE_ID.fullmatch(text) or is_address(text)):
                raise refusal(place, f"Must be the id of an uploaded file (got {quoted(text)}).")
            files[place] = text
            if len(files) > MAX_FILES:
                raise refusal(place, f"A job takes at most {MAX_FILES} files.")
        return Checked(values, files)

    def _keeps_null(self, name: str) -> bool:
        """As in other kinds, null means that a field was not given, unless null is one of its values."""
        field = self._schema.get("properties", {}).get(name)
        return field is None or self._validator.evolve(schema=field).is_valid(None)

    def _files(self, schema: Any, value: Any, place: Place) -> Iterator[tuple[Place, str]]:
        """Each string that any member of a union could take for a file, since Pydantic may choose that member."""
        if not isinstance(schema, dict) or self._has_other_tag(schema, value):
            return
        if "$ref" in schema:
            yield from self._files(self._parts.get(schema["$ref"]), value, place)
        for keyword in ("anyOf", "oneOf", "allOf"):
            for member in schema.get(keyword, ()):
                yield from self._files(member, value, place)
        if isinstance(value, str) and schema.get("format") == FILE_FORMAT:
            yield place, value
        elif isinstance(value, dict):
            for name, item in value.items():
                inner = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
                yield from self._files(inner, item, (*place, name))
        elif isinstance(value, list):
            first = schema.get("prefixItems", ())
            for index, item in enumerate(value):
                yield from self._files(
                    first[index] if index < len(first) else schema.get("items"), item, (*place, index)
                )

    def _has_other_tag(self, schema: Json, value: Any) -> bool:
        """A `Literal` field says that the value is of another member of its union."""
        fields = self._parts.get(schema.get("$ref", ""), schema).get("properties", {})
        return isinstance(value, dict) and any(
            "const" in field and value.get(name, field["const"]) != field["const"] for name, field in fields.items()
        )

    def _explain(self, error: ValidationError) -> tuple[Place, str]:
        place: Place = tuple(error.absolute_path)
        value: Any = error.instance
        schema: Any = error.schema
        rule: Any = error.validator_value
        if error.validator == "required":
            return (*place, next(name for name in rule if name not in value)), "Field required."
        if error.validator == "additionalProperties":
            known = schema.get("properties", {})
            name = min(value.keys() - known.keys())
            return (*place, quoted(name)[1:-1]), f"Unknown field.{suggestion(name, known)}"
        # Of a union's members, the first one that the value could be meant for says what is wrong.
        for inner in error.context or ():
            is_other_type = inner.validator == "type" and not inner.relative_path
            if not (is_other_type or self._has_other_tag(rule[inner.relative_schema_path[0]], value)):
                return self._explain(inner)
        reason = _REASONS.get(str(error.validator), "Input has none of the forms that the model's input_schema allows")
        if error.context and all(inner.validator == "type" and not inner.relative_path for inner in error.context):
            reason, rule = _REASONS["type"], " or ".join(str(inner.validator_value) for inner in error.context)
        elif error.validator == "type" and schema.get("format") == FILE_FORMAT:
            reason = "Must be the id of an uploaded file"
        return place, f"{reason.format(rule)} (got {quoted(value)})."


@functools.lru_cache(256)
def input_schema_of(encoded: str) -> InputSchema:
    return InputSchema(loads(encoded))


def refusal(place: Place, reason: str) -> Failure:
    return refused(dotted(("input", *place)), reason)


@functools.lru_cache(1024)
def _matcher(pattern: str) -> SchemaValidator | None:
    """Pydantic's engine, which reads a pattern as the class will, and which no text can make slow."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern))
    except SchemaError:
        return None


def _pattern(_validator: Any, pattern: str, value: Any, _schema: Json) -> Iterator[ValidationError]:
    matcher = _matcher(pattern)
    if matcher and isinstance(value, str) and not matcher.isinstance_python(well_formed(value)):
        yield ValidationError("Does not match.")


def _left_to_the_class(*_: Any) -> None:
    """jsonschema finds that 0.3 is no multiple of 0.1, and compares every item of a set with every other."""


_Validator = validators.extend(
    Draft202012Validator, {"pattern": _pattern, "multipleOf": _left_to_the_class, "uniqueItems": _left_to_the_class}
)
