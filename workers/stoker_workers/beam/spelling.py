"""A beam's text, and the endings that only its text shows: stop strings and word boundaries."""

import functools
import re
from collections.abc import Callable, Sequence

import regex  # type: ignore[import-untyped]

from stoker_workers.beam.plan import Beam, Plan, Prefix

Decode = Callable[[Sequence[int], bool], str]
"""Takes tokens, and whether to skip the special ones."""

_CONTEXT_TOKENS = 4
_BROKEN = "\ufffd"
_WORD_END = re.compile(r"(?<=\S)\s")
_TRAILING_MARKS = regex.compile(r"(?r)[\p{P}\s]+\Z")


class Spelling:
    def __init__(self, plan: Plan, decode: Decode) -> None:
        self._plan, self._decode = plan, decode
        # A token is at least a byte, so a new stop string lies within this many of the last.
        self._window = max((len(stop.encode()) for stop in plan.stop), default=0) + 2 * _CONTEXT_TOKENS
        self.opens_with_space = functools.cache(lambda token: self._decoded((token,))[:1].isspace())

    def text(self, beam: Beam) -> str:
        plan, tokens = self._plan, beam.tokens
        text = self._written(tokens[:-1] if tokens[-1] in plan.endings and not plan.include_stop else tokens)
        if beam.finish_reason is None:
            return text.rstrip(_BROKEN)
        if found := [(start, start + len(stop)) for stop in plan.stop if (start := text.find(stop)) >= 0]:
            text = text[: min(found)[plan.include_stop]]
        return text[: self._word_end(tokens, text)]

    def identity(self, beam: Beam) -> str:
        """Beams for which this is equal count as one."""
        text = self.text(beam)
        # The rest of a word is not the next word, though only a space may tell them apart.
        return _TRAILING_MARKS.sub("", text) if self._plan.suggests_words else text.strip()

    def stops(self, tokens: Prefix) -> bool:
        """Whether the last token ends a beam that was live before it."""
        if self._plan.stop:
            is_long = len(tokens) > self._window + len(self._plan.healed)
            recent = self._decoded(tokens[-self._window :]) if is_long else self._written(tokens)
            if any(stop in recent for stop in self._plan.stop):
                return True
        return self._may_end_word(len(tokens) - 1) and self._word_end(tokens, self._written(tokens)) is not None

    def ends_at_space(self, tokens: Prefix) -> bool:
        """Whether every token that opens with whitespace would end this beam, all with the same text."""
        return self._may_end_word(len(tokens)) and bool(self._written(tokens)[-1:].strip())

    def _may_end_word(self, length: int) -> bool:
        return self._plan.end_on_whitespace and length >= max(self._plan.least, 1)

    def _word_end(self, tokens: Prefix, text: str) -> int | None:
        if not self._may_end_word(len(tokens) - 1):
            return None
        required = self._written(tokens[: max(self._plan.least, 1)]).rstrip(_BROKEN)
        return found.start() if (found := _WORD_END.search(text, len(required))) else None

    def _written(self, tokens: Prefix) -> str:
        """Of a beam from its start."""
        return self._decoded(tokens)[self._plan.healed_characters :]

    def _decoded(self, tokens: Prefix) -> str:
        context, skipped = self._context
        return self._decode(context + tokens, self._plan.skip_special_tokens)[skipped:]

    @functools.cached_property
    def _context(self) -> tuple[Prefix, int]:
        """The end of the prompt, which decides whether the first token starts with a space, and its text's length."""
        tokens = tuple(self._plan.prompt[-_CONTEXT_TOKENS:])
        text = self._decode(tokens, self._plan.skip_special_tokens)
        return ((), 0) if text.endswith(_BROKEN) else (tokens, len(text))
