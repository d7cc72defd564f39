"""Builds a workflow's steps, and the references between jobs."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict, Unpack

from stoker.errors import StokerError
from stoker_schemas.codec import Json
from stoker_schemas.inputs import JobInput
from stoker_schemas.jobs import Job
from stoker_schemas.references import FROM, ITEM, JOIN


@dataclass(frozen=True)
class Step:
    id: str
    """Its name."""

    def result(self, path: str = "") -> Json:
        """That part of its result, or with `for_each`, a list of that part of each."""
        return result_of(self, path)


Parent = Step | Job | str


class JobOptions(TypedDict, total=False):
    model: str | None
    priority: int | None
    deadline_seconds: float | None
    start_at: datetime | str | None
    """A time with no zone is local."""
    after: "list[Parent] | None"
    group: str | None
    metadata: dict[str, Any] | None
    webhook: dict[str, str] | None


class Steps(dict[str, Json]):
    """A workflow's steps by name, as its JSON has them."""

    def add(
        self,
        name: str,
        kind: str,
        input: Json | JobInput,
        for_each: list[Any] | Json | None = None,
        **options: Unpack[JobOptions],
    ) -> Step:
        if name in self:
            raise StokerError(f"There is already a step {name!r}.")
        values = input.model_dump(exclude_unset=True) if isinstance(input, JobInput) else input
        self[name] = {"kind": kind, "input": values, "for_each": for_each, **as_json(dict(options))}
        return Step(name)


def result_of(parent: Parent, path: str = "") -> Json:
    """A part of another job's result, for an input. `path` is a JSON Pointer, such as `/outputs/0/text`."""
    return {FROM: _id_of(parent), "path": path}


def item(path: str = "") -> Json:
    """A part of the current item, in a step that has `for_each`."""
    return {ITEM: path}


def join(*parts: str | Json, separator: str = "") -> Json:
    """One string, from strings and references."""
    return {JOIN: list(parts), "separator": separator}


def as_json(options: Json) -> Json:
    """Options in which a parent is its id, and a time has a zone."""
    if options.get("after"):
        options = options | {"after": list(map(_id_of, options["after"]))}
    times = {name: value.astimezone().isoformat() for name, value in options.items() if isinstance(value, datetime)}
    return options | times


def _id_of(parent: Parent) -> str:
    return parent if isinstance(parent, str) else parent.id
