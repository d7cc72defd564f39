"""The `custom` kind: a class of the operator's, whose input and result are known only by their JSON schemas."""

import itertools
import re
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import ConfigDict, PrivateAttr, model_validator

from stoker_schemas.base import Answer
from stoker_schemas.codec import Json, dumps
from stoker_schemas.declarations import Kind, TaskSpec
from stoker_schemas.facts import ModelLimits
from stoker_schemas.inputs import JobInput
from stoker_schemas.places import dotted, nested
from stoker_schemas.progress import Append, Replace, Update

FILE_FORMAT = "file"
"""The `format` of a file, in the schema of an input or a result."""
FILE_ID = re.compile("file_[0-9a-f]{28}")
MAX_FILES = 1000
"""In one job's input, and in its result."""

# A schema is checked in Python, value by value. A larger input is left to the worker.
_MAX_CHECKED_VALUES = 20_000


class CustomInput(JobInput):
    """The fields of the model's `input_schema`, which `GET /v1/models/{name}` gives. A file is given by its id."""

    model_config = ConfigDict(extra="allow")

    _files: dict[str, str] | None = PrivateAttr(None)
    """None until `check` has seen the schema."""
    _places: dict[str, Sequence[str | int]] = PrivateAttr(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _known_fields_only(cls, values: Any) -> Any:
        """Only the model's schema can say which those are."""
        return values

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, values: Any) -> Any:
        """Or what a null and 8.0 mean."""
        return values

    @classmethod
    def from_stored(cls, stored: Json) -> Self:
        return cls.model_validate(stored)

    def stored(self) -> Json:
        return dict(self.model_extra or {})

    def check(self, limits: ModelLimits) -> None:
        # Late, since a client-only install has no jsonschema.
        from stoker_schemas.input_schema import input_schema_of

        values = self.stored()
        is_large = any(itertools.islice(nested(values), _MAX_CHECKED_VALUES, None))
        if limits.input_schema and not is_large:
            files = input_schema_of(limits.input_schema).check(values).files
            self._files = {}
            for number, (place, file_id) in enumerate(files.items()):
                # A long name is cut, and may then equal another.
                name = dotted(place)
                name = f"{name} ({number})" if name in self._files else name
                self._files[name], self._places[name] = file_id, place

    def files(self) -> dict[str, str]:
        return self._files or {}

    def place_of_file(self, option: str) -> Sequence[str | int]:
        return self._places[option]

    def possible_files(self) -> list[str]:
        return file_ids_in(self.stored()) if self._files is None else []


def file_ids_in(value: Any, most: int = MAX_FILES) -> list[str]:
    """Whatever looks like one."""
    found = itertools.islice(FILE_ID.finditer(dumps(value)), most)
    return list(dict.fromkeys(match[0] for match in found))


class CustomResult(Answer):
    """The fields of the model's `result_schema`. A file is an object with `file_id` and `url`."""


class CustomUpdate(Update):
    logs: Annotated[str | None, Append(on_job=True)] = None
    """More of the job's `logs`."""
    result_files: Annotated[list[list[str | int]] | None, Replace(on_job=True)] = None
    """Where the result has files, each as the keys and indexes that lead to it."""


KIND = Kind(
    name="custom",
    task="custom",
    input=CustomInput,
    result=CustomResult,
    update=CustomUpdate,
    example={"notes": "file_...", "at_least": 2},
)
TASK = TaskSpec(
    name="custom",
    runner="stoker_workers.custom.runner:CustomRunner",
    slots=1,
    # Nothing says that a class saves checkpoints, or that it would stop when asked.
    resumes=lambda _engine: False,
    source_is_code=True,
)
