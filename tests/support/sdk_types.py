"""The source of the SDK's types, from `KINDS`: a TypedDict of each kind's options, and overloads that use them."""

import textwrap

from stoker_schemas.kinds import KINDS

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}

_OPTIONS_HEAD = '''"""Each kind's input as a TypedDict. Generated from the schemas by `make reference`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Required, TypedDict
'''

_STUB_HEAD = '''"""The clients as a type checker sees them. Generated from the schemas by `make reference`.

The first overload that fits is taken, so their order matters:

1. A known kind with its own options, or its input class.
2. A known kind with any other dict literal, which is a mistake. Without this, it would pass as one of those below.
   A literal fits `dict[Hashable, Any]` and a variable does not, since a dict's key type is invariant.
3. A known kind with a mapping whose keys are not known to the type checker.
4. Any kind.
"""

# mypy: disable-error-code="overload-overlap"

from collections.abc import Hashable
from typing import Any, Literal, Unpack, overload

from typing_extensions import deprecated

from stoker import async_client, client
from stoker.calls import Input, SubmitOptions
from stoker_schemas.jobs import Job
'''

_MISTAKE_CLASS = '''
class WrongOptions:
    """An option is misspelt, missing or of the wrong type. To see which, annotate the dict from `stoker.options`."""
'''
_MISTAKE_WARNING = '@deprecated("An option is misspelt, missing or of the wrong type.")'


def options_module():
    classes = {}
    for kind in _kinds_with_options():
        schema = kind.input.model_json_schema()
        for name, nested in schema.get("$defs", {}).items():
            classes[name] = _typed_dict(f"{name}Dict", nested, files={"file_id"})
        classes[kind.name] = _typed_dict(_options_name(kind), schema, files=_file_options(kind, schema))
    return "\n".join([_OPTIONS_HEAD, *classes.values()])


def overloads_stub():
    lines = [_STUB_HEAD]
    lines += [f"from stoker.options import {_options_name(kind)}" for kind in _kinds_with_options()]
    for kind in KINDS.values():
        lines += [f"from {model.__module__} import {model.__name__}" for model in (kind.input, kind.result)]
    lines.append(_MISTAKE_CLASS)
    lines.append("class Stoker(client.Stoker):")
    lines += _overloads("def submit") + _overloads("def run")
    lines.append("class AsyncStoker(async_client.AsyncStoker):")
    lines += _overloads("async def submit") + _overloads("async def run")
    return "\n".join(lines) + "\n"


def _overloads(method):
    def overload(kind, input, returns, decorator=None):
        signature = f"{method}(self, kind: {kind}, input: {input}, **options: Unpack[SubmitOptions]) -> {returns}: ..."
        return textwrap.indent("\n".join(filter(None, ["@overload", decorator, signature])), "    ")

    checked = _kinds_with_options()
    return [
        *(overload(_literal([k.name]), f"{_options_name(k)} | {k.input.__name__}", _job_type(k)) for k in checked),
        overload(_literal([k.name for k in checked]), "dict[Hashable, Any]", "WrongOptions", _MISTAKE_WARNING),
        *(overload(_literal([k.name]), "Input", _job_type(k)) for k in KINDS.values()),
        overload("str", "Input", "Job"),
    ]


def _kinds_with_options():
    """All but those whose input is free-form."""
    return [kind for kind in KINDS.values() if kind.input.model_config.get("extra") == "forbid"]


def _job_type(kind):
    """A result that declares no fields is free-form."""
    return f"Job[{kind.result.__name__}]" if kind.result.model_fields else "Job"


def _options_name(kind):
    return f"{kind.input.__name__.removesuffix('Input')}Options"


def _file_options(kind, schema):
    """The options that take a file's id: those whose value the input goes on to list among its files."""
    example = kind.input.model_validate(kind.example)
    texts = [name for name, field in schema["properties"].items() if "str" in _members(field)]
    return {name for name in texts if "a file" in example.model_copy(update={name: "a file"}).files().values()}


def _typed_dict(name, schema, files):
    lines = []
    for key, field in schema["properties"].items():
        members = [member for member in _members(field) if member != "None"] + ["Path"] * (key in files)
        union = " | ".join(members)
        # To the API, null means that an option was not given.
        lines.append(f"{key}: Required[{union}]" if key in schema.get("required", ()) else f"{key}: {union} | None")
        if description := field.get("description"):
            lines += textwrap.wrap(f'"""{description}"""', width=116, break_on_hyphens=False)
    return f"class {name}(TypedDict, total=False):\n" + textwrap.indent("\n".join(lines), "    ") + "\n"


def _members(schema):
    """The Python types of a JSON schema's values, as the members of a union."""
    if not isinstance(schema, dict):
        return ["Any"]
    if "$ref" in schema:
        # The mapping lets in a variable such as `history: list[dict[str, str]]`.
        return [f"{schema['$ref'].rpartition('/')[2]}Dict", "Mapping[str, Any]"]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return list(dict.fromkeys(member for choice in choices for member in _members(choice)))
    if "enum" in schema or "const" in schema:
        return [_literal(schema.get("enum") or [schema["const"]])]
    if schema.get("type") == "array":
        return [f"Sequence[{' | '.join(_members(schema.get('items')))}]"]
    if patterns := schema.get("patternProperties"):
        # Such keys may be token ids, which JSON turns into strings.
        return [f"Mapping[Any, {' | '.join(_members({'anyOf': list(patterns.values())}))}]"]
    if schema.get("type") == "object":
        return [f"Mapping[str, {' | '.join(_members(schema.get('additionalProperties')))}]"]
    return [_SCALARS.get(schema.get("type"), "Any")]


def _literal(values):
    return f"Literal[{', '.join(map(repr, values))}]"
