"""What a kind of job and a task declare. Each does so once, in its own module, and `kinds` collects them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from stoker_schemas.base import Answer
from stoker_schemas.codec import Json
from stoker_schemas.gen_ai import GenAI
from stoker_schemas.implied_needs import IMPLIED_NEEDS
from stoker_schemas.inputs import JobInput
from stoker_schemas.progress import Update
from stoker_schemas.references import form_of
from stoker_schemas.vocabulary import Vocabulary

_GGUF_SETTINGS = ("adapters", "chat_template", "stopping_rules", "output_parsers", "reorder_seconds")

Measure = Callable[[Json, Json], float]
"""Given a job's result and `progress` so far, an amount of work."""


@dataclass(frozen=True)
class Kind:
    """Its cost and the files that it reads are its input's. Fields of type `OutputFile` get signed URLs."""

    name: str
    task: str
    input: type[JobInput]
    result: type[Answer]
    example: Json
    resumable: bool = True
    """It goes on where it stopped, so it may be preempted."""
    update: type[Update] = Update
    """The data of its progress events."""
    units: Mapping[str, Measure] = field(default_factory=dict)
    """What its usage is counted in, beside any tokens in the result's `usage`."""
    cost_spent: Measure = lambda _result, _progress: 0
    """The least that it has used of its input's `cost`, whatever its progress says."""
    gen_ai: GenAI | None = None
    """What its spans say. Without it, they give the kind's name as the operation."""
    revisions: Mapping[str, Callable[[Json], bool]] = field(default_factory=dict)
    """Needs for options that an earlier release knows but follows less well, each with whether an input has it."""

    def needs(self, stored: Json) -> list[str]:
        """What a worker must understand to claim a job with this input."""
        if form_of(stored):
            # Its options are not known before the reference is filled in.
            return [self.name]
        revised = [name for name, applies in self.revisions.items() if applies(stored)]
        return self._names([*stored, *revised], self._vocabulary.nested_in(stored))

    def understood(self) -> list[str]:
        """All that one of its jobs can need in this release."""
        return self._names([*self.input.model_fields, *self.revisions], self._vocabulary.nested)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.name, self.input)

    def _names(self, options: Iterable[str], nested: set[str]) -> list[str]:
        if self.input.model_config.get("extra") == "allow":
            # The options are a model's, and no release's.
            return [self.name]
        return [self.name, *(f"{self.name}.{option}" for option in options), *sorted(nested - IMPLIED_NEEDS)]


@dataclass(frozen=True)
class TaskSpec:
    """A class of models, with one runner for all of their kinds."""

    name: str
    runner: str
    """As `module:Class`, so that a process imports only the engine that it needs."""
    estimate: str | None = None
    """The function that works out its memory from a checkpoint, as `module:name`. None if it has no checkpoint."""
    preload: str | None = None
    """The function that says what a warm process imports for it, as `module:name`."""
    uses_vllm: bool = False
    """Otherwise the model runs in the worker's own process."""
    settings: tuple[str, ...] = ()
    """The settings of a model that are for this task, and not for all."""
    slots: int = 32
    """The default of that setting."""
    batches: Callable[[Json], bool] = lambda _engine: True
    """Whether a model with this `engine` table gains by running jobs at once. If not, its default is one slot."""
    core_weight: float = 1
    """Its part of a machine's cores, against other tasks'."""
    has_tokenizer: bool = False
    stand_ins: tuple[str, ...] = ()
    """Model names that other projects' clients send when they mean this task's default."""
    resumes: Callable[[Json], bool] = lambda _engine: True
    """Whether a model with this `engine` table can go on with every job that it was stopped in."""
    source_is_code: bool = False
    """A model's `source` names a class, as `module:Class`, and not a checkpoint."""
    engine_keys: tuple[str, ...] = ()
    """Those of its `engine` table that are Stoker's own, where the rest go to vLLM."""
    gguf_runner: str | None = None
    """The runner for a source that is a GGUF file, if it can have one."""
    encoder_decoder_runner: str | None = None
    """The runner for a checkpoint that its estimate finds to be an encoder-decoder model."""

    def for_gguf(self) -> "TaskSpec":
        assert self.gguf_runner
        return replace(
            self,
            runner=self.gguf_runner,
            estimate="stoker_workers.gguf.estimate:estimate",
            preload="stoker_workers.gguf.preload:preload",
            uses_vllm=False,
            settings=tuple(name for name in self.settings if name in _GGUF_SETTINGS),
            resumes=lambda _engine: True,
        )


def amount(report: object, key: str) -> float:
    """A number from what a runner reported, or 0. It may have reported anything, and its job must still end."""
    value = report.get(key) if isinstance(report, dict) else None
    return value if isinstance(value, int | float) and 0 < value < 2**53 else 0


def tokens_used(result: Json | None) -> tuple[int, int]:
    """Of the prompt, and of the output."""
    usage = (result or {}).get("usage")
    return int(amount(usage, "prompt_tokens")), int(amount(usage, "output_tokens"))


def tokens_cached(result: Json | None) -> int:
    """Of the prompt."""
    return int(amount((result or {}).get("usage"), "cached_tokens"))
