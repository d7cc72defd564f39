"""A transcription as SRT or WebVTT subtitles, or as plain text."""

import html
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from icu4py.breakers import CharacterBreaker, LineBreaker

from stoker_schemas.codec import well_formed
from stoker_schemas.whisper import Segment, WhisperResult, Word

TranscriptFormat = Literal["srt", "vtt", "txt"]

MEDIA_TYPES = {"srt": "application/x-subrip", "vtt": "text/vtt", "txt": "text/plain"}
LINE_COLUMNS = 42
CUE_SECONDS = 7
_LEAST_CUE_MILLISECONDS = 800
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_PUNCTUATION = ",.;:?!\u3001\u3002\uff0c\uff01\uff1f"
# With these rules, no line opens with a small kana.
_STRICT = "und@lb=strict"
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no space between words.
UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef\U00020000-\U0003ffff]")
# SRT has no escapes. An invisible word joiner keeps players from taking these for a tag or a time line.
_SRT_SYNTAX = re.compile(r"<(?=\s*/?\s*[A-Za-z])|\{(?=\\|[A-Za-z]:)|\\(?=[Nnh])|--(?=>)")


class _Piece(NamedTuple):
    """Text that no line break parts."""

    text: str
    start: float
    end: float


def render(result: WhisperResult, format: TranscriptFormat) -> str:
    """Plain text has a line for each segment. A cue has one or two lines, and never spans two segments."""
    if format == "txt":
        lines = ((_one_line(segment.text), segment.channel) for segment in result.segments)
        return "".join(f"{labelled(text, channel)}\n" for text, channel in lines if text)
    # Those of two channels may be spoken at once.
    cues = sorted(_cues(result), key=lambda cue: cue[0].start)
    blocks = ["WEBVTT\n\n"] if format == "vtt" else []
    for number, (cue, following) in enumerate(itertools.zip_longest(cues, cues[1:]), 1):
        start, end = round(cue[0].start * 1000), round(cue[-1].end * 1000)
        # A brief cue stays up long enough to be read, if there is room. Players drop one that has no length.
        room = round((following[0].start if following else result.duration) * 1000)
        end = max(end, min(start + _LEAST_CUE_MILLISECONDS, room), start + 1)
        text = "\n".join(_lines(cue))
        if format == "vtt":
            blocks.append(f"{_clock(start, '.')} --> {_clock(end, '.')}\n{html.escape(text, quote=False)}\n\n")
        else:
            text = _SRT_SYNTAX.sub("\\g<0>\u2060", text)
            blocks.append(f"{number}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{text}\n\n")
    return "".join(blocks)


def labelled(line: str, channel: int | None) -> str:
    return f"Channel {channel}: {line}" if channel else line


def _cues(result: WhisperResult) -> Iterator[Sequence[_Piece]]:
    words = iter(result.words or ())
    for segment in result.segments:
        if pieces := _pieces(segment, words):
            yield from _split(pieces)


def _pieces(segment: Segment, words: Iterator[Word]) -> list[_Piece]:
    """Takes the segment's words off `words`. Without any, its time is shared out evenly between its characters."""
    text = _one_line(segment.text)
    count, times = _characters(text), list[tuple[float, float]]()
    while len(times) < count and (word := next(words, None)):
        times += _shares(word.start, word.end, _characters(_one_line(word.word)))
    if len(times) != count:
        times = _shares(segment.start, segment.end, count)
    pieces, at = [], 0
    for part in _parts(text):
        pieces.append(_Piece(part, times[at][0], times[at + _characters(part) - 1][1]))
        at += _characters(part)
    return pieces


def _parts(text: str) -> list[str]:
    """What Unicode's rules keep on one line, each with the space before it."""
    parts: list[str] = []
    for word in re.findall(r" ?[^ ]+", text):
        pieces = _unbroken(word)
        if parts and _is_closing(pieces[0]):
            parts[-1] += pieces.pop(0)
        parts += pieces
    return parts


def _unbroken(word: str) -> list[str]:
    # A hyphenated word, or one of Korean, reads better whole.
    if _columns(word) <= LINE_COLUMNS and (word.isascii() or not UNSPACED.search(word)):
        return [word]
    pieces = []
    for piece in LineBreaker(word.lstrip(), _STRICT):
        # Only what is longer than a line is parted between its letters.
        pieces += list(CharacterBreaker(piece, "und")) if _columns(piece) > LINE_COLUMNS else [piece]
    return [word[: word.startswith(" ")] + pieces[0], *pieces[1:]]


def _is_closing(piece: str) -> bool:
    """Such as the question mark that French sets off with a space."""
    return not piece[:2].strip().isalnum() and next(iter(LineBreaker(f"a{piece}", _STRICT))) != "a "


def _split(pieces: Sequence[_Piece]) -> Iterator[Sequence[_Piece]]:
    brief = pieces[-1].end - pieces[0].start <= CUE_SECONDS
    if len(pieces) == 1 or (brief and max(map(_columns, _lines(pieces))) <= LINE_COLUMNS):
        yield pieces
        return
    widths = list(itertools.accumulate(_columns(piece.text) for piece in pieces))

    def fitness(at: int) -> float:
        """Near the middle, and if possible after punctuation or in a pause."""
        natural = (pieces[at - 1].text[-1] in _PUNCTUATION) + min(2, pieces[at].start - pieces[at - 1].end)
        return natural / 4 - abs(widths[at - 1] / max(1, widths[-1]) - 0.5)

    at = max(range(1, len(pieces)), key=fitness)
    yield from _split(pieces[:at])
    yield from _split(pieces[at:])


def _lines(pieces: Sequence[_Piece]) -> list[str]:
    """One line if it fits, or else the two that are closest in length."""
    texts = [piece.text for piece in pieces]
    widths = list(itertools.accumulate(map(_columns, texts)))
    if len(texts) == 1 or _columns("".join(texts).strip()) <= LINE_COLUMNS:
        return ["".join(texts).strip()]
    at = min(range(1, len(texts)), key=lambda at: abs(2 * widths[at - 1] - widths[-1]))
    return ["".join(texts[:at]).strip(), "".join(texts[at:]).strip()]


def _shares(start: float, end: float, count: int) -> list[tuple[float, float]]:
    return list(itertools.pairwise(start + (end - start) * at / max(1, count) for at in range(count + 1)))


def _one_line(text: str) -> str:
    return " ".join(_CONTROL.sub(" ", well_formed(text)).split())


def _characters(text: str) -> int:
    return len(text) - text.count(" ")


def _columns(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if unicodedata.category(c) != "Mn")


def _clock(milliseconds: int, mark: str) -> str:
    seconds, rest = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{mark}{rest:03}"
