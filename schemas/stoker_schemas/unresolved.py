"""An input that still has references, and how much of it can be checked before they are filled in."""

from typing import Any

from pydantic import PrivateAttr, ValidationError

from stoker_schemas.codec import Json, dumps
from stoker_schemas.errors import Code, Failure, describe
from stoker_schemas.inputs import JobInput
from stoker_schemas.references import has_references, replaced

# A character for private use, which stands for each reference while the rest is validated.
_UNKNOWN = "\ue000"


class UnresolvedInput(JobInput):
    _values: Json = PrivateAttr()

    @classmethod
    def of(cls, values: Json) -> "UnresolvedInput":
        unresolved = cls()
        unresolved._values = values
        return unresolved

    def stored(self) -> Json:
        return self._values

    def stand_in(self, model: type[JobInput]) -> JobInput | None:
        """The input with a short string for each reference, if that is valid. Raises `Failure` for a sure mistake."""
        try:
            return model.model_validate(replaced(self._values, "input", lambda *_: _UNKNOWN))
        except ValidationError as errors:
            for error in errors.errors():
                if not _is_about_a_reference(error):
                    field, message = describe(error)
                    raise Failure(Code.INVALID_INPUT, f"input.{message}", f"input.{field}") from None
            return None

    def may_mend(self, failure: Failure) -> bool:
        """Whether a refusal of the stand-in is of an option that has a reference."""
        option = (failure.param or "").removeprefix("input.").partition(".")[0]
        return has_references(self._values.get(option))


def is_stand_in(value: str) -> bool:
    return value == _UNKNOWN


def _is_about_a_reference(error: Any) -> bool:
    value = error["input"]
    if error["type"] == "missing" or error["msg"].startswith("Unknown field"):
        return False
    if error["type"] == "refused" and isinstance(value, dict):
        value = value.get(error["ctx"]["field"].partition(".")[0])
    return dumps(_UNKNOWN) in dumps(value)
