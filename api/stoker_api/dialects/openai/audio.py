"""OpenAI's transcriptions and translations."""

import asyncio
from collections.abc import Iterable

from stoker_api.dialects.lookups import Lookups
from stoker_api.dialects.openai.base import OpenAiCall
from stoker_schemas.codec import Json
from stoker_schemas.errors import refused
from stoker_schemas.openai import AudioRequest
from stoker_schemas.transcripts import MEDIA_TYPES, render
from stoker_schemas.whisper import WhisperResult
from stoker_store.jobs.rows import JobRow

_SEGMENT = ("start", "end", "avg_logprob", "compression_ratio", "no_speech_prob", "temperature")
_FRAMES_A_SECOND = 100
_TEXT_TYPES = {"text": MEDIA_TYPES["txt"], "srt": MEDIA_TYPES["srt"], "vtt": MEDIA_TYPES["vtt"]}


class Audio(OpenAiCall):
    names = {"file_id": "file", "initial_prompt": "prompt", "hotwords": "keywords"}
    last_frame = "data: [DONE]\n\n"

    def __init__(self, request: AudioRequest, file_id: str, task: str) -> None:
        self.stream = request.stream
        self._format = request.response_format
        self._task = task
        self.text_type = _TEXT_TYPES.get(self._format)
        by_word = "word" in request.timestamp_granularities
        if by_word and self._format in ("json", "text"):
            raise refused("timestamp_granularities", "Word times need response_format verbose_json, srt or vtt.")
        if self.stream and self._format not in ("json", "text"):
            raise refused("stream", "Needs response_format json or text.")
        options: Json = {
            "file_id": file_id,
            "task": task,
            "initial_prompt": request.prompt,
            "hotwords": request.keywords,
            "word_timestamps": by_word or None,
            "temperature": request.temperature or None,
        }
        self.requests = [self.job_for(request, "whisper", options)]

    async def answer(self, jobs: list[Json], lookups: Lookups) -> Json | str:
        result, format = jobs[0]["result"], self._format
        if format == "text":
            return f"{result['text']}\n"
        if format == "srt" or format == "vtt":
            return await asyncio.to_thread(lambda: render(WhisperResult.model_validate(result), format))
        answer = {"text": result["text"], "usage": {"type": "duration", "seconds": result["duration"]}}
        if format == "json":
            return answer
        language = "english" if self._task == "translate" else _name_of(result["language"], jobs[0]["model"], lookups)
        answer |= {"task": self._task, "language": language, "duration": result["duration"]}
        answer["segments"] = [_segment(index, segment) for index, segment in enumerate(result["segments"])]
        return answer if result.get("words") is None else answer | {"words": result["words"]}

    def frames(self, nth: int, row: JobRow, delta: Json, result: Json) -> Iterable[Json]:
        if delta["text"]:
            yield {"type": "transcript.text.delta", "delta": delta["text"]}

    def closing_frames(self, jobs: list[Json]) -> Iterable[Json]:
        yield {"type": "transcript.text.done", "text": jobs[0]["result"]["text"]}


def _segment(index: int, segment: Json) -> Json:
    place = {"id": index, "seek": round(segment["start"] * _FRAMES_A_SECOND)}
    copied = {name: segment[name] for name in _SEGMENT}
    # With the space that OpenAI leaves, so that programs can join segments as they are.
    return place | {"text": f" {segment['text']}", "tokens": segment["token_ids"]} | copied


def _name_of(code: str | None, model: str, lookups: Lookups) -> str:
    names = getattr(lookups.model_limits(model), "languages", {}).get(code)
    return str(names[0] if names else code or "")
