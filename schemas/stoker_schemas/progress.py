"""The data of a progress event, and the rules by which each of its keys adds up.

A kind lists its keys as the fields of an `Update`, each annotated with its `Rule`. A key means the same in every kind,
so that a client can fold events without knowing the job's kind.
"""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from stoker_schemas.base import Answer
from stoker_schemas.codec import Json


@dataclass(frozen=True)
class Rule(ABC):
    """How a key's values add up."""

    name: ClassVar[str]
    types: ClassVar[tuple[type, ...]] = (object,)
    """What a value has to be."""
    into: str | None = None
    """The field that it changes, if that is not the key itself."""
    on_job: bool = False
    """That field is the job's own, and not its result's."""

    @abstractmethod
    def fold(self, target: Json, field: str, value: Any) -> None:
        """Add a value to the result so far, which must share nothing with it that may change."""

    def coalesce(self, merged: Json, key: str, value: Any) -> None:
        """Add a value to an event that has not been sent yet."""
        self.fold(merged, key, value)

    def overwrites(self, key: str, value: Any) -> set[str] | None:
        """Names for what the value sets, whatever was there before. None if it builds on that."""
        return None

    def closing(self, result: Json) -> Any:
        """A last value for a job that was stopped, if it needs one."""
        return None


class Replace(Rule):
    name = "replace"

    def fold(self, target: Json, field: str, value: Any) -> None:
        # One level down too, since another rule may go on to change an item.
        target[field] = [copy.copy(item) for item in value] if isinstance(value, list) else value

    def coalesce(self, merged: Json, key: str, value: Any) -> None:
        merged[key] = value

    def overwrites(self, key: str, value: Any) -> set[str]:
        return {key}


class Append(Rule):
    name = "append"
    types = (str, list)

    def fold(self, target: Json, field: str, value: Any) -> None:
        if field in target:
            target[field] += value
        else:
            target[field] = value[:]


class Merge(Rule):
    """Each of the value's fields replaces the result's field of that name."""

    name = "merge"
    types = (dict,)

    def fold(self, target: Json, field: str, value: Any) -> None:
        target.update(value)

    def coalesce(self, merged: Json, key: str, value: Any) -> None:
        merged.setdefault(key, {}).update(value)

    def overwrites(self, key: str, value: Any) -> set[str]:
        return {f"{key}.{field}" for field in value}


class Progress(Answer):
    done: int | float
    total: int | float | None = None
    unit: str


class Update(Answer):
    progress: Annotated[Progress | None, Replace(on_job=True)] = None
    """How far the job has got."""
    result: Annotated[Json | None, Merge()] = None
    """Fields of the result that have changed."""

    @classmethod
    def rules(cls) -> dict[str, Rule]:
        rules = {}
        for key, field in cls.model_fields.items():
            found = [item for item in field.metadata if isinstance(item, Rule)]
            if not found:
                raise TypeError(f"{cls.__name__}.{key} has no rule that says how it folds.")
            rules[key] = found[0]
        return rules
