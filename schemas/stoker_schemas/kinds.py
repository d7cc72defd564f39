"""The registry of kinds and tasks. Everything else that knows of them reads it."""

from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator
from pydantic_core import PydanticCustomError

from stoker_schemas import beam, custom, embed, generation, image, inspect, rerank, speech, text, whisper
from stoker_schemas.base import suggestion
from stoker_schemas.codec import Json
from stoker_schemas.declarations import Kind as Kind
from stoker_schemas.declarations import TaskSpec
from stoker_schemas.outputs import Location, file_paths, with_url
from stoker_schemas.progress import Rule, Update

KINDS: dict[str, Kind] = {}
TASKS: dict[str, TaskSpec] = {}
RULES: dict[str, Rule] = Update.rules()
"""How each key of a progress event folds."""
RESULT_FILES = "result_files"
"""The job's field that lists where its result has files, for a kind whose result has no fixed type."""

# In a job, or in the data of a progress event.
_FILE_PATHS: dict[Location, None] = {}
_FILE_MARKS = {f'"{RESULT_FILES}":'}


def register(kind: Kind, task: TaskSpec | None = None) -> None:
    """Call it in every process, before the settings are read and the API is imported. A new task comes with a kind."""
    if kind.name in KINDS or (task and task.name in TASKS):
        raise ValueError(f"Kind {kind.name!r}, or its task, is already declared.")
    if kind.task not in TASKS and not (task and task.name == kind.task):
        raise ValueError(f"Kind {kind.name!r} names task {kind.task!r}, which is not declared.")
    rules = kind.update.rules()
    for key, rule in rules.items():
        if RULES.get(key, rule) != rule:
            raise ValueError(f"Another kind's events have the key {key!r}, and fold it in another way.")
    KINDS[kind.name] = kind
    TASKS.update({task.name: task} if task else {})
    RULES.update(rules)
    for path in [*file_paths(kind.update), *(("result", *path) for path in file_paths(kind.result))]:
        _FILE_PATHS[path] = None
        _FILE_MARKS.add(f'"{[step for step in path if step][-1]}":')


def understood() -> list[str]:
    """Every kind, option, nested field and value of this release. Jobs that need more wait for a newer worker."""
    return [need for kind in KINDS.values() for need in kind.understood()]


def with_urls(data: Json, url_of: Callable[[str], str]) -> Json:
    """A job, or the data of a progress event, with a `url` for each of its output files."""
    # Such a result may hold anything, a user's own text too, so only the files that its runner saved count.
    paths = [("result", *path) for path in data[RESULT_FILES] or ()] if RESULT_FILES in data else _FILE_PATHS
    for path in paths:
        data = with_url(data, path, url_of)
    return data


def lists_its_files(kind: str) -> bool:
    """Then its job always has `result_files`, even if empty, and so does each event that changes its result."""
    return kind in KINDS and RESULT_FILES in KINDS[kind].update.model_fields


def may_have_files(encoded: str) -> bool:
    """False for nearly every event, which then need not be decoded."""
    return any(mark in encoded for mark in _FILE_MARKS)


def _known_task(name: str) -> str:
    if name not in TASKS:
        reason = f"Must be one of {', '.join(TASKS)}.{suggestion(name, TASKS)}"
        raise PydanticCustomError("unknown_task", "{reason}", {"reason": reason})
    return name


Task = Annotated[str, AfterValidator(_known_task)]

register(generation.KIND, text.TASK)
register(beam.KIND)
register(whisper.KIND, whisper.TASK)
register(image.KIND, image.TASK)
register(embed.KIND, embed.TASK)
register(custom.KIND, custom.TASK)
register(speech.KIND, speech.TASK)
register(rerank.KIND, rerank.TASK)
register(inspect.KIND)
