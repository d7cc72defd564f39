"""The generated files of the JavaScript client, from `KINDS`: its types, and how each key of an event folds."""

import json
import textwrap

from pydantic import create_model
from pydantic.json_schema import GenerateJsonSchema

from stoker_schemas.files import File
from stoker_schemas.fleet import Folding
from stoker_schemas.jobs import Job
from stoker_schemas.kinds import KINDS, RULES
from stoker_schemas.requests import JobRequest

_HEAD = "// Generated from the schemas by `make reference`.\n"
_SCALARS = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"}
# These would hide JavaScript's own, or the types in stoker.d.ts that are built on them.
_RENAMED = {"Error": "ErrorInfo", "File": "FileInfo", "Function": "ToolFunction", "Job": "JobFields"}
_RENAMED |= {"JobRequest": "JobOptions"}


class _WithDefaults(GenerateJsonSchema):
    """Pydantic leaves out a default that a factory makes."""

    def get_default_value(self, schema):
        return schema["default_factory"]() if "default_factory" in schema else super().get_default_value(schema)


def rules_module():
    lines = [
        f"  {key}: {{ rule: {json.dumps(rule.name)}, into: {json.dumps(rule.into or key)}, "
        f"on_job: {json.dumps(rule.on_job)} }},"
        for key, rule in RULES.items()
    ]
    return "\n".join([_HEAD, '/** @type {import("./stoker.js").Rules} */', "export const RULES = {", *lines, "};\n"])


def declarations():
    types = {}
    for kind in KINDS.values():
        _declare(types, kind.input, is_request=True)
        _declare(types, kind.result)
        _declare(types, kind.update)
    _declare(types, JobRequest, is_request=True, without=("kind", "input"))
    _declare(types, _job_of_any_kind(), without=("kind", "result"))
    _declare(types, File)
    _declare(types, Folding)
    by_kind = [_by_kind("Inputs", "input"), _by_kind("Results", "result"), _by_kind("Updates", "update")]
    return "\n".join([_HEAD, *by_kind, *types.values()])


def _job_of_any_kind():
    """With the fields that only some kinds' events give a job."""
    more = {}
    for kind in KINDS.values():
        for key, rule in kind.update.rules().items():
            if rule.on_job and (name := rule.into or key) not in Job.model_fields:
                more[name] = kind.update.model_fields[key].annotation, None
    return create_model("Job", __base__=Job, **more)


def _by_kind(name, part):
    lines = [f"  {kind.name}: {getattr(kind, part).__name__};\n" for kind in KINDS.values()]
    return f"export interface {name} {{\n{''.join(lines)}}}\n"


def _declare(types, model, is_request=False, without=()):
    """Add the model's type, and those that it uses."""
    schema = model.model_json_schema(schema_generator=_WithDefaults)
    for field in without:
        del schema["properties"][field]
    nested = schema.pop("$defs", {})
    unseen, seen = [(model.__name__, schema)], set()
    while unseen:
        name, schema = unseen.pop()
        source = _declaration(_RENAMED.get(name, name), schema, is_request)
        assert types.setdefault(name, source) == source, f"Two schemas are named {name}."
        used = {other for other in nested if f'"#/$defs/{other}"' in json.dumps(schema)} - seen
        unseen += [(other, nested[other]) for other in sorted(used)]
        seen |= used


def _declaration(name, schema, is_request):
    comment = _comment(schema, "")
    if not schema.get("properties"):
        return f"{comment}export type {name} = {_type(schema, is_request)};\n"
    fields = [
        _field(key, field, key in schema.get("required", ()), is_request) for key, field in schema["properties"].items()
    ]
    return f"{comment}export interface {name} {{\n{''.join(fields)}}}\n"


def _field(key, field, is_required, is_request):
    members = _members(field, is_request)
    if is_request:
        # To the API, null means that an option was not given.
        is_optional = not is_required
        members = [member for member in members if member != "null"] + ["null"] * is_optional
    else:
        is_optional = not is_required and field.get("default") is None
    return f"{_comment(field, '  ')}  {key}{'?' * is_optional}: {' | '.join(members)};\n"


def _comment(schema, indent):
    if not (description := schema.get("description")):
        return ""
    text = " ".join(description.split()).replace("*/", "*\\/")
    lines = textwrap.wrap(text, 110, break_on_hyphens=False)
    if len(lines) == 1:
        return f"{indent}/** {text} */\n"
    return textwrap.indent("/**\n" + "".join(f" * {line}\n" for line in lines) + " */\n", indent)


def _type(schema, is_request):
    return " | ".join(_members(schema, is_request))


def _members(schema, is_request):
    """The TypeScript types of a JSON schema's values, as the members of a union."""
    if not isinstance(schema, dict):
        return ["unknown"]
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return [_RENAMED.get(name, name)]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return list(dict.fromkeys(member for choice in choices for member in _members(choice, is_request)))
    if "enum" in schema or "const" in schema:
        return [json.dumps(value) for value in schema.get("enum") or [schema["const"]]]
    if schema.get("type") == "array":
        items = _type(schema.get("items"), is_request)
        items = items if items.isidentifier() else f"({items})"
        return [f"readonly {items}[]" if is_request else f"{items}[]"]
    if schema.get("type") == "object":
        patterns = schema.get("patternProperties")
        values = {"anyOf": list(patterns.values())} if patterns else schema.get("additionalProperties")
        return [f"Record<string, {_type(values, is_request)}>"]
    return [_SCALARS.get(schema.get("type"), "unknown")]
