"""Joins two transcripts of overlapping sound, so that each word of the overlap is kept once."""

from dataclasses import replace

from stoker_workers.whisper.segments import TimedSegment, Word

REACH = 3.0
"""How far the time of a word may be off, in seconds."""

# Agreement is counted in letters. Beyond this much, only time can tell one repeat of a phrase from the next.
_CONVINCING = 16
_LETTERS_PER_SECOND_APART = 3
_SAME_MOMENT = 0.25


def join(left: list[TimedSegment], right: list[TimedSegment], start: float, end: float) -> list[TimedSegment]:
    """Both heard the sound from `start` to `end`. Each is least reliable at its edge, so they meet where they agree."""
    ours, theirs = _words(left), _words(right)
    if not ours or not theirs:
        return left + right
    kept, dropped = _by_text(ours, theirs, start, end) or _by_time(ours, theirs, (start + end) / 2)
    return _slice(left, 0, kept) + _slice(right, dropped, len(theirs))


def _words(drafts: list[TimedSegment]) -> list[Word]:
    return [word for draft in drafts for word in draft.words]


def _by_text(ours: list[Word], theirs: list[Word], start: float, end: float) -> tuple[int, int] | None:
    tail = {i: _letters(word) for i, word in enumerate(ours) if word.end > start - REACH}
    head = {j: _letters(word) for j, word in enumerate(theirs) if word.start < end + REACH}
    best, seam = 0.0, None
    for i, j in ((i, j) for i in tail for j in head if tail[i] == head[j]):
        if i - 1 in tail and tail[i - 1] == head.get(j - 1):
            continue
        length = 1
        while i + length in tail and tail[i + length] == head.get(j + length):
            length += 1
        agreement = min(_CONVINCING, sum(min(4, len(tail[i + step])) for step in range(length)))
        middle = (length - 1) // 2
        apart = abs(ours[i + middle].end - theirs[j + middle].end)
        # Any two sentences may share a "the".
        by_chance = length == 1 and apart > _SAME_MOMENT and (i, j) != (len(ours) - 1, 0)
        if not by_chance and (score := agreement - _LETTERS_PER_SECOND_APART * apart) > best:
            best, seam = score, (i + middle + 1, j + middle + 1)
    return seam


def _by_time(ours: list[Word], theirs: list[Word], middle: float) -> tuple[int, int]:
    time = max(min(middle, ours[-1].end), theirs[0].start)
    return sum(w.start + w.end < 2 * time for w in ours), sum(w.start + w.end < 2 * time for w in theirs)


def _letters(word: Word) -> str:
    return "".join(filter(str.isalnum, word.text)).casefold()


def _slice(drafts: list[TimedSegment], first: int, last: int) -> list[TimedSegment]:
    """The drafts, with only the words from `first` up to `last`."""
    kept = []
    for draft in drafts:
        if words := draft.words[max(0, first) : max(0, last)]:
            start = words[0].start if first > 0 else draft.start
            kept.append(replace(draft, start=start, end=words[-1].end if last < len(draft.words) else draft.end))
            kept[-1].words = words
        first, last = first - len(draft.words), last - len(draft.words)
    return kept
