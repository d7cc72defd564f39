"""How the deltas of a text job add up to its outputs."""

from typing import Any

from stoker_schemas.codec import Json
from stoker_schemas.progress import Rule
from stoker_schemas.tools import extend_calls


class Deltas(Rule):
    """Each delta extends the output at its `index`."""

    name = "deltas"
    types = (list, tuple)

    def fold(self, target: Json, field: str, value: Any) -> None:
        for delta in value:
            outputs = target.setdefault(field, [])
            while len(outputs) <= delta["index"]:
                outputs.append({"text": "", "token_ids": [], "finish_reason": None})
            _extend(outputs[delta["index"]], delta)

    def coalesce(self, merged: Json, key: str, value: Any) -> None:
        deltas = merged.setdefault(key, [])
        for delta in value:
            for earlier in deltas:
                if earlier["index"] == delta["index"]:
                    break
            else:
                deltas.append(earlier := {"index": delta["index"]})
            _extend(earlier, delta)

    def closing(self, result: Json) -> list[Json]:
        """Marks every unfinished output as cancelled."""
        return [
            {"index": index, "text": "", "token_ids": [], "finish_reason": "cancelled"}
            for index, output in enumerate(result.get(self.into or "", ()))
            if output.get("finish_reason") is None
        ]


def _extend(output: Json, delta: Json) -> None:
    for key, value in delta.items():
        if key in ("finish_reason", "parsed"):
            output[key] = value
        elif key == "tool_calls":
            extend_calls(output.setdefault(key, []), value)
        elif key in output and key != "index":
            output[key] += value
        elif key != "index":
            output[key] = value[:]
