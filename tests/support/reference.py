"""Writes docs/reference.md from the schemas. Run it with `make reference`."""

import json
import types
import typing
from pathlib import Path

from pydantic import BaseModel

from stoker_schemas.access import TenantConfig
from stoker_schemas.config import Limits, Settings
from stoker_schemas.docstrings import descriptions
from stoker_schemas.errors import Code
from stoker_schemas.image import OutputImage
from stoker_schemas.jobs import Job
from stoker_schemas.kinds import KINDS
from stoker_schemas.model_config import ModelConfig
from stoker_schemas.progress import Update
from stoker_schemas.prompts import Message
from stoker_schemas.requests import JobRequest
from stoker_schemas.text import Output
from stoker_schemas.whisper import Segment, Word
from stoker_schemas.whisper_config import WhisperConfig
from stoker_workers.gguf.settings import GgufSettings
from stoker_workers.image.settings import ImageSettings

PAGE = Path(__file__).parents[2] / "docs/reference.md"

_PARTS = {
    "generation": {"A message": Message, "An output": Output},
    "whisper": {"A segment": Segment, "A word": Word},
    "image": {"An image": OutputImage},
}
_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", dict: "object"}
_BOUNDS = {"ge": "≥ {}", "gt": "> {}", "le": "≤ {}", "lt": "< {}", "max_length": "length ≤ {}"}


def type_name(annotation):
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return type_name(arguments[0])
    if origin is typing.Literal:
        return ", ".join(f"`{value}`" for value in arguments)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(dict.fromkeys(type_name(one) for one in arguments if one is not type(None)))
    if origin is list:
        return f"list of {type_name(arguments[0])}"
    return _NAMES.get(origin or annotation, {"datetime": "time", "Status": "string"}.get(_name(annotation), "object"))


def _name(annotation):
    return getattr(annotation, "__name__", "")


def table(model, skip=(), defaults=True):
    lines = [f"| Name | Type |{' Default |' * defaults} Meaning |", "|---" * (3 + defaults) + "|"]
    for name, field in model.model_fields.items():
        if name in skip:
            continue
        limits = [(form, getattr(item, key, None)) for item in field.metadata for key, form in _BOUNDS.items()]
        bounds = [form.format(f"{value:,}") for form, value in limits if value is not None and abs(value) < 2**31]
        default = "required" if field.is_required() else field.get_default(call_default_factory=True)
        shown = "" if default in (None, [], {}) or isinstance(default, BaseModel) else f"`{json.dumps(default)}`"
        cells = [f"`{name}`", ", ".join([type_name(field.annotation), *bounds])]
        cells += ["required" if field.is_required() else shown] * defaults
        cells.append(descriptions(model).get(name, "").replace("|", "\\|"))
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def render():
    parts = [
        "# Reference",
        "Generated from the schemas by `make reference`. A running API serves the nested types at `/docs`.",
        "## Submitting a job",
        table(JobRequest),
        "## A job",
        table(Job, defaults=False),
    ]
    for name, kind in KINDS.items():
        parts += [f"## `{name}` jobs", table(kind.input), "Result:", table(kind.result, defaults=False)]
        if own := kind.update.model_fields.keys() - Update.model_fields.keys():
            skipped = kind.update.model_fields.keys() - own
            parts += ["Progress events add:", table(kind.update, skip=skipped, defaults=False)]
        for label, model in _PARTS.get(name, {}).items():
            parts += [f"{label}:", table(model, defaults=False)]
    parts += ["## Settings", table(Settings, skip=("limits", "models", "tenants"))]
    parts += ["### `[limits]`", table(Limits), "### `[models.NAME]`", table(ModelConfig)]
    parts += ["### `engine` of a Whisper model", "Other keys go to vLLM.", table(WhisperConfig)]
    parts += ["### `engine` of an image model", table(ImageSettings)]
    parts += ["### `engine` of a GGUF model", table(GgufSettings)]
    parts += ["### `[tenants.NAME]`", table(TenantConfig), "## Error codes"]
    codes = [f"| `{code}` | {code.status} | {code.meaning} |" for code in Code]
    return "\n\n".join([*parts, "\n".join(["| Code | HTTP | Meaning |", "|---|---|---|", *codes])]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
