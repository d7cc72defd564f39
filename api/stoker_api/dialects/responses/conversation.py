"""Turns a response's input items into a job's messages."""

from stoker_api.dialects.chats import read_at, sendable_arguments, unsupported_type
from stoker_schemas.codec import Json
from stoker_schemas.responses import (
    FunctionCallItem,
    FunctionOutputItem,
    ImagePart,
    MessageItem,
    ReasoningItem,
    RefusalPart,
    TextPart,
)

# Clients send output items back whole, with whatever their SDK has parsed from them.
_ON_ITEMS = ("id", "status", "phase", "caller", "parsed_arguments")
_ON_PARTS = ("id", "annotations", "logprobs", "parsed", "detail")


def messages_in(items: str | list[Json]) -> list[Json]:
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    messages: list[Json] = []
    for index, item in enumerate(items):
        message = _message(f"input.{index}", item)
        # Reasoning, text and calls are items of their own, and one turn to a chat template.
        if message["role"] == "assistant" and messages and messages[-1]["role"] == "assistant":
            _extend(messages[-1], message)
        else:
            messages.append(message)
    return messages


def _message(place: str, item: Json) -> Json:
    match item.get("type") or "message":
        case "message":
            said = read_at(place, MessageItem, item, _ON_ITEMS)
            role = "system" if said.role == "developer" else said.role
            return {"role": role, "content": _content(f"{place}.content", said.content)}
        case "reasoning":
            thought = read_at(place, ReasoningItem, item, _ON_ITEMS)
            field, parts = ("content", thought.content) if thought.content else ("summary", thought.summary)
            texts = [read_at(f"{place}.{field}.{index}", TextPart, part).text for index, part in enumerate(parts)]
            return {"role": "assistant", "content": "", "reasoning": "\n\n".join(texts)}
        case "function_call":
            call = read_at(place, FunctionCallItem, item, _ON_ITEMS)
            function = {"name": call.name, "arguments": sendable_arguments(call.arguments)}
            return {"role": "assistant", "content": "", "tool_calls": [{"id": call.call_id, "function": function}]}
        case "function_call_output":
            result = read_at(place, FunctionOutputItem, item, _ON_ITEMS)
            content = _content(f"{place}.output", result.output)
            return {"role": "tool", "tool_call_id": result.call_id, "name": result.name, "content": content}
        case other:
            raise unsupported_type(place, other, "message, reasoning, function_call or function_call_output")


def _extend(turn: Json, more: Json) -> None:
    if not turn["content"]:
        turn["content"] = more["content"]
    elif more["content"]:
        turn["content"] = _as_parts(turn["content"])
        turn["content"] += _as_parts(more["content"])
    if more.get("reasoning"):
        turn["reasoning"] = turn.get("reasoning", "") + more["reasoning"]
    if more.get("tool_calls"):
        turn.setdefault("tool_calls", []).extend(more["tool_calls"])


def _as_parts(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _content(place: str, content: str | list[Json]) -> str | list[Json]:
    if isinstance(content, str):
        return content
    return [_part(f"{place}.{index}", part) for index, part in enumerate(content)] or ""


def _part(place: str, part: Json) -> Json:
    match part.get("type"):
        case "input_text" | "output_text":
            return {"type": "text", "text": read_at(place, TextPart, part, _ON_PARTS).text}
        case "refusal":
            return {"type": "text", "text": read_at(place, RefusalPart, part, _ON_PARTS).refusal}
        case "input_image":
            image = read_at(place, ImagePart, part, _ON_PARTS)
            return {"type": "image", "url": image.image_url, "file_id": image.file_id}
        case other:
            raise unsupported_type(place, other, "input_text, output_text, refusal or input_image")
