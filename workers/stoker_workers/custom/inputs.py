"""Turns a job's JSON into the class's own input, with a local copy of each file."""

import copy
import dataclasses
import shutil
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

from pydantic import BaseModel, ValidationError

from stoker_schemas.base import quoted
from stoker_schemas.errors import Failure
from stoker_schemas.input_schema import Checked, refusal
from stoker_schemas.places import Place, dotted, nested, put
from stoker_workers.custom.threads import in_background
from stoker_workers.runner import Work

_MAX_NAME_BYTES = 255


async def fetch_files(work: Work, files: dict[Place, str], folder: Path) -> dict[Place, Path]:
    """Copies, so that a model which changes or moves its input does no harm to the upload."""
    local = {}
    for number, (place, file_id) in enumerate(files.items()):
        name = await work.filename(file_id, dotted(("input", *place)))
        # A folder each, since two uploads may have one name.
        local[place] = folder / str(number) / safe_name(name)
        local[place].parent.mkdir(parents=True)
        async with work.file(file_id) as stored:
            await in_background(work, shutil.copyfile, stored, local[place])
    return local


def safe_name(filename: str) -> str:
    """The uploader chose it, so it may hold folders, or be too long. Its end has the suffix."""
    name = filename.replace("\\", "/").rpartition("/")[2]
    name = name.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore")
    return "file" if name in ("", ".", "..") else name


def build_input(model: type[BaseModel], checked: Checked, local: dict[Place, Path]) -> BaseModel:
    """Runs the class's validators, which may read the files."""
    values = copy.deepcopy(checked.values)
    for place, path in local.items():
        put(values, place, path)
    try:
        # The schema has checked the types as JSON has them, where a date is a string and 8.0 is an integer.
        built = model.model_validate(values, strict=False, by_alias=True, by_name=False)
    except ValidationError as error:
        raise _explain(error.errors()[0]) from None
    # A class can hide a `Path` from its schema, and a caller's text must not become one even then.
    if others := set(paths_in(built)) - set(local.values()):
        for place, value in nested(checked.values):
            if isinstance(value, str) and PurePath(value) in others:
                raise refusal(place, f"Must be the id of an uploaded file, in a field for one (got {quoted(value)}).")
    return built


def paths_in(value: Any) -> Iterator[PurePath]:
    """Less the defaults of models, which are the class's own."""
    if isinstance(value, PurePath):
        yield value
    elif isinstance(value, BaseModel):
        yield from paths_in([item for name, item in value if name in value.model_fields_set])
    elif dataclasses.is_dataclass(value):
        yield from paths_in([getattr(value, field.name, None) for field in dataclasses.fields(value)])
    elif isinstance(value, Mapping):
        yield from paths_in(list(value.items()))
    elif isinstance(value, list | tuple | set | frozenset | deque):
        for item in value:
            yield from paths_in(item)


def _explain(error: Mapping[str, Any]) -> Failure:
    reason = error["msg"].removeprefix("Value error, ").rstrip(".")
    # Anything larger may hold the path of a file's copy, which means nothing to the caller.
    if isinstance(error["input"], str | int | float):
        reason += f" (got {quoted(error['input'])})"
    return refusal(error["loc"], reason if reason.endswith(("?", "!")) else f"{reason}.")
