"""A job as a response object."""

from datetime import datetime

from stoker_api.dialects.chats import sendable_arguments, without
from stoker_api.dialects.openai.base import created
from stoker_api.dialects.responses.record import RECORD_KEY, Record, response_id_of
from stoker_schemas.codec import Json
from stoker_schemas.declarations import tokens_cached, tokens_used
from stoker_schemas.errors import Failure
from stoker_schemas.jobs import ENDED, Status

_STATUSES = {"running": "in_progress", "succeeded": "completed", "expired": "cancelled"}
_CUT_SHORT = ("length", "cancelled")


def response_object(job: Json, record: Record) -> Json:
    output, status = output_of(job["result"]), _STATUSES.get(job["status"], job["status"])
    is_cut = job["status"] == Status.SUCCEEDED and output.get("finish_reason") == "length"
    finished = datetime.fromisoformat(job["finished_at"]) if job["status"] == Status.SUCCEEDED else None
    return empty_response(job, record) | {
        "status": "incomplete" if is_cut else status,
        "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
        "error": _error(Failure.from_json(job["error"])) if job["status"] == Status.FAILED else None,
        "completed_at": int(finished.timestamp()) if finished else None,
        "output": output_items(job["id"], output, record),
        "usage": _usage(job["result"]) if job["status"] in ENDED else None,
    }


def empty_response(job: Json, record: Record) -> Json:
    """As it is before it has any output."""
    job_input = job["input"]
    choice = job_input.get("tool_choice", "auto")
    has_its_user = record.user and job["metadata"].get("user") == record.user
    return {
        "id": response_id_of(job["id"]),
        "object": "response",
        "created_at": created(job),
        "model": job["model"],
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "output": [],
        "usage": None,
        "background": record.background,
        "store": record.store,
        "previous_response_id": record.previous_response_id,
        "instructions": job_input["messages"][0].get("content") if record.has_instructions else None,
        "max_output_tokens": job_input.get("max_new_tokens"),
        "temperature": job_input.get("temperature"),
        "top_p": job_input.get("top_p", 1),
        "tools": [{"type": "function"} | tool["function"] for tool in job_input.get("tools", [])],
        "tool_choice": choice if isinstance(choice, str) else {"type": "function"} | choice["function"],
        "parallel_tool_calls": record.parallel_tool_calls,
        "text": {"format": _format(job_input, record)},
        "reasoning": {"effort": record.effort, "summary": None},
        "truncation": "disabled",
        "user": record.user,
        "metadata": without(job["metadata"], [RECORD_KEY, "user"] if has_its_user else [RECORD_KEY]),
    }


def output_of(result: Json | None) -> Json:
    output: Json = ((result or {}).get("outputs") or [{}])[0]
    return output


def output_items(job_id: str, output: Json, record: Record) -> list[Json]:
    """As the output grows, only the last item does, and new ones follow it.

    Text may come after a call, and reasoning after text. So calls, and such reasoning, wait for the output's end.
    """
    key, text, reason = job_id.removeprefix("job_"), output.get("text") or "", output.get("finish_reason")
    late_reasoning = output.get("late_reasoning") or ""
    reasoning = (output.get("reasoning") or "").removesuffix(late_reasoning)
    calls = _calls(output, record) if reason else []
    items = [_reasoning_item(f"rs_{key}", reasoning)] if _has_words(reasoning) else []
    if _has_words(text) or (reason and not calls and (text or reason not in _CUT_SHORT)):
        part: Json = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
        items.append({"id": f"msg_{key}", "type": "message", "role": "assistant", "content": [part]})
    if reason and _has_words(late_reasoning):
        items.append(_reasoning_item(f"rs_{key}_1", late_reasoning))
    for call in calls:
        items.append(
            {"id": f"fc_{key}_{call['index']}", "type": "function_call", "call_id": call["id"]} | call["function"]
        )
    for item in items:
        item["status"] = "completed"
    if items and (reason is None or reason in _CUT_SHORT):
        items[-1]["status"] = "incomplete" if reason else "in_progress"
    return items


def conversation_after(job: Json, record: Record) -> list[Json]:
    """The messages that a response which follows this one starts with."""
    output = output_of(job["result"])
    text = output.get("text") or ""
    turn: Json = {"role": "assistant", "content": text, "reasoning": output.get("reasoning")}
    if calls := _calls(output, record):
        turn["content"] = text if _has_words(text) else ""
        turn["tool_calls"] = [_earlier_call(call) for call in calls]
    return [*job["input"]["messages"][1 if record.has_instructions else 0 :], turn]


def _earlier_call(call: Json) -> Json:
    function = call["function"]
    return {"id": call["id"], "function": function | {"arguments": sendable_arguments(function["arguments"])}}


def _calls(output: Json, record: Record) -> list[Json]:
    calls: list[Json] = output.get("tool_calls") or []
    return calls if record.parallel_tool_calls else calls[:1]


def _has_words(text: str) -> bool:
    return bool(text) and not text.isspace()


def _reasoning_item(item_id: str, text: str) -> Json:
    return {"id": item_id, "type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": text}]}


def _format(job_input: Json, record: Record) -> Json:
    if record.format_type != "json_schema":
        return {"type": record.format_type}
    schema = job_input.get("structured", {}).get("json_schema")
    return {"type": "json_schema", "name": record.format_name, "schema": schema, "strict": True}


def _error(failure: Failure) -> Json:
    """OpenAI's codes are a closed list."""
    return {"code": "server_error" if failure.code.status >= 500 else "invalid_prompt", "message": failure.message}


def _usage(result: Json | None) -> Json:
    read, written = tokens_used(result)
    return {
        "input_tokens": read,
        "input_tokens_details": {"cached_tokens": tokens_cached(result), "cache_write_tokens": 0},
        "output_tokens": written,
        # A job does not count them apart, and clients need a number.
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": read + written,
    }
