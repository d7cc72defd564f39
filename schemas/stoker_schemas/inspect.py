"""The `inspect` kind."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from stoker_schemas.base import Answer, refuse
from stoker_schemas.codec import Json
from stoker_schemas.declarations import Kind
from stoker_schemas.errors import Code, refused_option
from stoker_schemas.facts import ModelLimits
from stoker_schemas.model_input import ModelInput
from stoker_schemas.outputs import OutputFile
from stoker_schemas.text import Alternative, Usage, as_list, one_or_many, tokens_spent
from stoker_schemas.unions import any_form

EXAMPLE: Json = {"prompt": "The capital of France is", "attention": True, "lens": 3}

NOT_ENABLED = "This model's config does not have inspect = true."
MAX_GUESSES = 2**17
"""In the `lens` of all tokens together. The result is one row in Postgres, and this makes it about 8 MB."""

_USUAL_GUESSES = 5


class InspectInput(ModelInput):
    attention: bool = False
    """Add `attention` to the tensors: layers, heads, tokens, and the tokens that they attend to."""
    hidden_states: bool = False
    """Add `hidden_states`: the embeddings and then each layer's output, tokens, and the model's width."""
    logits: bool = False
    """Add `logits`: tokens, and the score of every token that might follow each."""
    lens: Annotated[Annotated[int, Field(ge=0, le=100)] | bool, any_form] = 0
    """For each token, this many of the tokens that each layer finds likeliest to follow. True is 5."""
    layers: Annotated[list[int], Field(min_length=1, max_length=1024), as_list, one_or_many("integer")] | None = None
    """Those to show, from 0, or from -1 for the last. The default is all."""

    @model_validator(mode="after")
    def _layers_have_a_use(self) -> Self:
        if self.layers and not (self.attention or self.hidden_states or self.lens):
            raise refuse("layers", "Has no effect without attention, hidden_states or lens.")
        return self

    @property
    def guesses(self) -> int:
        return _USUAL_GUESSES if self.lens is True else int(self.lens)

    def cost(self, file_bytes: int) -> float:
        return self.prompt_cost()

    def result_size(self) -> int:
        return 32 if self.lens else 4

    def check_length(self, prompt_tokens: int, limits: ModelLimits) -> None:
        bounds = [bound for bound in (limits.context_length, limits.max_scored_tokens) if bound is not None]
        if bounds and (count := min(prompt_tokens, self.truncate or prompt_tokens)) > min(bounds):
            reason = f"This model inspects up to {min(bounds)} tokens, and the text has at least {count}."
            raise refused_option(self.source, f"{reason} Shorten it, or set truncate.", Code.CONTEXT_EXCEEDED)


class InspectedToken(Answer):
    id: int
    text: str
    logprob: float | None
    """Null for the first token, which nothing predicts."""
    confidence: float | None
    """How sure the model was as it predicted this token: 1 minus the entropy over the log of the vocabulary's size."""
    special: bool = False
    lens: list[list[Alternative]] | None = None
    """For each of `layers`, the likeliest tokens to follow this one, best first."""


class InspectResult(Answer):
    tokens: list[InspectedToken] = Field(default_factory=list)
    layers: list[int] = Field(default_factory=list)
    """Those that the tensors and each `lens` have, in their order."""
    tensors: OutputFile | None = None
    """A safetensors file of float32, with those that were asked for."""
    shapes: dict[str, list[int]] = Field(default_factory=dict)
    """Of each tensor in it."""
    usage: Usage = Usage()


KIND = Kind(
    name="inspect",
    task="text",
    input=InspectInput,
    result=InspectResult,
    example=EXAMPLE,
    resumable=False,
    cost_spent=tokens_spent,
)
