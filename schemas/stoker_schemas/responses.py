"""The body of OpenAI's `/v1/responses`, and the items of its input."""

from typing import Annotated, Any, Literal

from pydantic import Field

from stoker_schemas.base import Label, Request
from stoker_schemas.openai import Effort, Hints, StreamOptions
from stoker_schemas.unions import any_form

Objects = Annotated[list[dict[str, Any]], Field(fail_fast=True)]
TextOrObjects = Annotated[str | Objects, any_form]


class TextFormat(Request):
    """Less its `schema`, a name that Pydantic keeps for itself."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    name: Label = "response"
    description: str | None = None
    strict: bool | None = None
    """The output is held to the schema either way."""


class TextOptions(Request):
    format: dict[str, Any] = {}
    """Of type `text`, `json_object`, or `json_schema` with a `schema`."""
    verbosity: Literal["medium"] = "medium"


class ReasoningOptions(Request):
    effort: Effort | None = None
    """Reaches a model whose chat template has such a switch."""
    summary: Literal["auto", "concise", "detailed"] | None = None
    """Does nothing: the reasoning itself is returned."""
    generate_summary: Literal["auto", "concise", "detailed"] | None = None
    context: Literal["auto"] = "auto"
    mode: Literal["standard"] = "standard"


class ResponseRequest(Hints):
    input: TextOrObjects = []
    """A user's text, or items: messages, reasoning, function calls and their outputs."""
    instructions: str | None = None
    """A system message that later responses do not inherit."""
    previous_response_id: Label | None = None
    max_output_tokens: int | None = None
    """The default is what the context leaves."""
    temperature: float = 1
    tools: Objects = Field([], max_length=128)
    """Of type `function`."""
    tool_choice: Annotated[str | dict[str, Any], any_form] = "auto"
    parallel_tool_calls: bool = True
    max_tool_calls: int | None = None
    """Does nothing, since it counts only calls of hosted tools."""
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    include: list[str] = Field([], fail_fast=True)
    top_logprobs: Literal[0] = 0
    truncation: Literal["disabled"] = "disabled"
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    background: bool = False
    """Answer at once. The job then outlives its caller."""
    store: bool = True
    """Whether the response can be read, or gone on from, by its id."""


class MessageItem(Request):
    role: Literal["system", "developer", "user", "assistant"]
    content: TextOrObjects


class ReasoningItem(Request):
    content: Objects = []
    summary: Objects = []
    encrypted_content: Literal[""] = ""
    """Only its maker could read it."""


class FunctionCallItem(Request):
    call_id: str
    name: str
    arguments: str


class FunctionOutputItem(Request):
    call_id: str
    name: str | None = None
    output: TextOrObjects


class TextPart(Request):
    text: str


class RefusalPart(Request):
    refusal: str


class ImagePart(Request):
    image_url: str | None = None
    file_id: str | None = None
