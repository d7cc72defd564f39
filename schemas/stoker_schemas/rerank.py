"""The `rerank` kind."""

from typing import Annotated

from pydantic import Field

from stoker_schemas.base import Answer
from stoker_schemas.codec import Json
from stoker_schemas.declarations import Kind, TaskSpec
from stoker_schemas.errors import Code, Failure, refused_option
from stoker_schemas.facts import ModelLimits
from stoker_schemas.inputs import JobInput
from stoker_schemas.text import Usage, as_list, one_or_many

EXAMPLE: Json = {
    "query": "What warns ships at night?",
    "documents": ["Bread needs an hour to rise.", "A lighthouse marks the rocks after dark."],
}

MAX_DOCUMENTS = 10_000


class RerankInput(JobInput):
    query: str = Field(min_length=1)
    """What the documents should answer."""
    documents: Annotated[list[str], Field(min_length=1, max_length=MAX_DOCUMENTS), as_list, one_or_many("string")]
    """The texts to rank."""
    top_n: int | None = Field(None, ge=1, lt=2**31)
    """Return only this many of the best."""
    truncate: bool = False
    """Cut the end off a pair that is longer than the model's context, instead of refusing it. The longer text gives
    way first."""

    def cost(self, file_bytes: int) -> float:
        return sum(len(self.query) + len(document) for document in self.documents)

    def result_size(self) -> int:
        return 1 + len(self.documents) // 100

    def prompt_texts(self) -> list[str]:
        return [] if self.truncate else [f"{self.query} ", max(self.documents, key=len)]

    def check_length(self, prompt_tokens: int, limits: ModelLimits) -> None:
        if limits.context_length and prompt_tokens > limits.context_length:
            raise too_long(self.documents.index(max(self.documents, key=len)), limits.context_length)


def too_long(index: int, context: int) -> Failure:
    reason = f"The model's context is {context} tokens, and this has more with the query. Shorten it, or set truncate."
    return refused_option(f"documents.{index}", reason, Code.CONTEXT_EXCEEDED)


class Ranked(Answer):
    index: int
    """Its place in `documents`."""
    score: float
    """Higher is better. It has been through the checkpoint's own activation, which is usually a sigmoid or none."""


class RerankResult(Answer):
    results: list[Ranked] = Field(default_factory=list)
    """Best first. They come at the end."""
    usage: Usage = Usage()


KIND = Kind(name="rerank", task="rerank", input=RerankInput, result=RerankResult, example=EXAMPLE)
TASK = TaskSpec(
    name="rerank",
    runner="stoker_workers.embed.rerank:RerankRunner",
    estimate="stoker_workers.embed.estimate:estimate",
    preload="stoker_workers.engine.preload:preload",
    uses_vllm=True,
    settings=("chat_template",),
    has_tokenizer=True,
)
