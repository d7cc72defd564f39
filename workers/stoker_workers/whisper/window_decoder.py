"""Hears one job's windows: decodes each until the text is sound and covers its speech."""

import asyncio
import math
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from stoker_schemas.errors import Code, refused_option
from stoker_schemas.whisper import WhisperInput
from stoker_workers.runner import Work
from stoker_workers.whisper import alignment, beams, seams
from stoker_workers.whisper.languages import by_language
from stoker_workers.whisper.model import WhisperModel
from stoker_workers.whisper.passes import Pass, Written
from stoker_workers.whisper.segments import Phrase, TimedSegment, draft, phrases, set_times
from stoker_workers.whisper.windows import Window

# The thresholds of the Whisper paper.
_LOOPING, _UNLIKELY, _NO_SPEECH = 2.4, -1.0, 0.6
# Seconds of speech after the last timestamp that call for another pass: if the model broke off, and if it did not.
_LEFT_OVER, _OVERLOOKED = 0.2, 1.5
# A further pass starts this much before the last timestamp, which is not exact.
_RUN_UP = 2.0
_MOST_PASSES = 6
# This many seconds of speech with no text call for a warning.
_MISSED = 5.0
TELLING_SECONDS = 8
"""Of speech. A lone "Hello?" says little about the language."""

OnTokens = Callable[[list[int]], None]


class _AnotherLanguage(Exception):
    pass


class DecodedWindow(NamedTuple):
    tokens: list[int]
    """Text and timestamps."""
    complete: bool
    """The model ended it, and not the token limit."""
    language: str
    scores: dict[str, float]


