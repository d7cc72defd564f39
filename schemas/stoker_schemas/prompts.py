"""A prompt: plain text, or a conversation that may hold images and tool calls."""

import base64
import binascii
import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, WrapValidator, model_validator

from stoker_schemas.addresses import FileRef
from stoker_schemas.base import Label, Request, quoted, refuse
from stoker_schemas.codec import Json, loads
from stoker_schemas.inputs import JobInput
from stoker_schemas.tools import EarlierToolCall, Tool
from stoker_schemas.unions import any_form

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?(?:;[\w-]+=[^;,]*)*;base64,", re.ASCII | re.IGNORECASE)
_SET_BY_OPTIONS = {"messages", "tools", "add_generation_prompt"}


def when_given_as(shape: type, meaning: Any) -> WrapValidator:
    """The released name for `any_form`, which needs no arguments."""
    return any_form


class Part(Request):
    type: Literal["text", "image"]
    """A `text` part has `text`, and an `image` part has `file_id` or `url`."""
    text: str | None = None
    """Its words."""
    file_id: FileRef | None = None
    """An uploaded picture."""
    url: str | None = None
    """A picture as a base64 `data:` URL. It is stored as a file, and replaced by its `file_id`."""

    @model_validator(mode="after")
    def _has_its_content(self) -> Self:
        present = [name for name in ("text", "file_id", "url") if getattr(self, name) is not None]
        needs = ["text"] if self.type == "text" else ["file_id", "url"]
        if len(present) != 1 or present[0] not in needs:
            got = " and ".join(present) or "none"
            raise refuse((present or needs)[0], f"A part of type {self.type} has {' or '.join(needs)} (got {got}).")
        if self.url is not None:
            self.inline()
        return self

    def inline(self) -> tuple[bytes, str]:
        """The content and the content type that `url` holds."""
        if not (self.url and (header := _DATA_URL.match(self.url))):
            reason = f"Must be a base64 data: URL (got {quoted(self.url)}). Addresses are not fetched: upload the file."
            raise refuse("url", reason)
        # Encoders differ in line breaks, padding and alphabet.
        digits = "".join(self.url[header.end() :].split()).rstrip("=")
        try:
            content = base64.b64decode(digits + "=" * (-len(digits) % 4), b"-_", validate=True)
        except (binascii.Error, ValueError):
            raise refuse("url", "What follows the comma is not base64.") from None
        return content, (header[1] or "application/octet-stream")[:100]


Parts = Annotated[list[Part], Field(min_length=1, fail_fast=True)]


class Message(Request):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    """Who speaks."""
    content: Annotated[str | Parts, any_form] = ""
    """Text, or a list of texts and images. Only a message with `tool_calls` may leave it out."""
    name: str | None = None
    """Of the speaker, or of the tool that answers."""
    reasoning: str | None = None
    """What the assistant thought before this turn."""
    tool_calls: list[EarlierToolCall] | None = None
    """The calls that the assistant made in this turn."""
    tool_call_id: str | None = None
    """The call that a `tool` message answers."""

    @model_validator(mode="after")
    def _fits_its_role(self) -> Self:
        if "content" not in self.model_fields_set and not self.tool_calls:
            raise refuse("content", "Field required.")
        for name, role in [("reasoning", "assistant"), ("tool_calls", "assistant"), ("tool_call_id", "tool")]:
            if getattr(self, name) and self.role != role:
                raise refuse(name, f"Belongs to a message with role {role} (got {self.role}).")
        for index, call in enumerate(self.tool_calls or []):
            if arguments_in(call.function.arguments) is None:
                raise refuse(f"tool_calls.{index}.function.arguments", "Must be a JSON object.")
        return self

    @property
    def parts(self) -> list[Part]:
        return [Part(type="text", text=self.content)] if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text for part in self.content if part.text is not None)

    def for_template(self, in_parts: bool) -> Json:
        """In the shape that transformers' chat templates read."""
        turn = self.model_dump(include={"role", "name", "reasoning", "tool_call_id"}, exclude_none=True)
        turn["content"] = self.text
        if in_parts:
            turn["content"] = self._content_in_parts()
        if self.reasoning:
            turn["reasoning_content"] = turn["thinking"] = self.reasoning
        if self.tool_calls:
            turn["tool_calls"] = [
                call.model_dump(include={"id", "type"}, exclude_none=True)
                | {"function": {"name": call.function.name, "arguments": arguments_in(call.function.arguments)}}
                for call in self.tool_calls
            ]
        return turn

    @property
    def has_images(self) -> bool:
        return not isinstance(self.content, str) and any(part.type == "image" for part in self.content)

    def _content_in_parts(self) -> str | list[Json]:
        if not self.has_images:
            # Templates print a tool's answer as it is, and take any list for text beside a call.
            if self.role == "tool" or (self.tool_calls and not self.text):
                return self.text
            # Gemma's template reads only the first part.
            if self.role == "system":
                return [{"type": "text", "text": self.text}]
        return [part.model_dump(include={"type", "text"}, exclude_none=True) for part in self.parts]


