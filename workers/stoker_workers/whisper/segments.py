"""Turns a window's tokens into timed words and segments, which may still be trimmed at a seam."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from stoker_schemas.transcripts import UNSPACED
from stoker_workers.whisper.windows import Window

TICK = 0.02
"""Seconds from one timestamp token to the next."""

Decode = Callable[[Sequence[int]], str]

# A UTF-8 character has at most four bytes, and a token may hold the end of one and the start of the next.
_LONGEST_PIECE = 8


@dataclass
class Word:
    text: str
    """With the space before it."""
    tokens: list[int]
    start: float = 0
    """Estimated from its place in the segment, unless it was aligned."""
    end: float = 0
    probability: float = 0


@dataclass
class TimedSegment:
    start: float
    end: float
    words: list[Word]
    scores: dict[str, float]
    language: str | None = None


@dataclass
class Phrase:
    tokens: list[int]
    start: float
    end: float | None
    """None if no timestamp closed it."""


def phrases(tokens: Sequence[int], first_timestamp: int, window: Window) -> list[Phrase]:
    found = [Phrase([], window.start, None)]
    for token in tokens:
        if token < first_timestamp:
            found[-1].tokens.append(token)
            continue
        time = min(window.end, window.start + (token - first_timestamp) * TICK)
        if found[-1].tokens:
            found[-1].end = time
            found.append(Phrase([], time, None))
        found[-1].start = time
    return [phrase for phrase in found if phrase.tokens]


def draft(phrase: Phrase, decode: Decode, window: Window, scores: dict[str, float]) -> TimedSegment:
    start, end = window.tighten(phrase.start, window.end if phrase.end is None else phrase.end)
    words = split_words(phrase.tokens, decode)
    pace, time = (end - start) / max(1, sum(len(word.text) for word in words)), start
    for word in words:
        word.start, word.end = time, time + pace * len(word.text)
        time = word.end
    return TimedSegment(start, end, words, scores)


def split_words(tokens: Sequence[int], decode: Decode) -> list[Word]:
    """Punctuation stays with its word. In scripts without spaces, each token that is whole characters is a word."""
    words: list[Word] = []
    for piece in _whole_characters(tokens, decode):
        parted = piece.text[:1].isspace() or (
            piece.text[:1].isalnum() and words and UNSPACED.search(words[-1].text[-1:] + piece.text[:1])
        )
        _add(words, piece, bool(parted))
    joined: list[Word] = []
    for word in words:
        _add(joined, word, _is_spoken(word.text) and bool(joined) and _is_spoken(joined[-1].text))
    return joined


def set_times(
    drafts: list[TimedSegment], times: list[float], chances: list[float], decode: Decode, window: Window
) -> None:
    """Apply an alignment of all the drafts' tokens."""
    at = 0
    for each in drafts:
        for word in each.words:
            # Closing punctuation takes up the pause after the word.
            spoken = len(word.tokens)
            while spoken > 1 and not _is_spoken(decode(word.tokens[spoken - 1 : spoken])):
                spoken -= 1
            word.start, word.end = window.last_speech(window.start + times[at], window.start + times[at + spoken])
            word.probability = sum(chances[at : at + spoken]) / spoken
            at += len(word.tokens)
        each.start, each.end = each.words[0].start, each.words[-1].end


def _is_spoken(text: str) -> bool:
    return any(character.isalnum() or character == "\ufffd" for character in text)


def _add(words: list[Word], piece: Word, parted: bool) -> None:
    if parted or not words:
        words.append(piece)
    else:
        words[-1] = Word(words[-1].text + piece.text, words[-1].tokens + piece.tokens)


def _whole_characters(tokens: Sequence[int], decode: Decode) -> Iterator[Word]:
    held: list[int] = []
    for count, token in enumerate(tokens, 1):
        held.append(token)
        text = decode(held)
        if not text.endswith("\ufffd") or len(held) == _LONGEST_PIECE or count == len(tokens):
            yield Word(text, held)
            held = []
