"""Creating a response."""

from collections.abc import Iterable, Sequence

from stoker_api.dialects.chats import allowed_tools, hosted_tool, read_at, set_effort, without
from stoker_api.dialects.lookups import Lookups
from stoker_api.dialects.openai.base import OpenAiCall, temperature_meant
from stoker_api.dialects.openai.vllm_names import rename_vllm_fields
from stoker_api.dialects.responses.conversation import messages_in
from stoker_api.dialects.responses.events import ResponseEvents, error_event
from stoker_api.dialects.responses.objects import response_object
from stoker_api.dialects.responses.record import RECORD_KEY, Record
from stoker_schemas.codec import Json
from stoker_schemas.errors import Failure, refused
from stoker_schemas.responses import ResponseRequest, TextFormat
from stoker_schemas.tools import Function
from stoker_store.jobs.rows import JobRow

_NO_LOGPROBS = "Log-probabilities come only from /v1/chat/completions and from jobs."
_NOT_SERVED = {
    "conversation": "Conversations are not stored. Use previous_response_id.",
    "prompt": "Prompts are not stored. Use instructions and input.",
    "logprobs": _NO_LOGPROBS,
    "prompt_logprobs": _NO_LOGPROBS,
}


class ResponseCall(OpenAiCall):
    names = {"messages": "input", "max_new_tokens": "max_output_tokens", "structured": "text.format"}
    names_events = True

    def __init__(self, request: ResponseRequest, earlier: Sequence[Json] = ()) -> None:
        """`earlier` is the conversation up to the end of the previous response."""
        own = request.options
        _check_is_served(request, own)
        self.names = {**self.names, **rename_vllm_fields(own, is_chat=True)}
        set_effort(own, request.reasoning.effort)
        text_format = read_at("text.format", TextFormat, request.text.format, ["schema"])
        instructions = [{"role": "system", "content": request.instructions}] if request.instructions else []
        options = _tool_options(request) | {
            "messages": [*instructions, *earlier, *messages_in(request.input)],
            "max_new_tokens": request.max_output_tokens,
            "fill_context": True,
            "temperature": temperature_meant(request),
            "structured": _structure(text_format, request.text.format.get("schema")),
            "n": 1,
            "echo": False,
        }
        self.record = Record(
            has_instructions=bool(instructions),
            previous_response_id=request.previous_response_id,
            background=request.background,
            store=request.store,
            parallel_tool_calls=request.parallel_tool_calls,
            effort=request.reasoning.effort,
            format_type=text_format.type,
            format_name=text_format.name,
            user=request.safety_identifier or request.user,
        )
        request.metadata = request.metadata | {RECORD_KEY: self.record.model_dump(exclude_defaults=True)}
        self.requests = [self.job_for(request, "generation", options)]
        self.stream = request.stream
        self._events: ResponseEvents | None = None

    async def answer(self, jobs: list[Json], lookups: Lookups) -> Json:
        return response_object(jobs[0], self.record)

    def frames(self, nth: int, row: JobRow, delta: Json, result: Json) -> Iterable[Json]:
        self._events = self._events or ResponseEvents(row.to_json(), self.record)
        return self._events.so_far(result)

    def closing_frames(self, jobs: list[Json]) -> Iterable[Json]:
        return (self._events or ResponseEvents(jobs[0], self.record)).to_the_end(jobs[0])

    def error_frame(self, failure: Failure, body: Json) -> Json:
        return error_event(failure, self._events.last_number if self._events else -1)

    def field_name(self, option: str, rest: str) -> str:
        # The messages have other places than the items that they were made of.
        return super().field_name(option, "" if option == "messages" else rest.replace(".function", "", 1))


def _check_is_served(request: ResponseRequest, own: Json) -> None:
    for name, reason in _NOT_SERVED.items():
        if name in own:
            raise refused(name, reason)
    if "message.output_text.logprobs" in request.include:
        raise refused("include", _NO_LOGPROBS)
    if RECORD_KEY in request.metadata:
        raise refused(f"metadata.{RECORD_KEY}", "Is set by this route.")
    if not (request.input or request.instructions or request.previous_response_id):
        raise refused("input", "Field required.")


def _tool_options(request: ResponseRequest) -> Json:
    tools = [_tool(f"tools.{index}", tool) for index, tool in enumerate(request.tools)]
    choice = request.tool_choice
    match choice:
        case {"type": "function", "name": name}:
            choice = {"function": {"name": name}}
        case {"type": "allowed_tools", "mode": mode, "tools": list(allowed)}:
            tools, choice = allowed_tools(tools, allowed), mode
        case {"type": "function" | "allowed_tools"}:
            raise refused("tool_choice", "A function needs a name, and allowed_tools a mode and a list of tools.")
        case dict():
            raise hosted_tool("tool_choice", choice.get("type"))
    return {"tools": tools, "tool_choice": choice} if tools or choice not in ("auto", "none") else {}


def _tool(place: str, tool: Json) -> Json:
    if tool.get("type") != "function":
        raise hosted_tool(place, tool.get("type"))
    # With no tool search, every tool is shown from the start.
    fields = tool if tool.get("defer_loading") else without(tool, ["defer_loading"])
    function = read_at(place, Function, fields, ["output_schema"])
    return {"type": "function", "function": function.model_dump(exclude_none=True)}


def _structure(text_format: TextFormat, schema: object) -> Json | None:
    if schema is not None and text_format.type != "json_schema":
        raise refused("text.format.schema", f"Needs the type json_schema (got {text_format.type}).")
    if text_format.type == "text":
        return None
    if text_format.type == "json_object":
        return {"json_schema": {"type": "object"}}
    if schema is None:
        raise refused("text.format.schema", "Field required.")
    return {"json_schema": schema}
