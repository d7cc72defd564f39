"""Tools that a model may call, and its calls, in OpenAI's shape."""

import json
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field

from stoker_schemas.base import Answer, Request
from stoker_schemas.codec import Json
from stoker_schemas.normal_schema import schema_flaw
from stoker_schemas.unions import any_form

ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]


class Function(Request):
    name: ToolName
    """What the model calls it by."""
    description: str | None = None
    """What it does, and when to use it."""
    parameters: dict[str, Any] | None = None
    """A JSON schema of its arguments."""
    strict: bool | None = None
    """Hold the arguments to `parameters`. The default is true when `tool_choice` demands a call, if the schema
    is valid."""

    @cached_property
    def flaw(self) -> str | None:
        """Why the arguments cannot be held to `parameters`, if so."""
        return schema_flaw(self.parameters or {})


class Tool(Request):
    type: Literal["function"] = "function"
    """The only kind of tool."""
    function: Function
    """Its name and arguments."""


class FunctionName(Request):
    name: ToolName
    """One of `tools`."""


class NamedTool(Request):
    type: Literal["function"] = "function"
    """The only kind of tool."""
    function: FunctionName
    """The one to call."""


class EarlierFunctionCall(FunctionName):
    arguments: Annotated[str | dict[str, Any], any_form]
    """An object, or its JSON."""


class EarlierToolCall(Request):
    """An item of an output's `tool_calls` can be passed back as it is."""

    index: int | None = None
    """Its place in the output that it came from."""
    id: str | None = None
    """What the tool's answer gives as `tool_call_id`."""
    type: Literal["function"] = "function"
    """The only kind of tool."""
    function: EarlierFunctionCall
    """What was called."""


class FunctionCall(Answer):
    name: str
    arguments: str
    """JSON, as the model wrote it. In a delta, the part to append."""


class ToolCall(Answer):
    index: int
    """Deltas with the same index add up to one call."""
    id: str
    type: str = "function"
    function: FunctionCall


def tools_as_text(tools: list[Tool]) -> str:
    """For a model whose chat template has no place for tools. It asks for the calls that `llama3_json` parses."""
    functions = [tool.function.model_dump(exclude_none=True, exclude={"strict"}) for tool in tools]
    return "\n".join(
        [
            "You can call these functions:",
            *(json.dumps(function, ensure_ascii=False) for function in functions),
            "",
            'To call one, reply with only {"name": "<function>", "parameters": {<arguments>}}, a line for each call.',
            "The results come in the next message. If you need no function, answer in plain words.",
        ]
    )


def call_as_text(name: str, arguments: Json) -> str:
    return json.dumps({"name": name, "parameters": arguments}, ensure_ascii=False)


def extend_calls(calls: list[Json], parts: list[Json]) -> None:
    """Add a delta's `tool_calls` to those so far, in place."""
    for part in parts:
        if call := next((call for call in reversed(calls) if call["index"] == part["index"]), None):
            call["function"]["arguments"] += part["function"]["arguments"]
        else:
            calls.append(part | {"function": dict(part["function"])})
