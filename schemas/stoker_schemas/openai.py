"""The bodies of OpenAI's routes. A field that is not named here is an option of the job, and is checked as one."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from stoker_schemas.base import Label, Request, whole
from stoker_schemas.docstrings import describe_fields
from stoker_schemas.text import as_list, one_or_many
from stoker_schemas.unions import any_form

MAX_PROMPTS = 256

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

# Beside null, the values by which clients say that they do not use a field.
_UNSET: dict[str, tuple[Any, ...]] = {"stop": ("", [""]), "suffix": ("",), "functions": ([],), "top_k": (-1,)}


class OpenAiRequest(BaseModel):
    model_config = ConfigDict(
        extra="allow", strict=True, allow_inf_nan=False, json_schema_extra=describe_fields, defer_build=True
    )

    model: Label | None = None
    priority: int | None = None
    """As for a job: higher runs first."""
    metadata: dict[str, Any] = {}
    user: str | None = None
    """Kept in the job's `metadata`, unless that has a `user`."""
    safety_identifier: str | None = None
    """The newer name of `user`."""

    @property
    def options(self) -> dict[str, Any]:
        """The fields that are the job's own. A dialect changes them in place."""
        assert self.model_extra is not None
        return self.model_extra

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {name: whole(value) for name, value in data.items() if value not in (None, *_UNSET.get(name, ()))}


class StreamOptions(Request):
    include_usage: bool = False
    include_obfuscation: bool = False
    """Events are never padded."""
    continuous_usage_stats: bool = False


class TextRequest(OpenAiRequest):
    max_tokens: int | None = None
    min_tokens: int | None = None
    temperature: float = 1
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    n: int = 1
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()


class ResponseFormat(Request):
    type: Literal["text", "json_object", "json_schema", "json", "regex"]
    json_schema: dict[str, Any] = {}
    """Holds the `schema`."""
    value: Annotated[str | dict[str, Any] | None, any_form] = None
    """Where TGI's clients put the schema or the regex."""


class Hints(OpenAiRequest):
    service_tier: str | None = None
    """This and the `prompt_cache_` fields cannot change an answer, and do nothing."""
    prompt_cache_key: str | None = None
    prompt_cache_retention: str | None = None
    prompt_cache_options: dict[str, Any] | None = None


class ChatRequest(TextRequest, Hints):
    messages: list[dict[str, Any]] = Field(fail_fast=True)
    max_completion_tokens: int | None = None
    logprobs: bool = False
    top_logprobs: int = 0
    response_format: ResponseFormat | None = None
    parallel_tool_calls: bool = True
    modalities: list[Literal["text"]] = Field([], fail_fast=True)
    reasoning_effort: Effort | None = None
    """Reaches a model whose chat template has such a switch."""
    include_reasoning: bool = True
    verbosity: Literal["medium"] = "medium"
    store: bool | None = None
    """Does nothing."""


class CompletionRequest(TextRequest):
    prompt: Annotated[str | list[Any], Field(min_length=1), any_form]
    """A text, its token ids, or a list of either. Each is a job."""
    logprobs: Annotated[int | Literal[False] | None, any_form] = None
    echo: bool = False


class EmbeddingRequest(OpenAiRequest):
    input: Annotated[list[Any], as_list, one_or_many("string")]
    encoding_format: Literal["float", "base64"] = "float"
    truncate_prompt_tokens: Literal[-1] | None = None
    """vLLM's way to ask for `truncate`."""
    dimensions: int | None = Field(None, ge=1)
    """Keeps this many numbers, scaled to length 1. That suits only models that were trained for it."""


class ImageRequest(OpenAiRequest):
    prompt: str
    n: int = 1
    size: str = Field("auto", pattern=r"^(auto|[0-9]{1,5}x[0-9]{1,5})$")
    response_format: Literal["url", "b64_json"] | None = None
    """The default is both."""
    output_format: str = "png"
    quality: Literal["auto", "standard"] = "auto"
    background: Literal["auto", "opaque"] = "auto"
    moderation: Literal["auto"] = "auto"
    stream: Literal[False] = False


class SpeechRequest(OpenAiRequest):
    input: str
    voice: str | None = None
    """One of the model's. OpenAI's own names stand for its default."""
    response_format: str = "mp3"
    stream_format: Literal["audio", "sse"] = "audio"


class RerankRequest(OpenAiRequest):
    """The shape that Cohere, Jina and vLLM share."""

    query: str
    documents: list[Any] = Field(fail_fast=True)
    """Texts, or objects with a `text`."""
    top_n: int | None = Field(None, ge=0)
    """0 is all."""
    return_documents: bool = True
    truncate: bool = True
    truncate_prompt_tokens: Literal[-1] | None = None
    """vLLM's way to ask for what is the default here."""


class AudioRequest(OpenAiRequest):
    prompt: str | None = None
    keywords: list[str] | None = None
    temperature: Annotated[float | list[float], any_form] = 0
    """0 rises by itself where a window comes out badly. A list is tried in order."""
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    timestamp_granularities: list[Literal["word", "segment"]] = ["segment"]
    chunking_strategy: Literal["auto"] = "auto"
    stream: bool = False
