"""Renders a conversation as transformers does. The API does it too, and cannot import transformers.

Templates leave out, or refuse, messages that they do not expect. So each template is tried on small conversations,
and a job's conversation is rewritten into the shapes that it showed. What is still left out is refused.
"""

import functools
import itertools
import json
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any, NoReturn

from stoker_schemas.base import Answer
from stoker_schemas.codec import Json
from stoker_schemas.conversations import Traits, changed, described, rewritten, with_call_ids
from stoker_schemas.errors import refused_option
from stoker_schemas.prompts import Message, Part, PromptInput
from stoker_schemas.reasoning_effort import effort_warning, with_known_effort
from stoker_schemas.tools import (
    EarlierFunctionCall,
    EarlierToolCall,
    Function,
    Tool,
    tools_as_text,
)

# These tags only mark the assistant's words for training.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})")
_END_OF_MESSAGE = "STOKER_GOES_ON_FROM_HERE"
_MARK = re.compile(r"STOKER_\d+_(?:TEXT|CALL)_\d+_")

SAMPLE_TOOL = Tool(
    function=Function(
        name="sample_tool",
        description="A sample.",
        parameters={"type": "object", "properties": {"a": {"type": "string", "description": "b"}}, "required": ["a"]},
    )
)


class ChatTemplate(Answer):
    source: str
    with_tools: str | None = None
    """Some models have another template for conversations with tools."""
    special_tokens: dict[str, str] = {}
    in_parts: bool = False
    """It reads each message's content as a list of parts, as a vision model's does."""
    tools_in_text: bool = False
    """It has no place for tools, so they are described in the system message."""

    @property
    def shows_tools(self) -> bool:
        return self.tools_in_text or "tools" in (self.with_tools or self.source)

    def render(self, request: PromptInput, warn: Callable[[str, str], None] | None = None) -> str:
        messages = request.messages or [Message(role="user", content=request.prompt or "")]
        traits = _traits(self.source, self.with_tools, tuple(self.special_tokens.items()), self.in_parts)
        try:
            text = self._rewrite_and_fill(messages, request, traits)
        except Exception as error:
            # A template is a program, and can raise anything at a conversation that it did not expect.
            raise refused_option(request.source, f"The model's chat template refused it: {error}") from None
        self._check_nothing_is_left_out(messages, request, traits, warn)
        if warn and (reason := effort_warning(self.source, request.chat_template_kwargs)):
            warn("reasoning_effort_unmet", reason)
        if not request.continue_final_message:
            return text
        before, found, after = text.rpartition(_END_OF_MESSAGE)
        if not found:
            raise refused_option("continue_final_message", "The chat template leaves the last message's text out.")
        # A template that trimmed the space after the mark would have trimmed the message too.
        return before if after.startswith(" ") else before.rstrip()

    def fill(self, messages: list[Message], tools: list[Tool], variables: Json, continues: bool = False) -> str:
        """The template's text for exactly these messages. Raises whatever the template does."""
        turns = [message.for_template(self.in_parts) for message in messages]
        if continues:
            content = turns[-1]["content"]
            holder, key = (turns[-1], "content") if isinstance(content, str) else (content[-1], "text")
            holder[key] = f"{holder.get(key, '')}{_END_OF_MESSAGE} "
        conversation = {
            "messages": turns,
            "tools": [tool.model_dump(exclude_none=True) for tool in tools] or None,
            "add_generation_prompt": not continues,
        }
        template = compiled((tools and self.with_tools) or self.source)
        return str(template.render({"documents": None, **self.special_tokens, **variables} | conversation))

    def _rewrite_and_fill(self, messages: list[Message], request: PromptInput, traits: Traits) -> str:
        tools = request.offered_tools()
        if tools and self.tools_in_text:
            messages = [Message(role="system", content=tools_as_text(tools)), *messages]
            tools, traits = [], traits._replace(calls=False)
        if not traits.undescribed_tools:
            tools = [described(tool) for tool in tools]
        messages = rewritten(messages, traits)
        variables = with_known_effort(self.source, request.chat_template_kwargs)
        return self.fill(messages, tools, variables, request.continue_final_message)

    def _check_nothing_is_left_out(
        self, messages: list[Message], request: PromptInput, traits: Traits, warn: Callable[[str, str], None] | None
    ) -> None:
        marked, marks = _marked(messages)
        try:
            shown = set(_MARK.findall(self._rewrite_and_fill(marked, request, traits)))
        except Exception:
            # The template takes the real messages and not the marked ones, which says nothing about what it shows.
            return
        for mark, index in marks.items():
            if mark in shown:
                continue
            message = messages[index]
            if not (message.tool_calls and "TEXT" in mark):
                option = f"messages.{index}" if request.messages else "prompt"
                raise refused_option(option, f"The model's chat template would leave this {message.role} message out.")
            # The model itself writes such text, so refusing it would end a conversation that it began.
            if warn:
                warn("text_left_out", "The chat template leaves out the text beside an earlier tool call.")


