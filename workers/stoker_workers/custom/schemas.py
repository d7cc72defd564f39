"""The JSON schemas of a class's input and output, as clients see them."""

from typing import Any

from pydantic import BaseModel, PydanticUserError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, NoDefault

from stoker_schemas.codec import Json
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.custom import FILE_FORMAT
from stoker_schemas.json_schemas import walk
from stoker_workers.custom.inputs import paths_in

_PATH_FORMATS = ("path", "file-path")
_OUTPUT_FILE = {
    "type": "object",
    "format": FILE_FORMAT,
    "properties": {"file_id": {"type": "string"}, "url": {"type": "string"}},
    "required": ["file_id"],
}


def input_schema(model: type[BaseModel]) -> Json:
    schema = _generate(model, "validation")
    for _, part in list(walk(schema)):
        if part.get("format") in _PATH_FORMATS:
            part["format"] = FILE_FORMAT
        if "properties" in part:
            # Pydantic would ignore a misspelt field.
            part.setdefault("additionalProperties", False)
        if len(part.get("patternProperties", ())) == 1:
            # Pydantic means that every key must match, and this form says so.
            pattern, part["additionalProperties"] = part.pop("patternProperties").popitem()
            part.setdefault("propertyNames", {})["pattern"] = pattern
    # Keywords are checked in this order, so a misspelt field is named before the one that it leaves missing.
    return _Generator().sort(schema)


def result_schema(model: type[BaseModel]) -> Json:
    schema = _generate(model, "serialization")
    for _, part in list(walk(schema)):
        if part.get("format") in _PATH_FORMATS:
            part.update(_OUTPUT_FILE)
    return schema


class _Generator(GenerateJsonSchema):
    def get_default_value(self, schema: Any) -> Any:
        """A default file is on the worker's disk, so no client could send it."""
        default = super().get_default_value(schema)
        return NoDefault if any(paths_in(default)) else default


def _generate(model: type[BaseModel], mode: JsonSchemaMode) -> Json:
    try:
        schema = model.model_json_schema(mode=mode, schema_generator=_Generator)
    except PydanticUserError as error:
        raise ConfigError(f"{model.__name__} has a field that JSON cannot carry: {error.message}") from None
    if "$ref" in schema:
        # A model that holds itself. Clients look for the fields at the top.
        definition = schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
        schema |= definition
    parts = dict(walk(schema))
    for place, part in parts.items():
        where = f"{model.__name__}, at {place}"
        if part.get("format") == "directory-path":
            raise ConfigError(f"{where}: A folder cannot be sent. Use list[Path], or an archive.")
        if place.endswith("/propertyNames") and part.get("format") in _PATH_FORMATS:
            raise ConfigError(f"{where}: A file cannot be a key.")
        if any(inner.get("format") in _PATH_FORMATS for _, inner in walk(part.get("contentSchema"))):
            raise ConfigError(f"{where}: A file cannot be inside a string of JSON.")
        if part.get("$ref", "#") not in parts:
            raise ConfigError(f"{where}: $ref must point into the schema itself.")
    return schema
