"""What the dialects that hold conversations share."""

from collections.abc import Collection
from typing import Any

from stoker_schemas.base import quoted
from stoker_schemas.codec import Json
from stoker_schemas.errors import Failure, Model, refused, validated
from stoker_schemas.prompts import arguments_in
from stoker_schemas.reasoning_effort import effort_variables

# The engine caches every prefix unasked.
CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")


def without(fields: Json, names: Collection[str]) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def read_at(place: str, model: type[Model], fields: Json, harmless: Collection[str] = ()) -> Model:
    """Validates one object of a request, less its `type` and the fields that cannot change an answer."""
    unread = {"type", *CACHE_MARKS, *harmless} - model.model_fields.keys()
    try:
        return validated(model, {k: v for k, v in fields.items() if v is not None and k not in unread})
    except Failure as failure:
        raise Failure(failure.code, f"{place}.{failure.message}", f"{place}.{failure.param}") from None


def unsupported_type(place: str, got: Any, supported: str) -> Failure:
    return refused(f"{place}.type", f"Must be {supported} (got {quoted(got)}).")


def hosted_tool(place: str, got: Any) -> Failure:
    return refused(
        f"{place}.type", f"The tool type {quoted(got)} is not served. Offer a function, and run it yourself."
    )


def set_variables(own: Json, variables: Json) -> None:
    """Adds to the chat template's variables among a request's own options. Those that it names itself win."""
    if isinstance(given := own.get("chat_template_kwargs", {}), dict):
        own["chat_template_kwargs"] = variables | given


def set_effort(own: Json, effort: str | None) -> None:
    if effort:
        set_variables(own, effort_variables(effort))


def sendable_arguments(arguments: str) -> str | Json:
    """Agents send a call back with an error even when its arguments were cut off, and templates need an object."""
    return {"invalid_json": arguments} if arguments_in(arguments) is None else arguments


def allowed_tools(tools: Any, allowed: list[Any]) -> list[Json]:
    """The model is shown only the tools that it may call."""
    by_name = {_name_of(tool): tool for tool in tools} if isinstance(tools, list) else {}
    names = dict.fromkeys(map(_name_of, allowed))
    for name in names:
        if name is None or name not in by_name:
            raise refused("tool_choice", f"Each allowed tool must name a function in tools (got {quoted(name)}).")
    return [tool for name, tool in by_name.items() if name in names]


def _name_of(tool: Any) -> str | None:
    match tool:
        case {"function": {"name": str(name)}} | {"type": "function", "name": str(name)}:
            return name
    return None
