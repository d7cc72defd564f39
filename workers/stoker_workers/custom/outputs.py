"""Turns what `run` returned into a job's result, and stores its files."""

import mimetypes
from collections import deque
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError

from stoker_schemas.codec import Json, dumps
from stoker_schemas.custom import MAX_FILES
from stoker_schemas.errors import Code, Failure
from stoker_schemas.places import Place, dotted, put
from stoker_workers.runner import Work

# The result is one row in Postgres, and one event.
MAX_RESULT_BYTES = 16 * 2**20


class Output(NamedTuple):
    values: Json
    files: dict[Place, Path]


def read_output(model: type[BaseModel], returned: object) -> Output:
    if not isinstance(returned, model):
        found = "None" if returned is None else type(returned).__name__
        raise _failure(f"run must return an instance of {model.__name__} (got {found}).")
    # By the declared class, so that the result is as its schema says even if a subclass was returned.
    dump = model.__pydantic_serializer__.to_python
    try:
        values = dump(returned, mode="json", by_alias=True, warnings="error")
        files = dict(_files(dump(returned, by_alias=True), values, ()))
    except (PydanticSerializationError, UnicodeError) as error:
        raise _failure(f"The {model.__name__} that run returned cannot be written as JSON: {error}") from None
    if (size := len(dumps(values))) > MAX_RESULT_BYTES:
        raise _failure(f"A result may be at most {MAX_RESULT_BYTES} bytes of JSON (got {size}). Return a file.")
    if len(files) > MAX_FILES:
        raise _failure(f"A result may have at most {MAX_FILES} files (got {len(files)}). Return an archive.")
    for place, path in files.items():
        if not path.is_file():
            raise _failure(f"{dotted(('result', *place))}: run returned {path}, which is not a file.")
    return Output(values, files)


async def save_files(work: Work, output: Output) -> Json:
    """Returns the result."""
    ids: dict[Path, str] = {}
    for place, path in output.files.items():
        if path not in ids:
            media_type, compression = mimetypes.guess_type(path)
            known = media_type if compression is None else None
            ids[path] = await work.save(path, path.name, known or "application/octet-stream")
        put(output.values, place, {"file_id": ids[path]})
    return output.values


def _files(value: Any, as_json: Any, place: Place) -> Iterator[tuple[Place, Path]]:
    """Only a real `Path` is a file, and never a text. The JSON beside it has the keys as the result spells them."""
    if isinstance(value, PurePath):
        yield place, Path(value)
    elif isinstance(value, dict) and isinstance(as_json, dict):
        for item, key in zip(value.values(), as_json, strict=False):
            yield from _files(item, as_json[key], (*place, key))
    elif isinstance(value, set | frozenset) and isinstance(as_json, list):
        # The two may be in different orders.
        for item in value:
            if isinstance(item, PurePath) and str(item) in as_json:
                yield (*place, as_json.index(str(item))), Path(item)
    elif isinstance(value, list | tuple | deque) and isinstance(as_json, list):
        for index, (item, item_as_json) in enumerate(zip(value, as_json, strict=False)):
            yield from _files(item, item_as_json, (*place, index))


def _failure(message: str) -> Failure:
    return Failure(Code.RUNNER_FAILED, message)
