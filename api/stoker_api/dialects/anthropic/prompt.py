"""Turns the messages, tools and thinking of Anthropic's requests into a job's options."""

from stoker_api.dialects.chats import hosted_tool, read_at, set_variables, unsupported_type
from stoker_schemas.anthropic import (
    ClientTool,
    CountTokensRequest,
    ImageBlock,
    ThinkingBlock,
    ToolResultBlock,
    ToolUseBlock,
    Turn,
)
from stoker_schemas.codec import Json
from stoker_schemas.errors import refused, validated
from stoker_schemas.reasoning_effort import effort_variables
from stoker_schemas.responses import TextPart
from stoker_schemas.tokenize import TokenizeRequest

# Clients send blocks back whole, with whatever their SDK has parsed from them.
_ON_BLOCKS = ("citations", "signature", "caller", "parsed_output")
_OTHER_BLOCKS = {"user": "tool_result, ", "assistant": "thinking, tool_use, "}
_LEAST_BUDGETS = {"high": 16_384, "medium": 4096, "low": 0}


def prompt_options(request: CountTokensRequest) -> Json:
    """All that the chat template is given, but for its variables."""
    messages = [{"role": "system", "content": _content("system", request.system)}] if request.system else []
    for index, turn in enumerate(request.messages):
        messages += _messages(f"messages.{index}", turn)
    options: Json = {"messages": messages}
    if messages[-1]["role"] == "assistant" and not messages[-1].get("tool_calls"):
        options["continue_final_message"] = True
    if request.tools:
        options["tools"] = [_tool(f"tools.{index}", tool) for index, tool in enumerate(request.tools)]
    return options


def tokenize_request(request: CountTokensRequest) -> TokenizeRequest:
    set_variables(request.options, thinking_variables(request))
    return validated(TokenizeRequest, request.options | prompt_options(request) | {"model": request.model})


def thinks(request: CountTokensRequest) -> bool:
    return request.thinking is not None and request.thinking.type != "disabled"


def thinking_variables(request: CountTokensRequest) -> Json:
    effort: str | None = request.output_config.effort
    if not effort and request.thinking and (budget := request.thinking.budget_tokens):
        effort = next(name for name, least in _LEAST_BUDGETS.items() if budget >= least)
    return (effort_variables(effort) if effort else {}) | {"enable_thinking": thinks(request)}


def _messages(place: str, sent: Json) -> list[Json]:
    """A tool's result is a message of its own, before the rest of the user's turn."""
    turn = read_at(place, Turn, sent, ["id"])
    if isinstance(turn.content, str):
        return [{"role": turn.role, "content": turn.content}]
    results, parts, thoughts, calls = [], [], [], []
    for index, block in enumerate(turn.content):
        at = f"{place}.content.{index}"
        match turn.role, block.get("type"):
            case "user", "tool_result":
                results.append(_result(at, read_at(at, ToolResultBlock, block)))
            case "assistant", "thinking":
                thoughts.append(read_at(at, ThinkingBlock, block, _ON_BLOCKS).thinking)
            case "assistant", "tool_use":
                call = read_at(at, ToolUseBlock, block, _ON_BLOCKS)
                calls.append({"id": call.id, "function": {"name": call.name, "arguments": call.input}})
            case role, _:
                parts.append(_part(at, block, _OTHER_BLOCKS.get(role, "")))
    if results and not parts:
        return results
    message = {"role": turn.role, "content": parts or "", "reasoning": "".join(thoughts) or None}
    return [*results, message | {"tool_calls": calls or None}]


def _result(place: str, block: ToolResultBlock) -> Json:
    content = _content(f"{place}.content", block.content)
    if block.is_error:
        # Chat templates have no other way to tell the model.
        content = f"Error: {content}" if isinstance(content, str) else [{"type": "text", "text": "Error:"}, *content]
    return {"role": "tool", "tool_call_id": block.tool_use_id, "content": content}


def _content(place: str, content: str | list[Json]) -> str | list[Json]:
    if isinstance(content, str):
        return content
    return [_part(f"{place}.{index}", block) for index, block in enumerate(content)] or ""


def _part(place: str, block: Json, other_types: str = "") -> Json:
    if block.get("type") == "text":
        return {"type": "text", "text": read_at(place, TextPart, block, _ON_BLOCKS).text}
    if block.get("type") != "image":
        raise unsupported_type(place, block.get("type"), f"{other_types}text or image")
    match read_at(place, ImageBlock, block).source:
        case {"type": "base64", "media_type": str(media_type), "data": str(data)}:
            return {"type": "image", "url": f"data:{media_type};base64,{data}"}
        case {"type": "url", "url": url}:
            return {"type": "image", "url": url}
        case {"type": "file", "file_id": file_id}:
            return {"type": "image", "file_id": file_id}
    raise refused(f"{place}.source", "Must be of type base64 with media_type and data, or of type file with file_id.")


def _tool(place: str, sent: Json) -> Json:
    if sent.get("type") not in (None, "custom"):
        raise hosted_tool(place, sent["type"])
    tool = read_at(place, ClientTool, sent, ["eager_input_streaming"])
    function = {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
    return {"type": "function", "function": function | {"strict": tool.strict}}
