"""The bodies of Anthropic's routes, and the blocks of its messages. Other fields are options of the job."""

from typing import Any, Literal

from pydantic import Field

from stoker_schemas.base import Answer, Request
from stoker_schemas.errors import Error
from stoker_schemas.openai import Effort, OpenAiRequest
from stoker_schemas.responses import Objects, TextOrObjects


class Thinking(Request):
    type: Literal["enabled", "adaptive", "disabled"]
    budget_tokens: int | None = Field(None, ge=1)
    """Chooses the reasoning effort. Only `max_tokens` is a limit."""
    display: Literal["summarized", "omitted"] = "summarized"


class OutputFormat(Request):
    type: Literal["json_schema"]


class OutputConfig(Request):
    effort: Effort | None = None
    format: dict[str, Any] | None = None
    """Of type `json_schema`, with a `schema`."""


class ToolChoice(Request):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool = False


class CountTokensRequest(OpenAiRequest):
    messages: Objects = Field(min_length=1)
    """If the last is the assistant's, the model goes on with it."""
    system: TextOrObjects = ""
    tools: Objects = Field([], max_length=128)
    tool_choice: ToolChoice = ToolChoice()
    thinking: Thinking | None = None
    output_config: OutputConfig = OutputConfig()
    output_format: dict[str, Any] | None = None
    """The older name of `output_config.format`."""
    cache_control: dict[str, Any] | None = None
    """This and the next three cannot change an answer, and do nothing."""
    service_tier: str | None = None
    inference_geo: str | None = None
    speed: str | None = None


class MessagesRequest(CountTokensRequest):
    max_tokens: int
    """The output also ends where the model's context does."""
    temperature: float = 1
    stop_sequences: list[str] = Field([], fail_fast=True)
    stream: bool = False


class Turn(Request):
    role: Literal["user", "assistant", "system"]
    content: TextOrObjects


class ClientTool(Request):
    name: str
    description: str | None = None
    input_schema: dict[str, Any]
    strict: bool | None = None
    defer_loading: Literal[False] = False


class ThinkingBlock(Request):
    thinking: str


class ToolUseBlock(Request):
    id: str
    name: str
    input: dict[str, Any]


class ToolResultBlock(Request):
    tool_use_id: str
    content: TextOrObjects = ""
    is_error: bool = False


class ImageBlock(Request):
    source: dict[str, Any]


class InputTokens(Answer):
    input_tokens: int


class AnthropicErrorResponse(Answer):
    type: Literal["error"]
    error: Error
