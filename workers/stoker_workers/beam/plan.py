"""Everything that decides a search, as plain data that can cross into the engine's process."""

from dataclasses import dataclass, field
from typing import NamedTuple

from stoker_schemas.beam import StopCriteria

Prefix = tuple[int, ...]
"""The tokens that follow the prompt."""


class Beam(NamedTuple):
    tokens: Prefix
    logprob: float
    finish_reason: str | None = None


@dataclass(frozen=True)
class Plan:
    """Fields without a comment are the job's options of the same name."""

    prompt: list[int]
    vocab_size: int
    most: int
    """The most new tokens."""
    least: int = 0
    num_beams: int = 4
    num_beam_groups: int = 1
    diversity_penalty: float = 0.0
    length_penalty: float = 1.0
    stop_criteria: StopCriteria = "heuristic"
    distinct: bool = False

    endings: dict[int, str] = field(default_factory=dict)
    """The tokens that end a beam, each with its finish reason."""
    stop: list[str] = field(default_factory=list)
    include_stop: bool = False
    end_on_whitespace: bool = False
    skip_special_tokens: bool = True

    top_k: int = 0
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    bad_sequences: list[list[int]] = field(default_factory=list)
    """`bad_words` and `bad_words_ids` together."""
    suppress_tokens: list[int] = field(default_factory=list)
    begin_suppress_tokens: list[int] = field(default_factory=list)
    forced_bos_token_id: int | None = None
    forced_eos_token_id: list[int] | None = None

    heal: bool = False
    healed: list[int] = field(default_factory=list)
    """This and the next two are the prompt's `Healing`."""
    healed_characters: int = 0
    heal_choices: list[list[int]] = field(default_factory=list)

    def is_healing(self, prefix: Prefix) -> bool:
        """Whether it has written only some of the prompt's last word again."""
        return len(prefix) < len(self.healed) and list(prefix) == self.healed[: len(prefix)]

    @property
    def suggests_words(self) -> bool:
        return self.heal and self.end_on_whitespace

    @property
    def group_size(self) -> int:
        return self.num_beams // self.num_beam_groups

    @property
    def shortlist(self) -> int:
        """How many candidates a group weighs at a step: enough to fill it, though every beam offers every ending."""
        return self.group_size * max(2, 1 + len(self.endings))

    def score(self, beam: Beam) -> float:
        return float(beam.logprob / len(beam.tokens) ** self.length_penalty)
