"""Turns one channel's windows, in order, into finished segments, and keeps what a job needs to go on from there."""

from dataclasses import asdict

from pydantic import TypeAdapter

from stoker_schemas.codec import Json
from stoker_workers.whisper import seams
from stoker_workers.whisper.segments import TimedSegment
from stoker_workers.whisper.windows import Span

_ROUNDING = 0.001
_stored_drafts = TypeAdapter(list[TimedSegment])


class Transcript:
    def __init__(self, checkpoint: Json, time: float, channel: int | None, times_words: bool) -> None:
        """`time` is where its last segment ended."""
        self._times_words = times_words
        self._mark = {"channel": channel} if channel else {}
        self.next_frame: int = checkpoint.get("next_frame", 0)
        # The end of a window that overlaps the next one waits here for it.
        self._held = _stored_drafts.validate_python(checkpoint.get("held", []))
        self._overlap: Span | None = checkpoint.get("overlap")
        self._time: float = checkpoint.get("time", time)
        self.done: float = checkpoint.get("done", 0.0)
        """Seconds that have been heard."""
        self.ready: list[Json] = list(checkpoint.get("ready", []))
        """Not reported yet: each a `segment`, its `words`, and its `text` with the space before it."""

    @property
    def settled(self) -> float:
        """No later segment is expected to start before this."""
        return min([self.done, *(draft.start for draft in self._held)])

    def checkpoint(self) -> Json:
        held = [asdict(draft) for draft in self._held]
        place = {"next_frame": self.next_frame, "time": self._time, "done": self.done}
        return place | {"held": held, "overlap": self._overlap, "ready": list(self.ready)}

    def add(self, drafts: list[TimedSegment], next_frame: int, seam: Span, duration: float) -> None:
        """`seam` runs from where the next window may start to where this one ends."""
        done, end = seam
        if self._overlap:
            # A stretch that is passed over may end before the overlap does.
            drafts, end = seams.join(self._held, drafts, *self._overlap), max(end, self._overlap[1])
        self._overlap = (done, end) if end - done > _ROUNDING else None
        ready = sum(draft.end <= done - seams.REACH for draft in drafts) if self._overlap else len(drafts)
        self.next_frame, self._held, self.done = next_frame, drafts[ready:], done
        self.ready += [self._finished(draft, duration) for draft in drafts[:ready]]

    def finish(self, duration: float) -> None:
        self.ready += [self._finished(draft, duration) for draft in self._held]
        self._held, self._overlap, self.done = [], None, duration

    def _finished(self, draft: TimedSegment, duration: float) -> Json:
        start, words = self._advance(draft.start, duration), []
        for word in draft.words if self._times_words else ():
            times = {"start": self._advance(word.start, duration), "end": self._advance(word.end, duration)}
            words.append({"word": word.text.strip(), **times, "probability": round(word.probability, 4), **self._mark})
        text = "".join(word.text for word in draft.words)
        segment = {
            "start": start,
            "end": self._advance(draft.end, duration),
            "text": text.strip(),
            "token_ids": [token for word in draft.words for token in word.tokens],
            **{name: round(score, 4) for name, score in draft.scores.items()},
            **self._mark,
        }
        return {
            "segment": segment | ({"language": draft.language} if draft.language else {}),
            "words": words,
            "text": text,
        }

    def _advance(self, time: float, duration: float) -> float:
        """Times never run backwards or past the end, whatever the model said."""
        self._time = max(self._time, round(min(time, duration), 3))
        return self._time
