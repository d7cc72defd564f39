"""The `embed` kind."""

from typing import Annotated

from pydantic import Field

from stoker_schemas.base import Answer
from stoker_schemas.codec import Json
from stoker_schemas.declarations import Kind, TaskSpec
from stoker_schemas.errors import Code, Failure, refused_option
from stoker_schemas.facts import ModelLimits
from stoker_schemas.gen_ai import GenAI
from stoker_schemas.inputs import JobInput
from stoker_schemas.text import Usage, as_list, one_or_many

EXAMPLE: Json = {"texts": ["The keeper lit the lamp.", "A light warns the ships."]}

MAX_TEXTS = 2048
# The result is one row in Postgres. This makes it about 25 MB.
MAX_NUMBERS = 2**21


class EmbedInput(JobInput):
    texts: Annotated[list[str], Field(min_length=1, max_length=MAX_TEXTS), as_list, one_or_many("string")]
    """One text, or a list of them."""
    normalize: bool = True
    """Scale each embedding to length 1."""
    truncate: bool = False
    """Cut off the end of a text that is longer than the model's context, instead of refusing it."""

    def cost(self, file_bytes: int) -> float:
        return sum(len(text) + 1 for text in self.texts)

    def result_size(self) -> int:
        return len(self.texts)

    def check(self, limits: ModelLimits) -> None:
        if limits.dimensions and len(self.texts) > (most := MAX_NUMBERS // limits.dimensions):
            reason = f"With {limits.dimensions} dimensions, a job takes at most {most} (got {len(self.texts)})."
            raise refused_option("texts", reason)

    def prompt_texts(self) -> list[str]:
        return [] if self.truncate else [max(self.texts, key=len)]

    def check_length(self, prompt_tokens: int, limits: ModelLimits) -> None:
        if limits.context_length and prompt_tokens > limits.context_length:
            raise too_long(self.texts.index(max(self.texts, key=len)), limits.context_length)


def too_long(index: int, context: int) -> Failure:
    reason = f"The model's context is {context} tokens, and this text has more. Shorten it, or set truncate."
    return refused_option(f"texts.{index}", reason, Code.CONTEXT_EXCEEDED)


class EmbedResult(Answer):
    embeddings: list[list[float]] = Field(default_factory=list)
    """One for each text, in order."""
    usage: Usage = Usage()


KIND = Kind(
    name="embed",
    task="embed",
    input=EmbedInput,
    result=EmbedResult,
    example=EXAMPLE,
    resumable=False,
    gen_ai=GenAI(operation="embeddings"),
)
TASK = TaskSpec(
    name="embed",
    runner="stoker_workers.embed.runner:EmbedRunner",
    estimate="stoker_workers.embed.estimate:estimate",
    preload="stoker_workers.engine.preload:preload",
    uses_vllm=True,
    gguf_runner="stoker_workers.gguf.embed:GgufEmbedRunner",
    has_tokenizer=True,
)
