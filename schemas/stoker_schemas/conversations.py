"""Rewrites a conversation into the shapes that a chat template shows."""

import hashlib
import itertools
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel

from stoker_schemas.prompts import Message, Part, arguments_in
from stoker_schemas.tools import (
    Tool,
    call_as_text,
)

_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")

_Model = TypeVar("_Model", bound=BaseModel)


class Traits(NamedTuple):
    """What a template shows when it is given it."""

    developer_role: bool = True
    system_role: bool = True
    later_system_messages: bool = True
    repeated_roles: bool = True
    calls: bool = True
    any_call_ids: bool = True
    parallel_calls: bool = True
    text_beside_calls: bool = True
    text_before_calls: bool = True
    text_and_reasoning_beside_calls: bool = True
    undescribed_tools: bool = True


def rewritten(messages: list[Message], traits: Traits) -> list[Message]:
    if not traits.developer_role:
        messages = [changed(m, role="system") if m.role == "developer" else m for m in messages]
    if any(message.tool_calls or message.role == "tool" for message in messages):
        messages = _calls_rewritten(messages, traits) if traits.calls else _calls_in_text(messages)
    if not (traits.system_role and traits.later_system_messages):
        messages = _one_system_message(messages, traits.system_role)
    if not traits.repeated_roles:
        messages = _repeated_roles_joined(messages)
    return messages


def _one_system_message(messages: list[Message], has_system_role: bool) -> list[Message]:
    """All instructions come first: as a system message, or else at the start of the user's first."""
    instructions = [message for message in messages if message.role in ("system", "developer")]
    others = [message for message in messages if message.role not in ("system", "developer")]
    if not instructions:
        return messages
    if has_system_role and others:
        return [_joined(instructions, instructions[0].role), *others]
    opening = others[:1] if others and others[0].role == "user" else []
    return [_joined([*instructions, *opening], "user"), *others[len(opening) :]]


def _repeated_roles_joined(messages: list[Message]) -> list[Message]:
    joined = []
    for (role, has_calls), run in itertools.groupby(messages, lambda message: (message.role, bool(message.tool_calls))):
        if role in ("user", "assistant") and not has_calls:
            joined.append(_joined(list(run), role))
        else:
            joined.extend(run)
    return joined


def _calls_in_text(messages: list[Message]) -> list[Message]:
    rewritten = []
    names: dict[str | None, str] = {}
    for message in with_call_ids(messages, str):
        if message.tool_calls:
            names = {call.id: call.function.name for call in message.tool_calls}
            functions = [call.function for call in message.tool_calls]
            lines = [call_as_text(function.name, arguments_in(function.arguments) or {}) for function in functions]
            message = _joined([message, Message(role="assistant", content="\n".join(lines))], "assistant")
        elif message.role == "tool":
            name = message.name or names.get(message.tool_call_id, "the function")
            message = _joined([Message(role="user", content=f"Result of {name}:"), message], "user", "\n")
        rewritten.append(message)
    return rewritten


def _calls_rewritten(messages: list[Message], traits: Traits) -> list[Message]:
    if not traits.any_call_ids:
        messages = with_call_ids(messages, _short_id)
    if not traits.parallel_calls:
        messages = _one_call_at_a_time(with_call_ids(messages, str))
    rewritten = []
    for message in messages:
        if message.tool_calls and message.text:
            if not traits.text_beside_calls:
                if traits.text_before_calls:
                    rewritten.append(changed(message, tool_calls=None))
                message = changed(message, content="")
            elif message.reasoning and not traits.text_and_reasoning_beside_calls:
                message = changed(message, content=f"{message.reasoning}\n\n{message.text}", reasoning=None)
        rewritten.append(message)
    return rewritten


def _one_call_at_a_time(messages: list[Message]) -> list[Message]:
    """Each call becomes a message of its own, followed by its result."""
    turns: list[tuple[Message, list[Message]]] = []
    for message in messages:
        if message.role == "tool" and turns and turns[-1][0].tool_calls:
            turns[-1][1].append(message)
        else:
            turns.append((message, []))
    rewritten = []
    for message, results in turns:
        if not message.tool_calls:
            rewritten.append(message)
        unplaced: dict[str | None, list[Message]] = {}
        for result in results:
            unplaced.setdefault(result.tool_call_id, []).append(result)
        for call in message.tool_calls or []:
            rewritten += [changed(message, tool_calls=[call]), *unplaced.pop(call.id, [])]
            message = changed(message, content="", reasoning=None)
        rewritten += itertools.chain.from_iterable(unplaced.values())
    return rewritten


def with_call_ids(messages: list[Message], convert: Callable[[str], str]) -> list[Message]:
    """Gives every call and result an id. Results without one answer the calls in order."""
    rewritten = []
    unanswered = iter(list[str]())
    for index, message in enumerate(messages):
        if message.tool_calls:
            ids = [call.id or f"call_{index}_{place}" for place, call in enumerate(message.tool_calls)]
            calls = [changed(call, id=convert(call_id)) for call, call_id in zip(message.tool_calls, ids, strict=True)]
            message, unanswered = changed(message, tool_calls=calls), iter(ids)
        elif message.role == "tool":
            in_order = next(unanswered, f"call_{index}")
            message = changed(message, tool_call_id=convert(message.tool_call_id or in_order))
        rewritten.append(message)
    return rewritten


def _short_id(call_id: str) -> str:
    """Mistral's templates demand nine letters and digits."""
    if _SHORT_ID.fullmatch(call_id):
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:9]


def _joined(messages: list[Message], role: str, separator: str = "\n\n") -> Message:
    if len(messages) == 1:
        return changed(messages[0], role=role)
    content: str | list[Part] = separator.join(message.text for message in messages if message.text)
    if any(message.has_images for message in messages):
        content = [part for message in messages for part in message.parts]
    return changed(messages[0], role=role, content=content, tool_calls=None)


def described(tool: Tool) -> Tool:
    return changed(tool, function=changed(tool.function, description=tool.function.description or ""))


def changed(model: _Model, **changes: Any) -> _Model:
    return model.model_copy(update=changes)
