"""Makes one output's deltas from its tokens."""

from collections.abc import Callable, Sequence
from typing import Any

from stoker_schemas.codec import Json, dumps, loads
from stoker_schemas.events import coalesce
from stoker_schemas.tools import extend_calls
from stoker_workers.text.detokenizer import Detokenizer
from stoker_workers.text.parsing import Splitter


class DeltaBuilder:
    """Like the detokenizer's, its state depends only on the tokens."""

    def __init__(
        self,
        index: int,
        detokenizer: Detokenizer,
        echo: str,
        splitter: Splitter | None,
        parsers: dict[str, Callable[[str], Any]],
    ) -> None:
        self._index, self.detokenizer, self._echo = index, detokenizer, echo
        self._splitter, self._parsers = splitter, parsers
        self.text = ""
        self.calls: list[Json] = []
        self.parse_errors: dict[str, str] = {}

    def feed(self, tokens: Sequence[int]) -> Json:
        """Takes at least one token. The delta has those that came before the end."""
        if self._splitter:
            parts = [self._split(self._splitter, token) for token in tokens if not self.detokenizer.finish_reason]
            delta: Json = coalesce([{"deltas": [part]} for part in parts])["deltas"][0]
        else:
            text, count = self.detokenizer.feed(tokens)
            delta = {"index": self._index, "text": text, "token_ids": list(tokens[:count])}
        self.text += delta["text"]
        extend_calls(self.calls, delta.get("tool_calls", []))
        reason = delta["finish_reason"] = self.detokenizer.finish_reason
        if reason and reason != "length" and self.calls:
            delta["finish_reason"] = "tool_call"
        if self._parsers and reason:
            delta["parsed"] = {name: self._parse(name) for name in self._parsers}
        if self._echo:
            delta["text"], self._echo = self._echo + delta["text"], ""
        return delta

    def _split(self, splitter: Splitter, token: int) -> Json:
        text, _ = self.detokenizer.feed([token])
        return {"index": self._index, "token_ids": [token]} | splitter.feed(
            text, token, bool(self.detokenizer.finish_reason)
        )

    def _parse(self, name: str) -> Any:
        try:
            return loads(dumps(self._parsers[name](self.text)))
        except ValueError as error:
            self.parse_errors[name] = str(error)
            return None
