"""The `whisper` kind."""

import re
import secrets
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stoker_schemas.addresses import FileRef
from stoker_schemas.base import Answer, quoted, refuse, suggestion
from stoker_schemas.codec import Json
from stoker_schemas.declarations import Kind, TaskSpec, amount
from stoker_schemas.errors import Code, refused_option
from stoker_schemas.facts import ModelLimits
from stoker_schemas.gen_ai import GenAI
from stoker_schemas.inputs import JobInput
from stoker_schemas.progress import Append, Replace, Update
from stoker_schemas.unions import any_form
from stoker_schemas.whisper_config import WhisperConfig

EXAMPLE: Json = {"file_id": "file_0646c1a5e3b2f04d1c9a7be03f52", "word_timestamps": True}

FALLBACK_LADDER = [0.0, 0.2, 0.4, 0.6, 0.8, 1.0]
CHECKPOINT_LIST = -1

Temperature = Annotated[float, Field(ge=0, le=2)]
_Temperatures = Annotated[list[Temperature], Field(min_length=1, max_length=10)]
Suppressed = Annotated[list[Annotated[int, Field(ge=CHECKPOINT_LIST, lt=2**31)]], Field(max_length=8192)]
Hint = Annotated[str, Field(max_length=20_000)]


class WhisperLimits(ModelLimits):
    languages: dict[str, list[str]] = {}
    """The names of each language that the model knows, by its code."""
    tasks: list[str] = []
    first_timestamp_id: int | None = None

    def language_code(self, spelling: str) -> str:
        """Takes `de`, `German`, `<|de|>` and `de-AT`."""
        codes = {name: code for code, names in self.languages.items() for name in (code, *names)}
        name = spelling.strip().lower().removeprefix("<|").removesuffix("|>")
        if code := codes.get(name) or codes.get(re.split("[-_]", name)[0]):
            return code
        hint = " It knows only English." if len(self.languages) == 1 else suggestion(name, codes)
        raise refused_option("language", f"The model does not know {quoted(spelling)}.{hint}", Code.UNSUPPORTED)


class WhisperInput(JobInput):
    file_id: FileRef
    """An uploaded recording: audio, or video with a sound track."""
    language: str | None = Field(None, min_length=1, max_length=40)
    """`de`, `German` or `<|de|>`. If absent or `auto`, it is detected on the first stretch of speech."""
    multilingual: bool = False
    """Detect the language again between pauses, and follow it when it changes."""
    track: int | None = Field(None, ge=1, lt=2**31)
    """Which audio track to hear, from 1. The default is the main one, or if that is silent, the first with sound."""
    channels: Literal["mix", "split"] = "mix"
    """`split` hears each channel alone, as for a call with a speaker on each side."""
    partials: bool = False
    """Send the text of the window that is being decoded, as the progress events' `partial`."""
    task: Literal["transcribe", "translate"] = "transcribe"
    """`translate` writes English, whatever is spoken."""
    return_timestamps: bool = True
    """Have the model time each phrase. Without this, each window of up to 30 s is one segment."""
    word_timestamps: bool = False
    """Also time each word, in a second pass."""
    initial_prompt: Hint | None = None
    """Text that every window reads as what came before it. It sets spelling and style."""
    hotwords: Annotated[Hint | Annotated[list[Hint], Field(max_length=200)] | None, any_form] = None
    """Names and terms to expect."""
    vad: bool = True
    """Skip what is not speech. Turn it off for singing."""

    temperature: Annotated[Temperature | _Temperatures, any_form] = FALLBACK_LADDER
    """0 is greedy. With a list, a window that comes out repetitive or unlikely is tried again at the next value."""
    seed: int | None = Field(None, ge=0, lt=2**64)
    """For temperatures above 0. Drawn at submit if there is none."""
    num_beams: int = Field(1, ge=1, le=16)
    """The width of the search at temperature 0."""
    max_new_tokens: int | None = Field(None, ge=1, lt=2**31)
    """Per window, timestamps included. A window that reaches it loses the rest of its words, with a warning."""
    repetition_penalty: float = Field(1.0, ge=0.01, le=100)
    """Above 1, discourages the text tokens that a window has already written."""
    no_repeat_ngram_size: int = Field(0, ge=0, le=64)
    """No run of this many tokens occurs twice in a window."""
    suppress_tokens: Suppressed | None = None
    """Tokens that are never written. Replaces the checkpoint's list, for which -1 stands."""
    begin_suppress_tokens: Suppressed | None = None
    """Tokens that cannot open a window. Replaces the checkpoint's list, for which -1 stands."""
    max_initial_timestamp_index: int | None = Field(None, ge=0, le=1500)
    """How late a window's first segment may start, in steps of 20 ms. The default is the checkpoint's."""

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.num_beams > 1 and 0 not in self.temperatures:
            raise refuse("num_beams", f"Beams search at temperature 0 only (got {quoted(self.temperature)}).")
        if self.multilingual and self.named_language:
            raise refuse("language", "Cannot be combined with multilingual, which detects it.")
        if self.max_initial_timestamp_index is not None and not self.return_timestamps:
            raise refuse("max_initial_timestamp_index", "Has no effect with return_timestamps false.")
        return self

    @property
    def named_language(self) -> str | None:
        return None if (self.language or "").strip().lower() == "auto" else self.language

    @property
    def temperatures(self) -> list[float]:
        return self.temperature if isinstance(self.temperature, list) else [self.temperature]

    def files(self) -> dict[str, str]:
        return {"file_id": self.file_id}

    def cost(self, file_bytes: int) -> float:
        return max(1, file_bytes) * self.num_beams * (2 if self.channels == "split" else 1)

    def result_size(self) -> int:
        # A long recording's words can be tens of megabytes.
        return 32

    def stored(self) -> Json:
        # 48 bits survive a trip through JavaScript.
        drawn = {"seed": secrets.randbits(48)} if any(self.temperatures) and self.seed is None else {}
        stored = super().stored() | drawn
        # An older worker would take `auto` for a language.
        return {name: value for name, value in stored.items() if name != "language" or self.named_language}

    def check(self, limits: ModelLimits) -> None:
        known = WhisperLimits.model_validate(limits.model_dump())
        if self.named_language and known.languages:
            known.language_code(self.named_language)
        if self.multilingual and len(known.languages) == 1:
            raise refused_option("multilingual", "This model knows only English.", Code.UNSUPPORTED)
        if known.tasks and self.task not in known.tasks:
            raise refused_option("task", f"This model cannot {self.task}.", Code.UNSUPPORTED)
        for name in ("suppress_tokens", "begin_suppress_tokens"):
            highest, bound = max(getattr(self, name) or [0]), known.first_timestamp_id
            if bound and highest >= bound:
                raise refused_option(name, f"Token ids must be below the first timestamp's, {bound} (got {highest}).")
        # The start token, the language, the task and the timestamp mode come first.
        if known.context_length and (self.max_new_tokens or 0) > (room := known.context_length - 4):
            reason = f"A window has room for at most {room} tokens (got {self.max_new_tokens})."
            raise refused_option("max_new_tokens", reason, Code.CONTEXT_EXCEEDED)


