"""What a worker learns of its model, stored so that the API can judge input without loading it."""

from pydantic import Field

from stoker_schemas.base import Answer, quoted, suggestion
from stoker_schemas.errors import Code, refused_option


class ModelLimits(Answer):
    context_length: int | None = None
    """Tokens of prompt and output together."""
    vocab_size: int | None = None
    max_logprobs: int | None = None
    chat_template: bool | None = None
    """Whether the model takes `messages`."""
    tool_parser: str | None = None
    """What takes calls out of the text, whether it was set or chosen from the checkpoint."""
    reasoning_parser: str | None = None
    """The same for reasoning."""
    adapters: list[str] | None = None
    """The LoRA adapters that a job may name."""
    adapter_errors: dict[str, str] | None = Field(None, exclude_if=lambda errors: not errors)
    """Those in its settings that could not be loaded, each with the reason."""
    max_images: int | None = None
    """In the messages of one job."""
    max_scored_tokens: int | None = None
    """The longest prompt that `prompt_logprobs` takes."""
    encoder_decoder: bool | None = Field(None, exclude_if=lambda value: value is None)
    """Whether the output is a text of its own. Prompt and output may then each fill `context_length`."""
    max_assistant_tokens: int | None = Field(None, exclude_if=lambda value: value is None)
    """The longest draft of a model with speculative decoding."""
    ngram_sizes: list[int] | None = Field(None, exclude_if=lambda value: value is None)
    """The least and the most that `max_ngram_size` may be."""
    unsupported: dict[str, str] | None = None
    """Options of `generation` that this model refuses, each with the reason."""
    unsupported_kinds: dict[str, str] | None = Field(None, exclude_if=lambda kinds: not kinds)
    """The same for whole kinds of its task."""
    dtype: str | None = None
    """Of a text model's weights, such as `torch.bfloat16`."""
    device: str | None = None
    """Where a text model runs, such as `cuda`."""
    kv_cache_tokens: int | None = None
    """What one worker's KV cache holds."""
    dimensions: int | None = None
    """Of an embedding."""
    input_schema: str | None = Field(None, exclude_if=lambda schema: schema is None)
    """A custom model's, encoded, since Postgres would reorder its fields. Clients get it as the model's own field."""
    result_schema: str | None = Field(None, exclude_if=lambda schema: schema is None)
    """The same for its result."""

    def check_adapter(self, name: str | None) -> None:
        if name in (errors := self.adapter_errors or {}):
            raise refused_option("adapter", f"{quoted(name)} cannot be used. {errors[name]}", Code.UNSUPPORTED)
        if name and self.adapters is not None and name not in self.adapters:
            known = f"It has: {', '.join(self.adapters) or 'none'}.{suggestion(name, self.adapters)}"
            raise refused_option("adapter", f"The model has no {quoted(name)}. {known}", Code.UNSUPPORTED)


class ModelFacts(Answer):
    revision: str
    limits: ModelLimits = ModelLimits()
    tokenizer: str | None = None
    """The contents of `tokenizer.json`, with any `ChatTemplate` under one more key, `chat_template`."""
