"""One `whisper` job: hears its channels side by side, and reports their segments in the order of their starts."""

import asyncio
import math
from pathlib import Path

from stoker_schemas.codec import Json
from stoker_schemas.errors import refused_option
from stoker_schemas.whisper import WhisperInput
from stoker_workers.runner import Work
from stoker_workers.whisper.audio import Recording
from stoker_workers.whisper.channel import Channel
from stoker_workers.whisper.model import WhisperModel
from stoker_workers.whisper.tracks import choose_track
from stoker_workers.whisper.transcript import Transcript

_MOST_CHANNELS = 16


async def transcribe(model: WhisperModel, work: Work) -> None:
    job_input = work.input
    assert isinstance(job_input, WhisperInput)
    job_input.check(model.vocabulary.limits)
    async with work.file(job_input.file_id) as path:
        track, count, warnings = await choose_track(path, job_input.track, work.alive)
        for code, message in warnings.items():
            work.warn(code, message)
        if job_input.channels == "split" and count > _MOST_CHANNELS:
            raise refused_option("channels", f"Up to {_MOST_CHANNELS} can be split, and the recording has {count}.")
        numbers: list[int | None] = list(range(1, max(1, count) + 1)) if job_input.channels == "split" else [None]
        model.jobs += len(numbers)
        try:
            await _Transcription(model, work, job_input).run(path, track, numbers)
        finally:
            model.jobs -= len(numbers)


class _Transcription:
    def __init__(self, model: WhisperModel, work: Work, job_input: WhisperInput) -> None:
        self._model, self._work, self._input = model, work, job_input
        self._has_text = bool((work.result or {}).get("text"))
        self._partial = ""
        self._tasks = asyncio.TaskGroup()

    async def run(self, path: Path, track: int, numbers: list[int | None]) -> None:
        self._channels = channels = [self._channel(Recording(path, track, number), number) for number in numbers]
        try:
            async with self._tasks:
                for channel in channels:
                    self._tasks.create_task(channel.read())
                # The one that is furthest behind, so that few segments wait for another channel's.
                while hearing := [channel for channel in channels if not channel.is_over]:
                    await min(hearing, key=lambda channel: channel.transcript.settled).take_window()
                    self._report()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            for code, message in list(channels[0].recording.warnings.items()):
                self._work.warn(code, message)

    def _channel(self, recording: Recording, number: int | None) -> Channel:
        job_input, earlier, checkpoint = self._input, self._work.result or {}, self._work.checkpoint or {}
        language = earlier.get("language")
        if number:
            checkpoint = checkpoint["channels"][number - 1] if checkpoint else {}
            language = checkpoint.get("language")
        if job_input.named_language:
            language = self._model.vocabulary.limits.language_code(job_input.named_language)
        time = earlier["segments"][-1]["end"] if earlier.get("segments") else 0.0
        transcript = Transcript(checkpoint, time, number, job_input.word_timestamps)
        return Channel(
            self._model, self._work, recording, transcript, language=language, tasks=self._tasks, on_partial=self._show
        )

    def _show(self, tokens: list[int]) -> None:
        if self._input.partials:
            text = self._model.vocabulary.text(tokens).rstrip("\ufffd").strip()
            if text != self._partial:
                self._partial = text
                self._work.report({"progress": self._progress(), "partial": text})

    def _report(self) -> None:
        channels, ready = self._channels, self._take_ready()
        progress = self._progress()
        language = next(filter(None, (channel.language for channel in channels)), None)
        text = "".join(entry["text"] for entry in ready)
        update: Json = {
            "progress": progress,
            "result": {"language": language, "duration": progress["total"], "seed": self._input.seed},
            "text": text if self._has_text else text.lstrip(),
            "segments": [entry["segment"] for entry in ready],
        }
        if self._input.word_timestamps:
            update["words"] = [word for entry in ready for word in entry["words"]]
        if self._input.partials:
            update["partial"] = self._partial = ""
        self._has_text |= bool(ready)
        states = [channel.transcript.checkpoint() | {"language": channel.language} for channel in channels]
        self._work.report(update, {"channels": states} if self._input.channels == "split" else states[0])

    def _progress(self) -> Json:
        duration = round(max(channel.recording.duration for channel in self._channels), 3)
        done = round(min(channel.transcript.done for channel in self._channels), 3)
        return {"done": min(done, duration), "total": duration, "unit": "seconds"}

    def _take_ready(self) -> list[Json]:
        """A segment waits while another channel may still have an earlier one."""
        hearing = [channel.transcript.settled for channel in self._channels if not channel.is_over]
        until = min(hearing) if hearing and len(self._channels) > 1 else math.inf
        ready: list[Json] = []
        for channel in self._channels:
            waiting = channel.transcript.ready
            while waiting and waiting[0]["segment"]["start"] <= until:
                ready.append(waiting.pop(0))
        return sorted(ready, key=lambda entry: entry["segment"]["start"])
