"""The `speech` kind."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stoker_schemas.base import Answer, Label, quoted, refuse, suggestion
from stoker_schemas.codec import Json
from stoker_schemas.declarations import Kind, TaskSpec, amount
from stoker_schemas.errors import Code, refused_option
from stoker_schemas.facts import ModelLimits
from stoker_schemas.gen_ai import GenAI
from stoker_schemas.inputs import JobInput
from stoker_schemas.outputs import OutputFile
from stoker_schemas.progress import Append, Update

EXAMPLE: Json = {"text": "The keeper lit the lamp. Ships passed all night.", "format": "mp3"}

Format = Literal["wav", "mp3", "opus", "flac", "aac", "pcm"]
MEDIA_TYPES = {
    "wav": "audio/wav",
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "flac": "audio/flac",
    "aac": "audio/aac",
    "pcm": "audio/pcm",
}
SPEECHT5_OPTIONS = ("minlenratio", "maxlenratio", "threshold")

_LISTED_VOICES = 20
_OPUS_RATES = (8000, 16_000, 24_000, 48_000)


class SpeechLimits(ModelLimits):
    voices: list[str] = []
    """The first is the default."""


class SpeechInput(JobInput):
    text: str
    """Of any length. A blank line ends a paragraph, and any other line break is a space."""
    voice: Label | None = None
    """One of the model's `limits.voices`. The default is the first."""
    speed: float = Field(1.0, ge=0.25, le=4)
    """Times the voice's own pace."""
    format: Format = "wav"
    """Of the whole recording. `pcm` is 16-bit little-endian samples with no header."""
    sample_rate: Literal[8000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000] | None = None
    """The default is the voice's own, but 24,000 for `pcm` and 48,000 for `opus`."""
    chunks: bool = False
    """Give each segment a `chunk`, for a player that takes one stream."""

    minlenratio: float = Field(0.0, ge=0, le=50)
    """For SpeechT5: the fewest spectrogram frames for each token of a sentence."""
    maxlenratio: float = Field(20.0, gt=0, le=50)
    """For SpeechT5: the most."""
    threshold: float = Field(0.5, ge=0, le=2)
    """For SpeechT5: a sentence ends once the model's probability of stopping reaches this."""

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if not self.text.strip():
            raise refuse("text", "Must not be empty.")
        if self.minlenratio > self.maxlenratio:
            raise refuse(
                "minlenratio", f"Must be at most maxlenratio, {self.maxlenratio:g} (got {self.minlenratio:g})."
            )
        if self.format == "opus" and self.sample_rate not in (None, *_OPUS_RATES):
            raise refuse("sample_rate", f"Opus takes {', '.join(map(str, _OPUS_RATES))} (got {self.sample_rate}).")
        return self

    def cost(self, file_bytes: int) -> float:
        return len(self.text) / self.speed

    def result_size(self) -> int:
        return 1 + len(self.text) // 2000

    def check(self, limits: ModelLimits) -> None:
        voices = SpeechLimits.model_validate(limits.model_dump()).voices
        if self.voice and voices and self.voice not in voices:
            listed = ", ".join(voices[:_LISTED_VOICES]) + (", and more" if len(voices) > _LISTED_VOICES else "")
            reason = f"The model has no {quoted(self.voice)}. It has: {listed}.{suggestion(self.voice, voices)}"
            raise refused_option("voice", reason, Code.UNSUPPORTED)
        for name, reason in (limits.unsupported or {}).items():
            if name in self.model_fields_set and getattr(self, name) != SpeechInput.model_fields[name].default:
                raise refused_option(name, reason, Code.UNSUPPORTED)


class Sentence(Answer):
    text: str
    start: float
    """Seconds in the whole recording."""
    end: float
    """The pause that follows comes after this."""
    audio: OutputFile
    """It and that pause, as a WAV file."""
    chunk: OutputFile | None = None
    """With `chunks`. One after another, these make one stream in the job's `format`."""


class SpeechResult(Answer):
    audio: OutputFile | None = None
    """The whole recording, once the job has succeeded."""
    duration: float = 0
    """Seconds so far."""
    sample_rate: int | None = None
    """Of `audio`."""
    segments: list[Sentence] = Field(default_factory=list)
    """The sentences so far."""


class SpeechUpdate(Update):
    segments: Annotated[list[Sentence] | None, Append()] = None
    """New sentences."""


KIND = Kind(
    name="speech",
    task="speech",
    input=SpeechInput,
    result=SpeechResult,
    update=SpeechUpdate,
    example=EXAMPLE,
    units={"speech_seconds": lambda result, _progress: amount(result, "duration")},
    gen_ai=GenAI(operation="generate_content", output_type="speech"),
)
TASK = TaskSpec(
    name="speech",
    runner="stoker_workers.speech.runner:SpeechRunner",
    estimate="stoker_workers.speech.estimate:estimate",
    slots=8,
    stand_ins=("tts-1", "tts-1-hd", "gpt-4o-mini-tts"),
)
