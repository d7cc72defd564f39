"""The structures of Mistral's calls and reasoning. vLLM has them only for another grammar engine."""

from typing import Any

from stoker_schemas.codec import Json
from stoker_schemas.generation import GenerationInput
from stoker_schemas.tools import NamedTool, Tool

_CALLS, _ARGUMENTS, _THINK, _END_THINK = "[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]"


def calls_form(job: GenerationInput, demanded: bool, backend: Any) -> Json | None:
    """None if nothing is asked of the job's calls. `backend` is the `tokenizers` form of the vocabulary."""
    if not (demanded or any(map(job.is_strict, job.tools))):
        return None
    tools, only_one = job.tools, False
    if isinstance(choice := job.tool_choice, NamedTool):
        tools, only_one = [tool for tool in tools if tool.function.name == choice.function.name], True
    in_a_list = backend.token_to_id(_ARGUMENTS) is None
    calls = _listed_calls(job, tools, only_one) if in_a_list else _named_call(job, tools, backend)
    tag = {"type": "tag", "begin": _CALLS, "content": calls, "end": "]" if in_a_list else ""}
    if not demanded:
        return {"type": "triggered_tags", "triggers": [_CALLS], "tags": [tag], "stop_after_first": in_a_list}
    form = tag | {"begin": _token(_CALLS, backend)}
    return form if in_a_list or only_one else {"type": "plus", "content": form}


def after_reasoning(form: Json, backend: Any) -> Json:
    """These models may answer without reasoning, so the engine cannot wait for its end to start a structure."""
    reasoning = {
        "type": "tag",
        "begin": _token(_THINK, backend),
        "content": {"type": "any_tokens"},
        "end": _token(_END_THINK, backend),
    }
    return _sequence({"type": "optional", "content": reasoning}, form)


def _listed_calls(job: GenerationInput, tools: list[Tool], only_one: bool) -> Json:
    """Before version 11 of the tokenizer: `[{"name": "tide", "arguments": {}}]`, less its closing bracket."""
    tags = [
        {
            "type": "tag",
            "begin": f'{{"name": "{tool.function.name}", "arguments": ',
            "content": _arguments(job, tool),
            "end": "}",
        }
        for tool in tools
    ]
    calls = {
        "type": "tags_with_separator",
        "separator": ", ",
        "tags": tags,
        "at_least_one": True,
        "stop_after_first": only_one,
    }
    return _sequence({"type": "regex", "pattern": r" ?\["}, calls)


def _named_call(job: GenerationInput, tools: list[Tool], backend: Any) -> Json:
    """From version 11 on: `tide[ARGS]{}`."""
    marker = _token(_ARGUMENTS, backend)
    calls = [_sequence({"type": "const_string", "value": t.function.name}, marker, _arguments(job, t)) for t in tools]
    return {"type": "or", "elements": calls}


def _arguments(job: GenerationInput, tool: Tool) -> Json:
    schema = tool.function.parameters if job.is_strict(tool) else None
    return {"type": "json_schema", "json_schema": schema or {"type": "object"}}


def _token(text: str, backend: Any) -> Json:
    """The parser knows a marker by its token, and would miss one that the model spelled with others."""
    return {"type": "token", "token": backend.token_to_id(text)}


def _sequence(*elements: Json) -> Json:
    return {"type": "sequence", "elements": list(elements)}
