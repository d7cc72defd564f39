"""What a rule is told of each request."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from stoker_schemas.codec import loads

EXTRA_ARG = "stoker_rules"
NO_TOKEN = -1

Tokens = NDArray[np.int32]


class BadRuns(NamedTuple):
    """A request's `bad_sequences`, with no padding."""

    openings: Tokens
    """All but the last token of each run, end to end."""
    sizes: NDArray[np.int64]
    """The length of each opening."""
    lasts: NDArray[np.int64]


@dataclass
class Rules:
    """Those of one request. It travels as a dict of the fields that are in use. Each default does nothing.

    Its lists stay on the host between steps: those of a full batch could take hundreds of megabytes.
    """

    request_id: str
    most: int
    way_out: int
    """The token to write when the rules leave none."""
    replay: list[int] = field(default_factory=list)
    """What an earlier attempt wrote. Written again, it counts as output for penalties, grammars and seeded draws."""

    repetition_penalty: float = 1.0
    repeat_last_n: int = -1
    unpenalized: int = NO_TOKEN
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0

    no_repeat_ngram_size: int = 0
    bad_sequences: list[list[int]] = field(default_factory=list)
    suppress_tokens: list[int] = field(default_factory=list)
    begin_suppress_tokens: list[int] = field(default_factory=list)
    forced_bos_token_id: int | None = None
    forced_eos_token_id: list[int] = field(default_factory=list)

    healed: list[int] = field(default_factory=list)
    heal_choices: list[list[int]] = field(default_factory=list)

    guidance_scale: float = 1.0
    negative_prompt: list[int] = field(default_factory=list)
    guidance_slot: int = 0
    """Where the scores after the negative prompt are kept. The scheduler sets it."""
    is_negative: bool = False
    """The request only scores the negative prompt of another."""

    watermark_key: int = 0
    processors: list[str] = field(default_factory=list)
    extra: str = "{}"

    temperature: float | None = None
    """Set when the cuts are made here, and not by vLLM."""
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    tfs_z: float = 1.0
    typical_p: float = 1.0
    min_tokens_to_keep: int = 1
    mirostat: int = 0
    mirostat_tau: float = 5.0
    mirostat_eta: float = 0.1
    seed: int = 0

    @cached_property
    def suppressed(self) -> Tokens:
        """`suppress_tokens`, and then `begin_suppress_tokens`."""
        return np.array(self.suppress_tokens + self.begin_suppress_tokens, np.int32)

    @cached_property
    def bad_runs(self) -> BadRuns:
        runs = self.bad_sequences
        return BadRuns(
            openings=np.fromiter(chain.from_iterable(run[:-1] for run in runs), np.int32),
            sizes=np.array([len(run) - 1 for run in runs]),
            lasts=np.array([run[-1] for run in runs]),
        )

    @cached_property
    def operators(self) -> list[Callable[[Tensor, Tensor], Tensor]]:
        return [pkgutil.resolve_name(path)(loads(self.extra)) for path in self.processors]


@dataclass(slots=True)
class Row:
    """What the host knows of one row of logits."""

    request: int
    """Its request's place in the batch. Without speculation, that is also the row's place in the logits."""
    rules: Rules
    length: int
    """Tokens of prompt and output before this one."""
    written: int
    """Those of the output."""
    previous: int | None = None
    """The last of them, if it has reached the host."""
    draft: int = 0
    """How many of them are this step's drafts."""
    slack: int = 0
    """`length` and `written` may be too high by this much, since only the device knows which drafts were taken."""

    def may_be_at(self, written: int) -> bool:
        return self.written - self.slack <= written <= self.written

    @property
    def fewest_written(self) -> int:
        return max(0, self.written - self.slack)


def rules_of(params: Any) -> Rules | None:
    """Those that a request's `SamplingParams` carry."""
    fields = params.extra_args.get(EXTRA_ARG) if params and params.extra_args else None
    return Rules(**fields) if fields else None
