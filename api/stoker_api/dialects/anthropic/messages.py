"""Anthropic's messages."""

from collections.abc import Iterable

from stoker_api.dialects.anthropic.blocks import BlockStream, without_stop
from stoker_api.dialects.anthropic.prompt import prompt_options, thinking_variables, thinks
from stoker_api.dialects.chats import read_at, set_variables
from stoker_api.dialects.lookups import Lookups
from stoker_api.dialects.openai.base import OpenAiCall, temperature_meant
from stoker_schemas.anthropic import MessagesRequest, OutputFormat
from stoker_schemas.codec import Json
from stoker_schemas.declarations import tokens_cached, tokens_used
from stoker_schemas.errors import refused
from stoker_schemas.prompts import arguments_in
from stoker_store.jobs.rows import JobRow


class Messages(OpenAiCall):
    names = {"max_new_tokens": "max_tokens", "stop": "stop_sequences", "structured": "output_config.format"}
    names_events = True

    def __init__(self, request: MessagesRequest) -> None:
        if "thread" in request.options:
            raise refused("thread", "Threads are not stored. Send the whole conversation.")
        set_variables(request.options, thinking_variables(request))
        options = prompt_options(request) | {
            "max_new_tokens": request.max_tokens,
            # Clients must send a maximum, and their defaults are larger than many a model's context.
            "fill_context": True,
            "temperature": temperature_meant(request),
            "stop": request.stop_sequences,
            "include_stop": bool(request.stop_sequences),
            "tool_choice": _tool_choice(request),
            "structured": _structure(request),
            "n": 1,
        }
        self.requests = [self.job_for(request, "generation", options)]
        self.stream = request.stream
        self._stops = request.stop_sequences
        self._max_tokens = request.max_tokens
        self._parallel = not request.tool_choice.disable_parallel_tool_use
        # Programs that ask for no thinking read the first block as text, and some models always reason.
        self._shows_thinking = thinks(request) and not (request.thinking and request.thinking.display == "omitted")
        self._blocks: BlockStream | None = None

    async def answer(self, jobs: list[Json], lookups: Lookups) -> Json:
        [job] = jobs
        output = job["result"]["outputs"][0]
        content: list[Json] = []
        if (reasoning := self._reasoning(output)).strip():
            content.append({"type": "thinking", "thinking": reasoning, "signature": job["id"]})
        text, _ = without_stop(output["text"], self._stops)
        if text.strip():
            content.append({"type": "text", "text": text})
        content += map(_tool_use, self._calls(output))
        return _message(job["id"], job["model"], job["result"]) | {"content": content} | self._ending(job["result"])

    def frames(self, nth: int, row: JobRow, delta: Json, result: Json) -> Iterable[Json]:
        if self._blocks is None:
            self._blocks = BlockStream(self._stops, signature=row.id)
            yield {"type": "message_start", "message": _message(row.id, row.model, result)}
        yield from self._blocks.add(self._reasoning(delta), delta.get("text") or "", self._calls(delta))

    def closing_frames(self, jobs: list[Json]) -> Iterable[Json]:
        result = jobs[0]["result"]
        if self._blocks:
            yield from self._blocks.close()
        yield {"type": "message_delta", "delta": self._ending(result), "usage": _usage(result)}
        yield {"type": "message_stop"}

    def field_name(self, option: str, rest: str) -> str:
        # The job's messages have other places than the caller's.
        rest = "" if option == "messages" else rest.replace(".function.parameters", ".input_schema", 1)
        return super().field_name(option, rest.replace(".function", "", 1))

    def _reasoning(self, output: Json) -> str:
        return (output.get("reasoning") or "") if self._shows_thinking else ""

    def _calls(self, output: Json) -> list[Json]:
        return [call for call in output.get("tool_calls") or [] if self._parallel or call["index"] == 0]

    def _ending(self, result: Json) -> Json:
        output, reason, stop = result["outputs"][0], "end_turn", None
        if output["finish_reason"] == "length":
            reason = "max_tokens" if tokens_used(result)[1] >= self._max_tokens else "model_context_window_exceeded"
        elif output["finish_reason"] == "tool_call":
            reason = "tool_use"
        elif output["finish_reason"] == "stop":
            stop = without_stop(output["text"] or output.get("reasoning") or "", self._stops)[1]
        return {"stop_reason": "stop_sequence" if stop else reason, "stop_sequence": stop}


def _tool_choice(request: MessagesRequest) -> str | Json | None:
    choice = request.tool_choice
    if choice.type == "tool":
        return {"function": {"name": choice.name}}
    if choice.type == "any":
        return "required"
    return choice.type if request.tools else None


def _structure(request: MessagesRequest) -> Json | None:
    if not (given := request.output_config.format or request.output_format):
        return None
    read_at("output_config.format", OutputFormat, given, ["schema"])
    if "schema" not in given:
        raise refused("output_config.format.schema", "Field required.")
    return {"json_schema": given["schema"]}


def _tool_use(call: Json) -> Json:
    name, written = call["function"]["name"], call["function"]["arguments"]
    arguments = arguments_in(written)
    given = {"invalid_json": written} if arguments is None else arguments
    return {"type": "tool_use", "id": call["id"], "name": name, "input": given}


def _message(job_id: str, model: str, result: Json) -> Json:
    return {
        "id": f"msg_{job_id.removeprefix('job_')}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": _usage(result),
    }


def _usage(result: Json) -> Json:
    (read, written), cached = tokens_used(result), tokens_cached(result)
    return {
        "input_tokens": read - cached,
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": written,
    }
