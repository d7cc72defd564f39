"""Turns one output's tokens into text as they come, and decides where it ends."""

from collections.abc import Callable, Sequence

from tokenizers.decoders import DecodeStream

from stoker_schemas.text import TextInput
from stoker_workers.text.vocabulary import BaseVocabulary

_CONTEXT_TOKENS = 4

StoppingRule = Callable[[str, list[int]], bool]
"""Given the output's text and tokens so far, says whether it ends here."""


def ending_tokens(job_input: TextInput, vocabulary: BaseVocabulary) -> dict[int, str]:
    """The tokens that end an output, each with its finish reason."""
    eos = () if job_input.ignore_eos else job_input.eos_token_id or vocabulary.eos
    return dict.fromkeys(eos, "eos") | dict.fromkeys(job_input.stop_token_ids, "stop")


class Detokenizer:
    """What it gives out depends only on the tokens, so feeding it a resumed job's tokens restores it."""

    def __init__(
        self,
        job_input: TextInput,
        vocabulary: BaseVocabulary,
        prompt: Sequence[int],
        most: int,
        rules: Sequence[StoppingRule] = (),
        skipped: int = 0,
    ) -> None:
        """The first `skipped` characters are the end of a healed prompt, and no part of the output."""
        self._skipped = skipped
        self._input, self._backend, self._most = job_input, vocabulary.backend, most
        self._endings = ending_tokens(job_input, vocabulary)
        self.written = 0
        self.finish_reason: str | None = None
        # The end of the prompt decides whether the first token starts with a space.
        context = list(prompt[-_CONTEXT_TOKENS:])
        whole = not self._backend.decode(context, job_input.skip_special_tokens).endswith("\ufffd")
        self._stream = DecodeStream(context if whole else [], job_input.skip_special_tokens)
        self._undecoded: list[int] = []
        self._held = ""
        self._rules, self._text = rules, ""
        self._tokens: list[int] = []

    def feed(self, tokens: Sequence[int]) -> tuple[str, int]:
        """The text that is now safe to show, and how many of the tokens came before the end."""
        text, before = "", self.written
        for token in tokens:
            if self.finish_reason:
                break
            self.written += 1
            ending = self._endings.get(token)
            piece = self._decode(token) if ending is None or self._input.include_stop else ""
            if self._skipped:
                piece, self._skipped = piece[self._skipped :], max(0, self._skipped - len(piece))
            if self._rules and not ending and self._a_rule_stops(token, piece):
                ending = "stop"
            self.finish_reason = ending or ("length" if self.written >= self._most else None)
            if self.finish_reason and self._undecoded:
                piece += self._backend.decode(self._undecoded, self._input.skip_special_tokens)
            text += self._past_stops(piece) if self._input.stop else piece
        return text, self.written - before

    def _a_rule_stops(self, token: int, piece: str) -> bool:
        self._text += piece
        self._tokens.append(token)
        return any(rule(self._text, self._tokens) for rule in self._rules)

    def _decode(self, token: int) -> str:
        """Empty while a character is incomplete."""
        self._undecoded.append(token)
        try:
            piece: str | None = self._stream.step(self._backend, token)
        except Exception:
            # The library raises a bare Exception when a token changes text that it has already given out.
            self._stream = DecodeStream([], self._input.skip_special_tokens)
            piece = self._backend.decode(self._undecoded, self._input.skip_special_tokens)
        if piece is not None:
            self._undecoded.clear()
        return piece or ""

    def _past_stops(self, piece: str) -> str:
        """Holds back the text that may turn out to start a stop string, unless that would be shown anyway."""
        text, stops, included = self._held + piece, self._input.stop, self._input.include_stop
        if found := [(start, start + len(stop)) for stop in stops if (start := text.find(stop)) >= 0]:
            self.finish_reason = "stop"
            return text[len(self._held) : min(found)[1]] if included else text[: min(found)[0]]
        cut = len(text)
        if not self.finish_reason:
            cut = next((at for at in range(cut) if any(stop.startswith(text[at:]) for stop in stops)), cut)
        self._held = text[cut:]
        return piece if included else text[:cut]
