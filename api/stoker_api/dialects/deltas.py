"""Reads a job's events as text that only grows, which is all that a dialect's stream can say."""

from typing import Any

from stoker_schemas.codec import Json
from stoker_schemas.errors import Code, Failure
from stoker_schemas.events import fold
from stoker_schemas.kinds import RULES
from stoker_schemas.text import Output

_OUTPUTS = RULES["deltas"].into or "deltas"
# As in folding, every other field of an output only grows at its end.
_APPENDED = [name for name in Output.model_fields if name not in ("finish_reason", "parsed", "tool_calls")]


class DeltaReader:
    def __init__(self) -> None:
        self.result: Json = {}

    def after(self, type_: str, data: Json) -> list[Json]:
        """The deltas that an event adds. A transcription counts as one output."""
        if type_ == "progress":
            fold(self.result, data)
            return [{"index": 0, "text": data["text"]}] if "text" in data else data.get("deltas", [])
        if "result" not in data:
            return []
        old, new = _outputs(self.result), _outputs(data["result"] or {})
        self.result = data["result"] or {}
        count = max(len(old), len(new))
        deltas = [{"index": index} | _since(_at(old, index), _at(new, index)) for index in range(count)]
        return [delta for delta in deltas if len(delta) > 1]


def _outputs(result: Json) -> list[Json]:
    outputs: list[Json] = result.get(_OUTPUTS, [{"text": result.get("text")}])
    return outputs


def _at(items: list[Json], index: int) -> Json:
    return items[index] if index < len(items) else {}


def _since(old: Json, new: Json) -> Json:
    delta = {key: rest for key in _APPENDED if (rest := _rest(old.get(key), new.get(key)))}
    old_calls, new_calls = old.get("tool_calls") or [], new.get("tool_calls") or []
    _rest([call["id"] for call in old_calls], [call["id"] for call in new_calls])
    for index, call in enumerate(new_calls):
        rest = _rest(_at(old_calls, index).get("function", {}).get("arguments"), call["function"]["arguments"])
        if rest or index >= len(old_calls):
            delta.setdefault("tool_calls", []).append(call | {"function": call["function"] | {"arguments": rest or ""}})
    if new.get("finish_reason") and not old.get("finish_reason"):
        delta["finish_reason"] = new["finish_reason"]
    return delta


def _rest(old: Any, new: Any) -> Any:
    if not old:
        return new
    if (new or ())[: len(old)] != old:
        raise Failure(Code.TAKEN_BACK, "The job changed workers, and had to take back text that was already sent.")
    return new[len(old) :]
