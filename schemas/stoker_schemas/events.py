"""A job's events, and how they add up to its result."""

import copy
from typing import Any

from stoker_schemas.base import Answer, quoted, suggestion
from stoker_schemas.codec import Json
from stoker_schemas.jobs import Job
from stoker_schemas.kinds import KINDS, RULES
from stoker_schemas.progress import Replace
from stoker_schemas.text import Delta

TERMINAL_EVENTS = {"succeeded": "done", "failed": "failed", "cancelled": "cancel", "expired": "cancel"}
_LATEST = Replace()


class Event(Answer):
    job_id: str
    seq: int
    """A cursor that only rises within a job."""
    type: str
    """`queued`, `started`, `progress`, `snapshot`, then one of `done`, `cancel` and `failed`."""
    data: dict[str, Any]

    @property
    def terminal(self) -> bool:
        return self.type in TERMINAL_EVENTS.values()

    @property
    def job(self) -> Job | None:
        """The job that a snapshot or a terminal event carries."""
        return Job.model_validate(self.data) if self.terminal or self.type == "snapshot" else None

    @property
    def deltas(self) -> list[Delta]:
        return [Delta.model_validate(delta) for delta in self.data.get("deltas", ())]

    def fold(self, result: Json | None) -> Json | None:
        """The result after this event, given the one before it, which may be changed in place."""
        if self.type == "progress":
            return fold(result, self.data)
        if self.type == "snapshot" or self.terminal:
            replacement: Json | None = copy.deepcopy(self.data["result"])
            return replacement
        return result


def fold(result: Json | None, progress: Json) -> Json | None:
    """Apply the data of one progress event to a partial result, in place."""
    for key, rule in RULES.items():
        if key in progress and not rule.on_job:
            result = {} if result is None else result
            rule.fold(result, rule.into or key, progress[key])
    return result


def fold_job_fields(fields: Json, progress: Json) -> None:
    """The same for the keys that change the job's own fields, such as `progress` and `logs`."""
    for key, value in progress.items():
        if (rule := RULES.get(key)) and rule.on_job:
            rule.fold(fields, rule.into or key, value)


def check_update(update: Json) -> None:
    """Raises `ValueError` if some of it would be shown to clients, and then be missing from the stored job."""
    if not isinstance(update, dict):
        raise ValueError(f"An update is a dict (got {type(update).__name__}).")
    for key, value in update.items():
        if (rule := RULES.get(key)) is None:
            hint = suggestion(str(key), RULES) or " Fields of the result go under 'result'."
            raise ValueError(f"No kind declares the key {quoted(key)}, so it cannot be stored.{hint}")
        if not isinstance(value, rule.types):
            wanted = " or ".join(one.__name__ for one in rule.types)
            raise ValueError(f"The value of {key!r} must be a {wanted} (got {type(value).__name__}).")
    progress = update.get("progress")
    if not isinstance(progress, dict | None):
        raise ValueError(f"The value of 'progress' must be a dict with 'done' and 'unit' (got {quoted(progress)}).")


def coalesce(updates: list[Json]) -> Json:
    """One progress event that folds to the same result as several."""
    if len(updates) == 1:
        return updates[0]
    merged: Json = {}
    for update in updates:
        for key, value in update.items():
            RULES.get(key, _LATEST).coalesce(merged, key, value)
    return merged


def overwritten_by(progress: Json) -> set[str] | None:
    """Names for what an event sets, if it builds on nothing. One that sets all of these makes it needless."""
    names: set[str] = set()
    for key, value in progress.items():
        if (more := RULES.get(key, _LATEST).overwrites(key, value)) is None:
            return None
        names |= more
    return names


def cut_short(result: Json | None, kind: str | None = None) -> Json | None:
    """The progress that closes what a stopped job left open, such as its outputs, if there is any."""
    rules = KINDS[kind].update.rules() if kind and kind in KINDS else RULES
    closing = {key: value for key, rule in rules.items() if result and (value := rule.closing(result))}
    return closing or None
