"""Reads NAME=VALUE arguments as the types that a model's JSON schema gives them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from stoker_schemas.codec import Json
from stoker_schemas.custom import FILE_FORMAT, FILE_ID
from stoker_schemas.json_schemas import walk

_JSON_TYPES = {bool: {"boolean"}, int: {"integer", "number"}, float: {"number"}, list: {"array"}, dict: {"object"}}


def typed_input(arguments: list[str], schema: Json | None) -> Json:
    """A file becomes a `Path`, which the SDK uploads. What does not fit its field is left for the API to refuse."""
    texts: dict[str, list[str]] = {}
    for argument in arguments:
        name, equals, text = argument.partition("=")
        if not (name and equals):
            raise typer.BadParameter(f"Expected NAME=VALUE (got {argument!r}).")
        texts.setdefault(name, []).append(text)
    if schema is None:
        return {name: _guessed(name, values) for name, values in texts.items()}
    model = _Field([schema], dict(walk(schema)))
    return {name: model.inner(name).read(name, values) for name, values in texts.items()}


def typed_settings(arguments: list[str], schema: Json) -> Json:
    """A patch of a config table. `NAME=` unsets a setting, and `engine.NAME=VALUE` is one key of a table in it."""
    patch: Json = {}
    plain = []
    for argument in arguments:
        name, equals, text = argument.partition("=")
        table, dot, key = name.partition(".")
        if equals and dot:
            if f"{table}=" in arguments:
                raise typer.BadParameter(f"{table}= unsets the whole table, so it cannot go with {name}.")
            inner = _Field([schema], dict(walk(schema))).inner(table).inner(key)
            patch.setdefault(table, {})[key] = inner.read(name, [text]) if text else None
        elif equals and not text:
            patch[name] = None
        else:
            plain.append(argument)
    return typed_input(plain, schema) | patch


class _Field:
    def __init__(self, schemas: list[Any], parts: dict[str, Json]) -> None:
        self._parts = parts
        self._forms = [form for schema in schemas for form in self._members(schema)]
        self._types = {str(form["type"]) for form in self._forms if "type" in form}
        self._is_file = any(form.get("format") == FILE_FORMAT for form in self._forms)

    def inner(self, step: str | int) -> "_Field":
        if isinstance(step, str):
            found = [form.get("properties", {}).get(step, form.get("additionalProperties")) for form in self._forms]
        else:
            found = [dict(enumerate(form.get("prefixItems", ()))).get(step, form.get("items")) for form in self._forms]
        return _Field(found, self._parts)

    def read(self, name: str, texts: list[str]) -> Any:
        other_types = self._types - {"array", "null"}
        is_one = len(texts) == 1 and (other_types or isinstance(json_or_text(texts[0]), list | None))
        if "array" in self._types and not is_one:
            return [self.inner(index).read(name, [text]) for index, text in enumerate(texts)]
        if len(texts) > 1:
            raise typer.BadParameter(f"{name} takes one value, and has {len(texts)}.")
        value = json_or_text(texts[0])
        # Where text is allowed, it stays text unless it is JSON of another allowed type. So "007" and "null" do.
        if isinstance(value, str) or (
            "string" in self._types and not self._types & _JSON_TYPES.get(type(value), set())
        ):
            value = texts[0]
        return self._with_files(name, value)

    def _with_files(self, name: str, value: Any) -> Any:
        if isinstance(value, dict):
            tagged = _Field([form for form in self._forms if _fits_tags(form, value)], self._parts)
            return {key: tagged.inner(key)._with_files(name, item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.inner(index)._with_files(name, item) for index, item in enumerate(value)]
        if not (self._is_file and isinstance(value, str)) or FILE_ID.fullmatch(value):
            return value
        if not value.startswith("@"):
            raise typer.BadParameter(f"{name} takes a file, as @PATH or as an id (got {value!r}).")
        return _file(name, value)

    def _members(self, schema: Any) -> Iterator[Json]:
        if isinstance(schema, dict):
            yield schema
            for member in (self._parts.get(schema.get("$ref", "")), *schema.get("anyOf", ()), *schema.get("oneOf", ())):
                yield from self._members(member)


def _fits_tags(form: Json, value: Json) -> bool:
    """A `Literal` field says which member of a union an object is."""
    tags = {name: field["const"] for name, field in form.get("properties", {}).items() if "const" in field}
    return form.get("type") == "object" and all(value.get(name, tag) == tag for name, tag in tags.items())


def _guessed(name: str, texts: list[str]) -> Any:
    values = [_file(name, text) if text.startswith("@") else json_or_text(text) for text in texts]
    return values if len(values) > 1 else values[0]


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=str)
    except ValueError:
        return text


def _file(name: str, text: str) -> Path:
    # The shell leaves a ~ that follows the @.
    path = Path(text[1:]).expanduser()
    if not path.exists() or path.is_dir():
        raise typer.BadParameter(f"{name}: There is no file {text[1:]!r}.")
    return path
