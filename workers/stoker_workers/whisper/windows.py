"""Cuts a stream of sound into the windows that Whisper decodes, in pauses wherever there are any."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from stoker_workers.whisper.audio import RATE, Samples
from stoker_workers.whisper.vad import FRAME, Detector

BLOCK = 512 * FRAME
Span = tuple[float, float]


def _frames(seconds: float) -> int:
    return round(seconds * RATE / FRAME)


# Whisper hears 30 s, but tends to leave out a phrase that runs up to the very end.
_LONGEST, _SHORTEST = _frames(29), _frames(12)
_OVERLAP = _frames(6)
_LEAST_PAUSE, _FULL_PAUSE = _frames(0.16), _frames(0.6)
_MARGIN = _frames(0.4)
# A longer pause is likelier to end a sentence, which is worth a window that is this much shorter per second of pause.
_PAUSE_WEIGHT = 8
_SPEECH, _STILL_SPEECH = 0.5, 0.3
_SLIVER_SECONDS = 0.5
# The loudest frame of a steady sound is at most this many times its quietest, over at least this long.
_STEADY, _LEAST_STEADY = 1.5, _frames(2)


@dataclass(frozen=True)
class Window:
    start: float
    """Seconds in the file, like the other times."""
    samples: Samples
    """Empty for a stretch that is passed over."""
    speech: list[Span]
    next_frame: int
    """Where cutting goes on. It lies inside the window if there was no pause to cut in."""

    @property
    def end(self) -> float:
        return self.start + len(self.samples) / RATE

    @property
    def next_start(self) -> float:
        return self.next_frame * FRAME / RATE

    def spoken(self, start: float = 0, end: float = float("inf")) -> float:
        """Seconds of speech between two times."""
        return sum(max(0, min(end, stop) - max(start, begin)) for begin, stop in self.speech)

    def rest(self, time: float) -> "Window":
        """From `time` on, less the silence that it would open with."""
        speech = [(max(begin, time), stop) for begin, stop in self.speech if stop > time]
        time = max(time, speech[0][0] - _MARGIN * FRAME / RATE) if speech else time
        return replace(self, start=time, samples=self.samples[round((time - self.start) * RATE) :], speech=speech)

    def until(self, time: float) -> "Window":
        speech = [(begin, min(stop, time)) for begin, stop in self.speech if begin < time]
        return replace(self, samples=self.samples[: round((time - self.start) * RATE)], speech=speech)

    def tighten(self, start: float, end: float) -> Span:
        """Takes the silence off both ends of a span, with any sliver of a neighbour's speech beyond it."""
        parts = [(max(start, a), min(end, b), b - a) for a, b in self.speech if a < end and b > start]
        enough = min(_SLIVER_SECONDS, max((b - a for a, b, _ in parts), default=0))
        own = [(a, b) for a, b, whole in parts if b - a >= min(enough, whole / 2)]
        return (own[0][0], own[-1][1]) if own else (start, end)

    def last_speech(self, start: float, end: float) -> Span:
        """The part of a span after its last pause. Alignment counts a pause to the word that follows it."""
        parts = [(max(start, a), min(end, b)) for a, b in self.speech]
        return next(((a, b) for a, b in reversed(parts) if b - a > 2 * FRAME / RATE), (start, end))


def cut(blocks: Iterable[Samples], detector: Detector, skip_silence: bool, first_frame: int = 0) -> Iterator[Window]:
    """Yields after every block or two, however long a silence is. The cuts after a frame depend only on that frame."""
    held = _Held(first_frame, skip_silence)
    before = np.zeros(0, np.float32)
    for index, block in enumerate(blocks):
        skipped = max(0, first_frame - index * BLOCK // FRAME)
        if skipped * FRAME < len(block):
            held.extend(block[skipped * FRAME :], detector.probabilities(block, before)[skipped:])
        else:
            yield held.take(0, 0)
        while len(held.scores) > _LONGEST + _FULL_PAUSE:
            yield held.next_window()
        before = block
    while len(held.scores):
        yield held.next_window()


class _Held:
    """The sound that is not yet in a window. Positions are frames from its start."""

    def __init__(self, frame: int, skip_silence: bool) -> None:
        self._frame, self._skip_silence = frame, skip_silence
        self._samples: Samples = np.zeros(0, np.float32)
        self.scores: Samples = np.zeros(0, np.float32)

    def extend(self, samples: Samples, scores: Samples) -> None:
        self._samples, self.scores = np.concatenate([self._samples, samples]), np.concatenate([self.scores, scores])

    def next_window(self) -> Window:
        seen = min(len(self.scores), _LONGEST + _FULL_PAUSE)
        runs = _speech_runs(self.scores[:seen])
        if self._skip_silence:
            if not runs:
                return self.take(0, seen if seen <= _LONGEST else _LONGEST)
            if runs[0][0] > _MARGIN:
                return self.take(0, runs[0][0] - _MARGIN)
        if seen <= _LONGEST:
            return self.take(min(seen, runs[-1][1] + _MARGIN) if self._skip_silence else seen, seen, runs)
        pauses = zip([0, *(stop for _, stop in runs)], [*(begin for begin, _ in runs), seen], strict=True)
        cuts = [
            (at + _PAUSE_WEIGHT * min(stop - begin, _FULL_PAUSE), at, begin)
            for begin, stop in pauses
            if stop - begin >= _LEAST_PAUSE
            and (at := min(_LONGEST, max((begin + stop) // 2, stop - _MARGIN))) >= _SHORTEST
            and at >= begin + _LEAST_PAUSE // 2
        ]
        # Singing may not pass for speech, and is no pause.
        if not (cuts and runs):
            return self.take(_LONGEST, _LONGEST - _OVERLAP, runs)
        _, at, quiet_from = max(cuts)
        return self.take(min(at, quiet_from + _MARGIN) if self._skip_silence else at, at, runs)

    def take(self, length: int, advance: int, runs: Iterable[tuple[int, int]] = ()) -> Window:
        samples, start, tick = self._samples[: length * FRAME].copy(), self._frame * FRAME / RATE, FRAME / RATE
        end = start + len(samples) / RATE
        speech = [(start + begin * tick, min(end, start + stop * tick)) for begin, stop in runs if begin < length]
        self._frame += advance
        self._samples, self.scores = self._samples[advance * FRAME :], self.scores[advance:]
        wordless = not samples.any() or (not speech and _is_steady(samples))
        return Window(start, np.zeros(0, np.float32) if wordless else samples, speech, self._frame)


def _is_steady(samples: Samples) -> bool:
    """Hiss, hum or a tone. Singing rises and falls, and over a steady sound Whisper makes words up."""
    levels = np.linalg.norm(samples[: len(samples) // FRAME * FRAME].reshape(-1, FRAME), axis=1)
    return len(levels) >= _LEAST_STEADY and bool(levels.max() <= _STEADY * levels.min())


def _speech_runs(scores: Samples) -> list[tuple[int, int]]:
    """The stretches that stay somewhat like speech and are clearly speech somewhere, joined across mere dips."""
    runs: list[tuple[int, int]] = []
    for begin, stop in np.flatnonzero(np.diff(scores > _STILL_SPEECH, prepend=False, append=False)).reshape(-1, 2):
        if (scores[begin:stop] > _SPEECH).sum() >= 2:
            dip = runs and begin - runs[-1][1] < _LEAST_PAUSE
            runs.append((runs.pop()[0] if dip else int(begin), int(stop)))
    return runs