class WindowDecoder:
    def __init__(self, model: WhisperModel, work: Work, job_input: WhisperInput, language: str | None) -> None:
        self._model, self._work, self._input, self._vocabulary = model, work, job_input, model.vocabulary
        self.language = language
        self.guessed_language: str | None = None
        """From text in which the detector heard no speech, which is too little to hold other windows to."""
        self.language_known = asyncio.Event()
        self._prompt = model.vocabulary.prompt(job_input, work.warn)
        context = model.vocabulary.shape["max_target_positions"]
        self._header_length = len(model.vocabulary.header(language, job_input.task, job_input.return_timestamps))
        room = context - len(self._prompt) - self._header_length
        if job_input.max_new_tokens and job_input.max_new_tokens > room:
            reason = f"The hints leave room for {room} tokens in a window (got {job_input.max_new_tokens})."
            raise refused_option("max_new_tokens", reason, Code.CONTEXT_EXCEEDED)
        # Half of the context cuts a loop short. With timestamps, another pass takes up what is left.
        self._most = job_input.max_new_tokens or min(room, context // 2 if job_input.return_timestamps else room)
        # With one window each on the side model, jobs take turns there.
        self._side_model_turn = asyncio.Lock()
        self._heard_another_language = False

    async def decode(self, window: Window, on_tokens: OnTokens = lambda _tokens: None) -> list[TimedSegment]:
        """`on_tokens` is told the window's tokens so far, again and again."""
        parts: Sequence[tuple[Window, str | None]] = [(window, None)]
        if self._input.multilingual and window.speech:
            parts = await by_language(window, self._detect)
        drafts: list[TimedSegment] = []
        for part, language in parts:
            if language:
                self._note_language(language)
            drafts += await self._decode_part(part, language, _following(drafts, on_tokens))
        if not drafts and window.spoken() > _MISSED:
            self._work.warn(
                "speech_skipped", f"The model wrote nothing for what may be speech near {window.start:.0f} s."
            )
        return drafts

    async def _decode_part(self, window: Window, language: str | None, on_tokens: OnTokens) -> list[TimedSegment]:
        drafts: list[TimedSegment] = []
        part: Window | None = window
        for passes_left in reversed(range(_MOST_PASSES)):
            if part is None or not len(part.samples):
                break
            features = await asyncio.to_thread(self._model.features, part.samples)
            heard = await self._with_fallback(features, part, language, _following(drafts, on_tokens))
            found = [] if _is_silence(heard, part) else phrases(heard.tokens, self._vocabulary.first_timestamp, part)
            rest = self._unheard(heard, found, part) if passes_left else None
            if rest:
                found = [phrase for phrase in found if phrase.end is not None]
            elif found and not heard.complete:
                self._work.warn("token_limit", f"A window reached its limit of {self._most} tokens and may lack words.")
            new = await self._drafts(found, heard, features, part)
            drafts, part = seams.join(drafts, new, part.start, part.end), rest
            self.guessed_language = self.guessed_language or (heard.language if new else None)
        return drafts

    async def _with_fallback(
        self, features: torch.Tensor, window: Window, language: str | None, on_tokens: OnTokens
    ) -> DecodedWindow:
        """With no `language`, it is the job's, or else the model's choice."""

        def on_step(first_token: int) -> None:
            self._work.alive()
            if window.speech:
                self._note_language(self._vocabulary.language_of(first_token))

        listens = not language and self._may_hear_another_language(window)
        if len(self._prompt) > 1 and window.speech and not self.language:
            self._note_language(await self._language_in(features))
        tries = []
        for rung, temperature in enumerate(self._input.temperatures):
            rules = self._vocabulary.rules(self._input, language or self.language)
            asked = Pass(features, self._prompt, rules, self._header_length + self._most, on_step, on_tokens)
            # By the window's place in the file, so that a resumed job draws the same.
            seed = hash((self._input.seed or 0, round(window.start * 1000), rung))
            written = await self._if_same_language(asked, temperature, seed, window) if listens and not rung else None
            tries.append(heard := self._judge(written or await self._write(asked, temperature, seed), temperature))
            if _is_silence(heard, window) or _rank(heard) >= (True, _UNLIKELY):
                return heard
        return max(tries, key=_rank)

    async def _write(self, asked: Pass, temperature: float, seed: int) -> Written:
        if temperature == 0 and self._input.num_beams > 1:
            async with self._side_model_turn:
                return await beams.search(self._model.side_model, asked, self._input.num_beams)
        return await self._model.decoder.decode(asked, temperature, seed)

    def _may_hear_another_language(self, window: Window) -> bool:
        is_open = self.language and self._vocabulary.languages and not self._heard_another_language
        return bool(is_open and window.spoken() >= TELLING_SECONDS)

    async def _if_same_language(self, asked: Pass, temperature: float, seed: int, window: Window) -> Written | None:
        """Leaves the language to the model, which costs nothing while it chooses the job's. Otherwise it stops."""

        def on_step(first_token: int) -> None:
            if (heard := self._vocabulary.language_of(first_token)) != self.language:
                raise _AnotherLanguage(heard)
            asked.on_step(first_token)

        try:
            rules = self._vocabulary.rules(self._input, None)
            return await self._write(asked._replace(rules=rules, on_step=on_step), temperature, seed)
        except _AnotherLanguage as error:
            heard = await self._language_in(asked.features) if len(self._prompt) > 1 else str(error)
        if heard != self.language and not self._heard_another_language:
            self._heard_another_language = True
            found = f"Near {window.start:.0f} s the speech seems to be {heard!r}, and not {self.language!r}."
            self._work.warn("language_changed", f"{found} Set multilingual to follow it.")
        return None

    async def _detect(self, window: Window) -> str:
        return await self._language_in(await asyncio.to_thread(self._model.features, window.samples))

    async def _language_in(self, features: torch.Tensor) -> str:
        # Without the hints, which would pull the choice towards their own language.
        rules = self._vocabulary.rules(self._input, None)
        asked = Pass(features, self._prompt[-1:], rules, 1, lambda _token: self._work.alive())
        return self._vocabulary.language_of((await self._model.decoder.decode(asked, 0, 0)).tokens[0])

    def _note_language(self, language: str) -> None:
        self.language = self.language or language
        self.language_known.set()

    def _judge(self, written: Written, temperature: float) -> DecodedWindow:
        tokens, scores = written.tokens[self._header_length :], written.scores[max(1, self._header_length) :]
        text = self._vocabulary.text(tokens).strip().encode()
        complete = tokens[-1] == self._vocabulary.end
        measures = {
            "avg_logprob": sum(scores) / max(1, len(scores)),
            "compression_ratio": len(text) / len(zlib.compress(text)),
            "no_speech_prob": math.exp(written.scores[0]),
            "temperature": temperature,
        }
        language = self._vocabulary.language_of(written.tokens[0])
        return DecodedWindow(tokens[:-1] if complete else tokens, complete, language, measures)

    def _unheard(self, heard: DecodedWindow, found: list[Phrase], window: Window) -> Window | None:
        """The rest of a window whose text stops before its speech does. Whisper often leaves a last phrase out."""
        closed = [phrase.end for phrase in found if phrase.end is not None]
        if not closed or (self._input.max_new_tokens and not heard.complete):
            return None
        if heard.complete and found[-1].end is None:
            return None
        broke_off = not heard.complete or min(heard.tokens[-2:]) >= self._vocabulary.first_timestamp
        # What lies well inside an overlap, the next window will hear.
        if window.spoken(closed[-1], window.next_start + _RUN_UP) < (_LEFT_OVER if broke_off else _OVERLOOKED):
            return None
        return window.rest(max(closed[-1] - _RUN_UP, (window.start + closed[-1]) / 2))

    async def _drafts(
        self, found: list[Phrase], heard: DecodedWindow, features: torch.Tensor, window: Window
    ) -> list[TimedSegment]:
        vocabulary, side_model = self._vocabulary, self._model.side_model
        # Over mere noise, Whisper writes dots and notes.
        is_text = str.strip if window.speech else lambda text: any(map(str.isalnum, text))
        found = [phrase for phrase in found if is_text(vocabulary.text(phrase.tokens))]
        drafts = [draft(phrase, vocabulary.text, window, heard.scores) for phrase in found]
        for each in drafts if self._input.multilingual else ():
            each.language = heard.language
        if drafts and self._input.word_timestamps:
            header = vocabulary.header(heard.language, self._input.task, timestamps=False)
            opening = [vocabulary.start, *(token for (token,) in header)]
            text = [token for phrase in found for token in phrase.tokens]
            sound = vocabulary.alignment_heads, features, window.end - window.start
            async with self._side_model_turn:
                times, chances = await side_model.run(
                    alignment.align, side_model, *sound, opening, text, vocabulary.end
                )
            set_times(drafts, times, chances, vocabulary.text, window)
        return drafts


def _following(drafts: list[TimedSegment], on_tokens: OnTokens) -> OnTokens:
    earlier = [token for each in drafts for word in each.words for token in word.tokens]
    return lambda tokens: on_tokens(earlier + tokens)


def _rank(heard: DecodedWindow) -> tuple[bool, float]:
    return heard.scores["compression_ratio"] <= _LOOPING, heard.scores["avg_logprob"]


def _is_silence(heard: DecodedWindow, window: Window) -> bool:
    doubtful = heard.scores["avg_logprob"] < _UNLIKELY or not window.speech
    return doubtful and heard.scores["no_speech_prob"] > _NO_SPEECH