def arguments_in(arguments: str | Json) -> Json | None:
    try:
        value = loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


class PromptInput(JobInput):
    prompt: str | None = None
    """Text to continue. Give exactly one of `prompt`, `messages` and, for a job, `token_ids`."""
    messages: list[Message] | None = Field(None, min_length=1)
    """A conversation, rendered with the model's own chat template."""
    apply_chat_template: bool = False
    """Treat `prompt` as a user's turn."""
    continue_final_message: bool = False
    """Go on with the last message instead of opening a new turn."""
    chat_template_kwargs: dict[Label, bool | int | float | str] = Field({}, max_length=32)
    """Variables for the chat template, such as `enable_thinking`."""

    @model_validator(mode="after")
    def _prompt_options_agree(self) -> Self:
        *others, last = sources = [name for name in ("prompt", "messages", "token_ids") if hasattr(self, name)]
        present = [name for name in sources if getattr(self, name) is not None]
        if len(present) != 1:
            got = " and ".join(present) or "none"
            raise refuse((present or ["prompt"])[-1], f"Give one of {', '.join(others)} and {last} (got {got}).")
        if self.prompt == "":
            raise refuse("prompt", "Must not be empty.")
        if self.apply_chat_template and self.source == "token_ids":
            raise refuse("apply_chat_template", "Cannot be applied to token_ids.")
        if self.continue_final_message and not self.messages:
            raise refuse("continue_final_message", "Needs messages.")
        for name, value in [("chat_template_kwargs", self.chat_template_kwargs), ("tools", self.offered_tools())]:
            if value and not self.templated:
                raise refuse(name, "Needs messages or apply_chat_template.")
        if taken := self.chat_template_kwargs.keys() & _SET_BY_OPTIONS:
            raise refuse("chat_template_kwargs", f"{min(taken)} is set by other options.")
        return self

    @property
    def source(self) -> str:
        """The name of the field that holds the prompt."""
        return "messages" if self.messages else "prompt" if self.prompt else "token_ids"

    @property
    def templated(self) -> bool:
        return bool(self.messages or self.apply_chat_template)

    def offered_tools(self) -> list[Tool]:
        return []

    def images(self) -> dict[str, Part]:
        """In order, by their path in the input."""
        return {
            f"messages.{turn}.content.{index}": part
            for turn, message in enumerate(self.messages or [])
            if not isinstance(message.content, str)
            for index, part in enumerate(message.content)
            if part.type == "image"
        }

    def files(self) -> dict[str, str]:
        return {f"{path}.file_id": part.file_id for path, part in self.images().items() if part.file_id}

    def inline_files(self) -> dict[str, tuple[bytes, str]]:
        return {f"{path}.url": part.inline() for path, part in self.images().items() if part.url}

    def use_file(self, option: str, file_id: str) -> None:
        part = self.images()[option.removesuffix(".url")]
        part.file_id, part.url = file_id, None
        part.model_fields_set.remove("url")

    def prompt_texts(self) -> list[str]:
        if self.prompt:
            return [self.prompt]
        # Templates may shorten the model's own earlier turns, so those do not count.
        return [message.text for message in self.messages or [] if message.role != "assistant"]
