"""One error for a field that may be given in several forms."""

from typing import Any

from pydantic import ValidationError, ValidatorFunctionWrapHandler, WrapValidator
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError


def _validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    try:
        return handler(value)
    except ValidationError as failure:
        errors = failure.errors()
        error = next((one for one in errors if not _is_of_another_form(one)), errors[0])
        same = PydanticCustomError(error["type"], "{message}", error.get("ctx", {}) | {"message": error["msg"]})
        # Its path begins with Pydantic's name for the member.
        details = InitErrorDetails(type=same, loc=error["loc"][1:], input=error["input"])
        raise ValidationError.from_exception_data(failure.title, [details]) from None


def _is_of_another_form(error: ErrorDetails) -> bool:
    return len(error["loc"]) == 1 and (error["type"].endswith("_type") or error["type"] == "literal_error")


any_form = WrapValidator(_validate)
"""For a union. Its error is about the member whose form was given, where Pydantic's would be about the first."""
