"""The files in a result, which are stored by id and shown with a URL."""

import types
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from stoker_schemas.base import Answer

EACH = None
"""In a path, every item of a list."""

Location = Sequence[str | int | None]


class OutputFile(Answer):
    file_id: str
    """For `GET /v1/files/{id}/content`, or for another job's input."""
    url: str | None = None
    """Signed, so it needs no key. It expires, and each read of the job gives a new one."""


def file_paths(annotation: Any) -> Iterator[tuple[str | None, ...]]:
    """Where values of this type hold an `OutputFile`."""
    if typing.get_origin(annotation) is list:
        yield from ((EACH, *path) for path in file_paths(typing.get_args(annotation)[0]))
    elif typing.get_origin(annotation) in (typing.Union, types.UnionType):
        for member in typing.get_args(annotation):
            yield from file_paths(member)
    elif isinstance(annotation, type) and issubclass(annotation, OutputFile):
        yield ()
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield from ((name, *path) for path in file_paths(field.annotation))


def with_url(value: Any, path: Location, url_of: Callable[[str], str]) -> Any:
    """A copy in which each file at the path has its `url`. Whatever has another shape stays as it is."""
    if not path:
        is_file = isinstance(value, dict) and isinstance(value.get("file_id"), str)
        return value | {"url": url_of(value["file_id"])} if is_file else value
    step, *rest = path
    if isinstance(value, list):
        return [with_url(item, rest, url_of) if step in (EACH, index) else item for index, item in enumerate(value)]
    if isinstance(value, dict) and step in value:
        return value | {step: with_url(value[step], rest, url_of)}
    return value