@functools.lru_cache(64)
def compiled(source: str) -> Any:
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def raise_exception(message: str) -> NoReturn:
        raise ValueError(message)

    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    # Jinja's own filter escapes HTML and sorts keys.
    jinja.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    jinja.globals.update(
        raise_exception=raise_exception, strftime_now=lambda form: datetime.now().astimezone().strftime(form)
    )
    return jinja.from_string(_GENERATION_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true"), source))


def sample(*turns: str) -> list[Message]:
    """A conversation to try a template on. A turn is a role, or the parts of an assistant's, as in `text+call`."""
    messages: list[Message] = []
    call_ids = (f"sample{number:03}" for number in itertools.count())
    unanswered: list[str] = []
    for turn in turns:
        parts = turn.split("+")
        if "call" in parts:
            unanswered = [next(call_ids) for part in parts if part == "call"]
            function = EarlierFunctionCall(name=SAMPLE_TOOL.function.name, arguments={"a": "b"})
            message = Message(
                role="assistant",
                content="Words." if "text" in parts else "",
                reasoning="Thoughts." if "reasoning" in parts else None,
                tool_calls=[EarlierToolCall(id=call_id, function=function) for call_id in unanswered],
            )
        else:
            call_id = unanswered.pop(0) if turn == "tool" else None
            message = Message.model_validate({"role": turn, "content": "Words.", "tool_call_id": call_id})
        messages.append(message)
    return messages


@functools.lru_cache(64)
def _traits(source: str, with_tools: str | None, tokens: tuple[tuple[str, str], ...], in_parts: bool) -> Traits:
    template = ChatTemplate(source=source, with_tools=with_tools, special_tokens=dict(tokens), in_parts=in_parts)

    def shows(messages: list[Message], tool: Tool | None = None) -> bool:
        marked, marks = _marked(messages)
        try:
            text = template.fill(marked, [tool] if tool else [], {})
        except Exception:
            return False
        return all(mark in text for mark in marks)

    def shows_calls(*turns: str) -> bool:
        return shows(sample("user", *turns), SAMPLE_TOOL)

    if not shows(sample("user")):
        # It needs something that only a job can give, such as a variable.
        return Traits()
    long_ids = with_call_ids(sample("user", "call", "tool"), lambda call_id: f"call_{call_id}")
    return Traits(
        # Many templates print any role, though their model has never seen this one.
        developer_role="developer" in source and shows(sample("system", "developer", "user")),
        system_role=shows(sample("system", "user")),
        later_system_messages=shows(sample("system", "system", "user", "assistant", "system", "user")),
        repeated_roles=shows(sample("user", "user", "assistant", "assistant", "user")),
        calls=shows_calls("call", "tool"),
        any_call_ids=shows(long_ids, SAMPLE_TOOL),
        parallel_calls=shows_calls("call+call", "tool", "tool"),
        text_beside_calls=shows_calls("text+call", "tool"),
        text_before_calls=shows_calls("assistant", "call", "tool", "assistant", "user"),
        text_and_reasoning_beside_calls=shows_calls("reasoning+text+call", "tool"),
        undescribed_tools=shows(sample("user"), Tool(function=Function(name="bare"))),
    )


def _marked(messages: list[Message]) -> tuple[list[Message], dict[str, int]]:
    """The messages with a unique mark after each text and each call's name, and the message that has each mark."""
    marks: dict[str, int] = {}

    def mark(text: str, index: int, kind: str) -> str:
        name = f"STOKER_{index}_{kind}_{len(marks)}_"
        marks[name] = index
        return text + name

    marked = []
    for index, message in enumerate(messages):
        content: str | list[Part]
        if isinstance(message.content, str):
            content = message.content and mark(message.content, index, "TEXT")
        else:
            content = [changed(p, text=mark(p.text, index, "TEXT")) if p.text else p for p in message.content]
        calls = [
            changed(call, function=changed(call.function, name=mark(call.function.name, index, "CALL")))
            for call in message.tool_calls or []
        ]
        marked.append(changed(message, content=content, tool_calls=calls or None))
    return marked, marks
