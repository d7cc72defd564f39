"""An output as the content blocks of a stream. One block is open at a time."""

from collections.abc import Iterator

from stoker_schemas.codec import Json


def without_stop(text: str, stops: list[str]) -> tuple[str, str | None]:
    """The job keeps the stop string in its text, since only that tells which one it was."""
    stop = max((stop for stop in stops if text.endswith(stop)), key=len, default=None)
    return text.removesuffix(stop or ""), stop


class BlockStream:
    def __init__(self, stops: list[str], signature: str) -> None:
        self._stops = stops
        self._longest_stop = max(map(len, stops), default=0)
        self._signature = signature
        self._index = -1
        self._open: str | int | None = None
        """`thinking`, `text`, or the index of a call."""
        self._held = ""
        """Text that may turn out to be a stop string, or nothing but the space around a call."""

    def add(self, reasoning: str, text: str, calls: list[Json]) -> Iterator[Json]:
        if calls and calls[0]["index"] == self._open:
            # Whatever else the delta holds was written after this.
            yield from self._call(calls[0])
            calls = calls[1:]
        if reasoning and (self._open == "thinking" or not reasoning.isspace()):
            yield from self._start("thinking", {"type": "thinking", "thinking": "", "signature": ""})
            yield self._delta(type="thinking_delta", thinking=reasoning)
        self._held += text
        yield from self._release(keep=0 if calls else self._longest_stop)
        for call in calls:
            self._held = ""
            yield from self._call(call)

    def close(self) -> Iterator[Json]:
        self._held, _ = without_stop(self._held, self._stops)
        yield from self._release(keep=0)
        yield from self._stop()

    def _release(self, keep: int) -> Iterator[Json]:
        ready = self._held[: max(0, len(self._held) - keep)]
        if ready and (self._open == "text" or not ready.isspace()):
            self._held = self._held[len(ready) :]
            yield from self._start("text", {"type": "text", "text": ""})
            yield self._delta(type="text_delta", text=ready)

    def _call(self, call: Json) -> Iterator[Json]:
        block = {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": {}}
        yield from self._start(call["index"], block)
        if arguments := call["function"]["arguments"]:
            yield self._delta(type="input_json_delta", partial_json=arguments)

    def _start(self, name: str | int, block: Json) -> Iterator[Json]:
        if name != self._open:
            yield from self._stop()
            self._open, self._index = name, self._index + 1
            yield {"type": "content_block_start", "index": self._index, "content_block": block}

    def _stop(self) -> Iterator[Json]:
        if self._open == "thinking":
            yield self._delta(type="signature_delta", signature=self._signature)
        if self._open is not None:
            yield {"type": "content_block_stop", "index": self._index}

    def _delta(self, **delta: str) -> Json:
        return {"type": "content_block_delta", "index": self._index, "delta": delta}
