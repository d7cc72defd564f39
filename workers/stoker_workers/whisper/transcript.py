"""Reports a job's windows in order, each with the checkpoint from which the job can go on."""

from dataclasses import asdict

from pydantic import TypeAdapter

from stoker_schemas.codec import Json
from stoker_schemas.whisper import WhisperInput
from stoker_workers.runner import Work
from stoker_workers.whisper import seams
from stoker_workers.whisper.segments import TimedSegment
from stoker_workers.whisper.windows import Span

_ROUNDING = 0.001
_stored_drafts = TypeAdapter(list[TimedSegment])


class Transcript:
    def __init__(self, work: Work, job_input: WhisperInput) -> None:
        self._work, self._input = work, job_input
        earlier, checkpoint = work.result or {}, work.checkpoint or {}
        self.next_frame: int = checkpoint.get("next_frame", 0)
        # The end of a window that overlaps the next one waits here for it.
        self._held = _stored_drafts.validate_python(checkpoint.get("held", []))
        self._overlap: Span | None = checkpoint.get("overlap")
        self._has_text = bool(earlier.get("text"))
        self._time: float = earlier["segments"][-1]["end"] if earlier.get("segments") else 0.0

    def add(
        self, drafts: list[TimedSegment], next_frame: int, seam: Span, language: str | None, duration: float
    ) -> None:
        """`seam` runs from where the next window may start to where this one ends."""
        done, end = seam
        if self._overlap:
            # A stretch that is passed over may end before the overlap does.
            drafts, end = seams.join(self._held, drafts, *self._overlap), max(end, self._overlap[1])
        self._overlap = (done, end) if end - done > _ROUNDING else None
        ready = sum(draft.end <= done - seams.REACH for draft in drafts) if self._overlap else len(drafts)
        self.next_frame, self._held = next_frame, drafts[ready:]
        self._report(drafts[:ready], done, language, duration)

    def finish(self, language: str | None, duration: float) -> None:
        drafts, self._held, self._overlap = self._held, [], None
        self._report(drafts, duration, language, duration)

    def _report(self, drafts: list[TimedSegment], done: float, language: str | None, duration: float) -> None:
        duration = round(duration, 3)
        text = "".join(word.text for draft in drafts for word in draft.words)
        segments, words = [], []
        for draft in drafts:
            start = self._advance(draft.start, duration)
            if self._input.word_timestamps:
                for word in draft.words:
                    times = {"start": self._advance(word.start, duration), "end": self._advance(word.end, duration)}
                    words.append({"word": word.text.strip(), **times, "probability": round(word.probability, 4)})
            segments.append({"start": start, "end": self._advance(draft.end, duration), **_content(draft)})
        update: Json = {
            "progress": {"done": min(round(done, 3), duration), "total": duration, "unit": "seconds"},
            "result": {"language": language, "duration": duration, "seed": self._input.seed},
            "text": text if self._has_text else text.lstrip(),
            "segments": segments,
        }
        if self._input.word_timestamps:
            update["words"] = words
        self._has_text |= bool(drafts)
        held = [asdict(draft) for draft in self._held]
        self._work.report(update, {"next_frame": self.next_frame, "held": held, "overlap": self._overlap})

    def _advance(self, time: float, duration: float) -> float:
        """Times never run backwards or past the end, whatever the model said."""
        self._time = max(self._time, min(round(time, 3), duration))
        return self._time


def _content(draft: TimedSegment) -> Json:
    return {
        "text": "".join(word.text for word in draft.words).strip(),
        "token_ids": [token for word in draft.words for token in word.tokens],
        **{name: round(score, 4) for name, score in draft.scores.items()},
    }
