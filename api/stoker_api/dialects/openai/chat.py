"""OpenAI's chat completions."""

from collections.abc import Iterable
from typing import Any

from stoker_api.dialects.chats import CACHE_MARKS, allowed_tools, sendable_arguments, set_effort, without
from stoker_api.dialects.lookups import Lookups
from stoker_api.dialects.openai.base import FINISH_REASONS, TextCall, utf_8
from stoker_api.dialects.tgi import structure
from stoker_schemas.codec import Json
from stoker_schemas.errors import refused
from stoker_schemas.openai import ChatRequest, ResponseFormat
from stoker_schemas.tgi import TgiGrammar
from stoker_store.jobs.rows import JobRow

# The SDK adds these to a message that it has parsed, which programs then send back.
_ADDED_BY_CLIENTS = ("parsed", "parsed_arguments")


class Chat(TextCall):
    names = {
        "max_new_tokens": "max_tokens",
        "min_new_tokens": "min_tokens",
        "logprobs": "top_logprobs",
        "structured": "response_format",
    }
    id_prefix, objects = "chatcmpl", ("chat.completion", "chat.completion.chunk")

    def __init__(self, request: ChatRequest) -> None:
        super().__init__(request)
        if request.top_logprobs and not request.logprobs:
            raise refused("top_logprobs", "Needs logprobs to be true.")
        own = request.options
        if not own.get("tools") and own.get("tool_choice") == "none":
            del own["tool_choice"]
        if isinstance(name := own.get("tool_choice"), str) and name not in ("auto", "none", "required"):
            # TGI's clients name the tool this way.
            own["tool_choice"] = {"function": {"name": name}}
        if _is_list_of_objects(own.get("tools")):
            own["tools"] = [without(tool, CACHE_MARKS) for tool in own["tools"]]
        _narrow_tools(own)
        set_effort(own, request.reasoning_effort)
        most = request.max_tokens if request.max_completion_tokens is None else request.max_completion_tokens
        options = self.options | {
            "messages": [_message(message) for message in request.messages],
            "max_new_tokens": most,
            "fill_context": most is None or None,
            "logprobs": request.top_logprobs if request.logprobs else None,
            "structured": _structure(request.response_format),
        }
        self.requests = [self.job_for(request, "generation", options)]
        self._parallel = request.parallel_tool_calls
        self._for_tgi = request.model == "tgi"
        self._shows_reasoning = request.include_reasoning
        if self._for_tgi:
            # Its client reads every frame as JSON.
            self.last_frame = ""
        self._opened: set[int | tuple[int, int]] = set()
        """The choices, and the calls in them, that have been announced."""

    async def answer(self, jobs: list[Json], lookups: Lookups) -> Json:
        choices = []
        for index, output in enumerate(jobs[0]["result"]["outputs"]):
            calls = [{key: call[key] for key in ("id", "type", "function")} for call in self._calls(output)]
            message = {"role": "assistant", "content": output["text"] or (None if calls else ""), "refusal": None}
            message |= self._reasoning(output) | ({"tool_calls": calls} if calls else {})
            choices.append(_choice(index, output) | {"message": message})
        return self.whole(jobs, choices)

    def frames(self, nth: int, row: JobRow, delta: Json, result: Json) -> Iterable[Json]:
        index = delta["index"]
        changes = self._reasoning(delta) | ({"content": delta["text"]} if delta.get("text") else {})
        if calls := [self._call_part(index, call) for call in self._calls(delta)]:
            changes["tool_calls"] = calls
        if self._for_tgi:
            # Its client needs these in every chunk, where OpenAI's would string the roles together.
            changes = {"role": "assistant", "content": "", "tool_calls": None} | changes
        elif self._is_new(index):
            changes = {"role": "assistant", "content": ""} | changes
        choice = _choice(index, delta)
        if changes or choice["finish_reason"] or choice["logprobs"]:
            yield from self.chunks(row, choice | {"delta": changes}, result)

    def _reasoning(self, output: Json) -> Json:
        text = self._shows_reasoning and output.get("reasoning")
        return dict.fromkeys(("reasoning", "reasoning_content"), text) if text else {}

    def _calls(self, output: Json) -> list[Json]:
        return [call for call in output.get("tool_calls") or [] if self._parallel or call["index"] == 0]

    def _call_part(self, choice: int, call: Json) -> Json:
        if self._is_new((choice, call["index"])):
            return call
        return {"index": call["index"], "function": {"arguments": call["function"]["arguments"]}}

    def _is_new(self, part: int | tuple[int, int]) -> bool:
        new = part not in self._opened
        self._opened.add(part)
        return new


def _narrow_tools(own: Json) -> None:
    match own.get("tool_choice"):
        case {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": list(allowed)}}:
            own["tools"], own["tool_choice"] = allowed_tools(own.get("tools", []), allowed), mode
        case {"type": "allowed_tools"}:
            raise refused("tool_choice.allowed_tools", "Needs a mode and a list of tools.")


def _message(sent: Json) -> Json:
    message: Json = _without_blanks(without(sent, ("id", *CACHE_MARKS)))
    if message.get("role") == "developer":
        message["role"] = "system"
    if "reasoning_content" in message:
        message["reasoning"] = message.pop("reasoning_content")
    if _is_list_of_objects(message.get("content")):
        message["content"] = [_part(without(part, CACHE_MARKS)) for part in message["content"]]
    if _is_list_of_objects(message.get("tool_calls")):
        message["tool_calls"] = [_earlier_call(_without_blanks(call)) for call in message["tool_calls"]]
    return {"content": ""} | message if message.get("role") in ("assistant", "tool") else message


def _is_list_of_objects(value: Any) -> bool:
    """Any other list is left for validation to refuse, since it may have millions of items."""
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _earlier_call(call: Any) -> Any:
    match call:
        case {"function": {"arguments": str(arguments)} as function}:
            return call | {"function": function | {"arguments": sendable_arguments(arguments)}}
    return call


def _without_blanks(sent: Any) -> Any:
    if not isinstance(sent, dict):
        return sent
    kept = {name: value for name, value in sent.items() if value not in (None, []) and name not in _ADDED_BY_CLIENTS}
    return kept | {"function": _without_blanks(kept["function"])} if "function" in kept else kept


def _part(part: Any) -> Any:
    match part:
        case {"type": "image_url", "image_url": {"url": url}} | {"type": "image_url", "image_url": url}:
            return {"type": "image", "url": url}
        case {"type": "file", "file": {"file_id": file_id}}:
            return {"type": "image", "file_id": file_id}
    return part


def _structure(response_format: ResponseFormat | None) -> Json | None:
    if response_format is None or response_format.type == "text":
        return None
    if response_format.value is not None:
        kind = "json" if response_format.type == "json_object" else response_format.type
        return structure(TgiGrammar(type=kind, value=response_format.value), "response_format")
    if response_format.type == "json_object":
        return {"json_schema": {"type": "object"}}
    if "schema" not in response_format.json_schema:
        raise refused("response_format.json_schema.schema", "Field required.")
    return {"json_schema": response_format.json_schema["schema"]}


def _choice(index: int, output: Json) -> Json:
    scored = [_scored(token) | {"top_logprobs": list(map(_scored, token["top"]))} for token in output.get("tokens", [])]
    reason = FINISH_REASONS.get(output.get("finish_reason", ""))
    return {"index": index, "logprobs": {"content": scored} if scored else None, "finish_reason": reason}


def _scored(token: Json) -> Json:
    return {"token": token["text"], "logprob": token["logprob"], "bytes": utf_8(token["text"])}
