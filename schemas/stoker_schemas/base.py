"""The two postures of a schema: strict with requests, tolerant with answers.

Validators are built on first use, since most processes need few of them and all must start quickly.
"""

import difflib
import reprlib
from collections.abc import Iterable
from types import NoneType
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, model_validator
from pydantic_core import CoreSchema, PydanticCustomError

from stoker_schemas.docstrings import describe_fields

Label = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]+$")]

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80


def quoted(value: Any) -> str:
    """A user's value, short and escaped, for a message."""
    return _brief.repr(value)


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word[:80], list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def refuse(field: str, reason: str) -> PydanticCustomError:
    """An error from a model validator that still names one field."""
    return PydanticCustomError("refused", "{reason}", {"field": field, "reason": reason})


def stop_at_first_error(schema: CoreSchema) -> CoreSchema:
    """Only the first error is shown, and a list of a million wrong items would build a million."""
    unseen: list[Any] = [schema]
    while unseen:
        part = unseen.pop()
        if isinstance(part, list | tuple):
            unseen += part
        elif isinstance(part, dict):
            if part.get("type") in ("list", "dict"):
                part["fail_fast"] = True
            unseen += [inner for key, inner in part.items() if key not in ("default", "metadata")]
    return schema


class Closed(BaseModel):
    """Refuses an unknown field by name."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, json_schema_extra=describe_fields, defer_build=True)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return stop_at_first_error(handler(source))

    @model_validator(mode="before")
    @classmethod
    def _known_fields_only(cls, data: Any) -> Any:
        if isinstance(data, dict) and (unknown := data.keys() - cls.__pydantic_fields__.keys()):
            name = quoted(min(map(str, unknown)))[1:-1]
            raise refuse(name, f"Unknown field.{suggestion(name, cls.model_fields)}")
        return data


class Request(Closed):
    """A JSON body. Types are exact but for `whole` numbers, and null means that the field was not given."""

    model_config = ConfigDict(strict=True)

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, data: Any) -> Any:
        if isinstance(data, dict) and not {NoneType, float}.isdisjoint(map(type, data.values())):
            return {k: whole(v) for k, v in data.items() if v is not None or k not in cls.__pydantic_fields__}
        return data


def whole(value: Any) -> Any:
    """8 for 8.0, which JSON Schema counts as an integer, and which pandas writes in a column with gaps."""
    return int(value) if type(value) is float and value.is_integer() and abs(value) <= 2**53 else value


class Answer(BaseModel):
    """Keeps fields that it does not know, so that an old reader can follow a newer server."""

    model_config = ConfigDict(extra="allow", json_schema_extra=describe_fields, defer_build=True)