class Segment(Answer):
    start: float
    """Seconds in the original file."""
    end: float
    """Never after the start of its channel's next segment."""
    text: str
    """Without the space around it."""
    token_ids: list[int]
    """The tokens of the text, without timestamps."""
    avg_logprob: float
    """The mean log-probability of its window's tokens."""
    compression_ratio: float
    """How far its window's text compresses. Above 2.4, the text is probably a loop."""
    no_speech_prob: float
    """The model's estimate that its window holds no speech."""
    temperature: float
    """The one at which its window was decoded."""
    channel: int | None = Field(None, exclude_if=lambda channel: channel is None)
    """With `channels: "split"`, from 1."""
    language: str | None = Field(None, exclude_if=lambda language: language is None)
    """With `multilingual`."""


class Word(Answer):
    word: str
    """With its punctuation, and without the space before it."""
    start: float
    """Seconds in the original file."""
    end: float
    """Never after the next word's start."""
    probability: float
    """The mean over its tokens."""
    channel: int | None = Field(None, exclude_if=lambda channel: channel is None)
    """That of its segment. Words are in the order of their segments."""


class WhisperResult(Answer):
    text: str = ""
    """The whole transcript."""
    language: str | None = None
    """The code of the spoken language, or of the first. Null if it was not given and nobody spoke."""
    duration: float = 0
    """Seconds. An estimate until the job has succeeded."""
    segments: list[Segment] = Field(default_factory=list)
    """In order."""
    words: list[Word] | None = None
    """With `word_timestamps`."""
    seed: int | None = None
    """The seed of any sampling."""
    partial: str | None = Field(None, exclude_if=lambda text: text is None)
    """With `partials`, what may follow `text`. It can still change, and is empty once the job has succeeded."""


class WhisperUpdate(Update):
    text: Annotated[str | None, Append()] = None
    """More of the transcript."""
    segments: Annotated[list[Segment] | None, Append()] = None
    """New segments."""
    words: Annotated[list[Word] | None, Append()] = None
    """New words."""
    partial: Annotated[str | None, Replace()] = None
    """The text so far of the first window that is not finished."""


KIND = Kind(
    name="whisper",
    task="whisper",
    input=WhisperInput,
    result=WhisperResult,
    update=WhisperUpdate,
    example=EXAMPLE,
    units={"audio_seconds": lambda _result, progress: amount(progress, "done")},
    gen_ai=GenAI(operation="generate_content", output_type="text", options={"seed": "seed"}),
)
TASK = TaskSpec(
    name="whisper",
    runner="stoker_workers.whisper.runner:WhisperRunner",
    estimate="stoker_workers.whisper.estimate:estimate",
    preload="stoker_workers.engine.preload:preload",
    uses_vllm=True,
    # The runner refuses them with its reason, but a runner of one's own may take them.
    settings=("adapters",),
    engine_keys=tuple(WhisperConfig.model_fields),
    core_weight=1.5,
    stand_ins=("whisper-1",),
)
