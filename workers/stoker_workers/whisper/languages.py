"""Parts a window where its language changes."""

import itertools
from collections.abc import Awaitable, Callable
from dataclasses import replace

from stoker_workers.whisper.audio import RATE
from stoker_workers.whisper.vad import FRAME
from stoker_workers.whisper.windows import Window

# Seconds of speech. Less than the first says too little of its language, and more than the second may hold two.
_LEAST_PART, _MOST_PART = 2.0, 6.0


async def by_language(window: Window, detect: Callable[[Window], Awaitable[str]]) -> list[tuple[Window, str]]:
    """In order, each with its language. They cover the window."""
    cuts = [window.start, *_pauses(window), window.end]
    spans = list(itertools.pairwise(cuts))
    languages = [await detect(_between(window, start, end)) for start, end in spans]
    parts = []
    for language, same in itertools.groupby(zip(spans, languages, strict=True), lambda pair: pair[1]):
        joined = [span for span, _ in same]
        parts.append((_between(window, joined[0][0], joined[-1][1]), language))
    return parts


def _pauses(window: Window) -> list[float]:
    """A speaker changes language between sentences, so the longest pauses are taken first."""
    gaps = [(begin - stop, (stop + begin) / 2) for (_, stop), (begin, _) in itertools.pairwise(window.speech)]
    usable = [gap for gap in gaps if min(window.spoken(end=gap[1]), window.spoken(start=gap[1])) >= _LEAST_PART]
    if window.spoken() <= _MOST_PART or not usable:
        return []
    _, at = max(usable)
    return [*_pauses(window.until(at)), at, *_pauses(window.rest(at))]


def _between(window: Window, start: float, end: float) -> Window:
    part = window.rest(start) if start > window.start else window
    # What follows it is heard as the next part, like the next window.
    return replace(part.until(end), next_frame=round(end * RATE / FRAME)) if end < window.end else part
