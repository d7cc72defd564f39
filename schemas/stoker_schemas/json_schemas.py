"""Goes through the parts of a JSON schema."""

from collections.abc import Iterator
from typing import Any

from stoker_schemas.normal_schema import schema_flaw

_HOLD_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_HOLD = (
    *("items", "prefixItems", "unevaluatedItems", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else", "contains"),
)

# The name under which programs written against the first release import it.
unenforced = schema_flaw


def walk(schema: Any, path: str = "#") -> Iterator[tuple[str, dict[str, Any]]]:
    """The schema and each schema in it, with its place."""
    if isinstance(schema, dict):
        yield path, schema
        for step, inner in _inner(schema):
            yield from walk(inner, f"{path}/{step}")


def _inner(schema: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for keyword, value in schema.items():
        if keyword in _HOLD_BY_NAME and isinstance(value, dict):
            yield from ((f"{keyword}/{name}", inner) for name, inner in value.items())
        elif keyword in _HOLD and isinstance(value, list):
            yield from ((f"{keyword}/{index}", inner) for index, inner in enumerate(value))
        elif keyword in _HOLD:
            yield keyword, value
