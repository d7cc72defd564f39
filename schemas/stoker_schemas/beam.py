"""The `beam` kind."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stoker_schemas.base import Answer, refuse
from stoker_schemas.codec import Json
from stoker_schemas.declarations import Kind
from stoker_schemas.deltas import Deltas
from stoker_schemas.gen_ai import GenAI, text_operation
from stoker_schemas.progress import Replace, Update
from stoker_schemas.text import Delta, Output, TextInput, TextUsage, tokens_spent

EXAMPLE: Json = {
    "prompt": "The lighthouse keeper opened the door and",
    "num_beams": 4,
    "num_return_sequences": 4,
    "max_new_tokens": 16,
}

StopCriteria = Literal["early", "heuristic", "never"]


class BeamInput(TextInput):
    num_beams: int = Field(4, ge=1, le=64)
    """How many continuations are kept at each step."""
    num_return_sequences: int = Field(1, ge=1, le=64)
    """How many outputs to return, at most `num_beams`."""
    num_beam_groups: int = Field(1, ge=1, le=64)
    """Splits the beams into equal groups, which choose in turn and avoid each other's tokens."""
    diversity_penalty: float = Field(1.0, ge=0, le=100)
    """With groups: a token loses this much for each beam of an earlier group that chose it at the same step."""
    length_penalty: float = Field(1.0, ge=-10, le=10)
    """`score` is `logprob` / length ^ this. Higher favours longer outputs."""
    stop_criteria: StopCriteria = "heuristic"
    """Once `num_beams` outputs have ended: `early` stops, `heuristic` stops when no live beam scores better as it
    stands, and `never` stops when none could at any length."""
    top_k: int = Field(0, ge=0, lt=2**31)
    """Each beam offers only its K best allowed tokens; 0 for all."""
    top_p: float = Field(1.0, gt=0, le=1)
    """Each beam offers its best allowed tokens until they add up to this probability."""
    end_on_whitespace: bool = False
    """Past `min_new_tokens` (at least 1), end a beam at the next word boundary, without the whitespace."""
    distinct: bool = False
    """Drop outputs whose trimmed text repeats a better one. Words that `heal` and `end_on_whitespace` suggest always
    are, and their trailing punctuation does not count."""

    @model_validator(mode="after")
    def _beam_options_agree(self) -> Self:
        width, groups, wanted = self.num_beams, self.num_beam_groups, self.num_return_sequences
        if wanted > width:
            raise refuse("num_return_sequences", f"Must be at most num_beams, {width} (got {wanted}).")
        if width % groups:
            raise refuse("num_beam_groups", f"Must divide num_beams, {width} (got {groups}).")
        if groups > 1 and not self.diversity_penalty:
            raise refuse("diversity_penalty", "Must be above 0, or every group finds the same beams.")
        if groups == 1 and self.diversity_penalty and "diversity_penalty" in self.model_fields_set:
            raise refuse("diversity_penalty", "Has no effect unless num_beam_groups is above 1.")
        return self

    @property
    def sequences(self) -> int:
        return self.num_beams


class BeamOutput(Output):
    score: float
    """What outputs are ranked by: `logprob` / the number of `token_ids` ^ `length_penalty`."""
    logprob: float
    """The sum of the tokens' log-probabilities, after any repetition and diversity penalties."""


class BeamResult(Answer):
    outputs: list[BeamOutput] = Field(default_factory=list)
    """Best first. While the job runs, these are its `num_beams` best beams."""
    usage: TextUsage = TextUsage()


class BeamUpdate(Update):
    beams: Annotated[list[BeamOutput] | None, Replace(into="outputs")] = None
    """The best beams now."""
    deltas: Annotated[list[Delta] | None, Deltas(into="outputs")] = None
    """Only to close the beams of a job that was stopped."""


KIND = Kind(
    name="beam",
    task="text",
    input=BeamInput,
    result=BeamResult,
    update=BeamUpdate,
    example=EXAMPLE,
    cost_spent=tokens_spent,
    gen_ai=GenAI(
        operation=text_operation,
        output_type="text",
        options={"max_new_tokens": "max_tokens", "num_return_sequences": "choice.count"},
    ),
)
