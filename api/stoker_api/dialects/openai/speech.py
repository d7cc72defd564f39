"""OpenAI's speech, which is sent a sentence at a time."""

import base64
from collections.abc import AsyncIterator, Iterable

from stoker_api.dialects.lookups import Lookups
from stoker_api.dialects.openai.base import OpenAiCall
from stoker_schemas.codec import Json
from stoker_schemas.errors import Code, Failure
from stoker_schemas.openai import SpeechRequest
from stoker_schemas.speech import MEDIA_TYPES

# Its SDK demands a voice, and programs that were written for it name one of these.
_OPENAI_VOICES = (
    "alloy",
    "ash",
    "ballad",
    "cedar",
    "coral",
    "echo",
    "fable",
    "marin",
    "nova",
    "onyx",
    "sage",
    "shimmer",
    "verse",
)


class Speech(OpenAiCall):
    names = {"text": "input", "format": "response_format"}
    stream = True

    def __init__(self, request: SpeechRequest, own_voices: list[str]) -> None:
        stands_in = request.voice in _OPENAI_VOICES and request.voice not in own_voices
        options = {"text": request.input, "voice": None if stands_in else request.voice}
        self.requests = [self.job_for(request, "speech", options | {"format": request.response_format, "chunks": True})]
        if request.stream_format == "audio":
            self.media_type = MEDIA_TYPES[request.response_format]
        self._sent: list[str] = []

    async def stored_parts(self, result: Json, lookups: Lookups) -> AsyncIterator[bytes]:
        segments, count = result.get("segments", []), len(self._sent)
        if [segment["chunk"]["file_id"] for segment in segments[count - 1 : count]] != self._sent[-1:]:
            raise Failure(Code.TAKEN_BACK, "The job changed workers, and had to take back sound that was already sent.")
        for segment in segments[count:]:
            self._sent.append(segment["chunk"]["file_id"])
            chunk = await lookups.file_content(self._sent[-1])
            frame = {"type": "speech.audio.delta", "audio": base64.b64encode(chunk).decode()}
            yield chunk if self.media_type else self.encoded([frame]).encode()

    def closing_frames(self, jobs: list[Json]) -> Iterable[Json]:
        if not self.media_type:
            yield {
                "type": "speech.audio.done",
                "usage": dict.fromkeys(("input_tokens", "output_tokens", "total_tokens"), 0),
            }
