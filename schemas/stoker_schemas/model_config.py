"""The settings of one model."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PrivateAttr, model_validator

from stoker_schemas.base import Closed, Label, quoted, refuse
from stoker_schemas.declarations import TaskSpec
from stoker_schemas.kinds import TASKS, Task

WATERMARK_KEY = 15_485_863
AUTO = "auto"

_IMPORT_PATH = r"^[\w.]+:\w+$"
_GGUF = re.compile(r"(?is).+\.gguf|[\w.-]+/[\w.-]+:[\w.-]+")
ImportPath = Annotated[str, Field(pattern=_IMPORT_PATH)]

LATER_SETTINGS = ("memory_gib", "inspect", "max_tensor_bytes")
"""Those that the first release does not know."""


class ModelConfig(Closed):
    task: Task = "text"
    """`text`, `whisper`, `speech`, `image`, `embed`, `rerank` or `custom`. The first of a task is its default."""
    source: str = Field(min_length=1)
    """A Hugging Face name, a folder relative to the config file, or `auto` for the default on the worker's card.
    A [`.gguf` file or `owner/repo:QUANT`](gguf.md) runs on llama.cpp. For a [custom model](custom.md), its class, as
    `module:Class`."""
    revision: str | None = None
    """A branch, tag or commit on the hub. For a custom model, your name for the version of its code."""
    aliases: list[Label] = Field(default_factory=list)
    """Other names for this model, resolved at submit."""
    slots: int = Field(32, ge=1, le=4096)
    """Jobs that one worker runs at once. The default is 4 for an image model that can
    [batch](images.md#batching), and 1 for other image models and custom ones."""
    min_workers: int = Field(1, ge=0)
    """0 starts a worker on the first job. Under `stoker up`, these too give way to jobs that need their memory."""
    max_workers: int = Field(1, ge=0)
    """The most that `stoker up` starts, and at least `min_workers` unless set."""
    idle_seconds: float = Field(300, ge=0)
    """How long `stoker up` keeps a worker that is not needed."""
    drain_seconds: float = Field(20, ge=0)
    """How long running jobs get to finish after SIGTERM, before they are handed over."""
    stall_seconds: float = Field(300, gt=0)
    """An engine that has jobs and shows no progress for this long counts as crashed."""
    load_seconds: float = Field(3600, gt=0)
    """A load that shows no progress for this long counts as failed."""
    reorder_seconds: float = Field(10, ge=0, le=86_400)
    """A job may be overtaken by one that was submitted up to this much later and whose [prompt is
    cached](caching.md). 0 keeps strict age order."""
    memory_gib: float | None = Field(None, gt=0)
    """What one worker needs on each of its cards, in place of the [estimate](gpus.md#memory)."""
    engine: dict[str, Any] = Field(default_factory=dict)
    """Passed to the engine. For text, embeddings and Whisper, these are vLLM's engine arguments. A GGUF model has
    [its own](gguf.md#settings), and a custom model gets them as `self.settings`."""
    adapters: dict[Label, str] = Field(default_factory=dict)
    """LoRA adapters that jobs may name, each a folder or a Hugging Face name."""
    chat_template: str | None = Field(None, pattern=r"\{[{%]")
    """The text of a Jinja template, in place of the model's own."""
    tool_parser: str | None = None
    """One of vLLM's tool-call parsers, such as `hermes`, or `none`. The default is chosen from the checkpoint.
    Jobs can give `tools` only with one."""
    reasoning_parser: str | None = None
    """One of vLLM's reasoning parsers, such as `qwen3`, or `none`. The default is chosen from the checkpoint."""
    logits_processors: list[ImportPath] = Field(default_factory=list)
    """Your own, each as `module:name`."""
    stopping_rules: list[ImportPath] = Field(default_factory=list)
    """Your own, each as `module:name`."""
    output_parsers: dict[Label, ImportPath] = Field(default_factory=dict)
    """Your own, each as `module:name`, by the key that it gets in an output's `parsed`."""
    watermark_key: int = Field(WATERMARK_KEY, ge=1, lt=2**63, repr=False)
    """Whoever knows it can detect the watermark, and forge it. The default is the public one of transformers."""
    max_scored_tokens: int = Field(4096, ge=0)
    """The longest prompt that `prompt_logprobs` takes. Scoring needs memory for each token's whole distribution."""
    inspect: bool = False
    """Take [`inspect` jobs](inspect.md). They run on a second copy of the weights."""
    max_tensor_bytes: int = Field(2**28, ge=0)
    """The most that the tensors of one `inspect` job may hold."""
    runner: ImportPath | None = None
    """Your own runner, as `module:Class`."""

    _folder: Path | None = PrivateAttr(None)

    @property
    def folder(self) -> Path | None:
        """The config file's, where a `source` that is code is looked for first. It is no setting."""
        return self._folder

    @folder.setter
    def folder(self, folder: Path) -> None:
        self._folder = folder

    @property
    def is_gguf(self) -> bool:
        return bool(_GGUF.fullmatch(self.source)) and not (self.runner or TASKS[self.task].source_is_code)

    @property
    def spec(self) -> TaskSpec:
        """Its task, on the engine that its source calls for."""
        task = TASKS[self.task]
        return task.for_gguf() if self.is_gguf and task.gguf_runner else task

    @property
    def runs_own_code(self) -> bool:
        """The operator's, so nothing is known of its engine or its size."""
        return bool(self.runner or not TASKS[self.task].estimate)

    @model_validator(mode="after")
    def _workers_agree(self) -> Self:
        slots = self.spec.slots if self.spec.batches(self.engine) else 1
        for name, default in (("max_workers", max(self.min_workers, 1)), ("slots", slots)):
            if name not in self.model_fields_set:
                setattr(self, name, default)
                # It stays a default, which follows a later change of what it depends on.
                self.model_fields_set.discard(name)
        if self.max_workers < self.min_workers:
            raise refuse("max_workers", f"Must be at least min_workers, {self.min_workers} (got {self.max_workers}).")
        return self

    @model_validator(mode="after")
    def _fits_the_task(self) -> Self:
        if self.source == AUTO and not TASKS[self.task].estimate:
            raise refuse("source", f"Task {self.task!r} has no default model.")
        if TASKS[self.task].source_is_code and not (self.runner or re.fullmatch(_IMPORT_PATH, self.source)):
            raise refuse("source", f"Must name a class, as `module:Class` (got {quoted(self.source)}).")
        if self.is_gguf and not TASKS[self.task].gguf_runner:
            raise refuse("source", f"A GGUF file cannot serve task {self.task!r}.")
        for name in ModelConfig.model_fields:
            takers = [task.name for task in TASKS.values() if name in task.settings]
            is_set = getattr(self, name) != ModelConfig.model_fields[name].get_default(call_default_factory=True)
            if takers and is_set and self.task not in takers:
                raise refuse(name, f"Is for {' and '.join(takers)} models, and this one has task {self.task!r}.")
            if takers and is_set and name not in self.spec.settings:
                raise refuse(name, "Does not apply to a GGUF model, which runs on llama.cpp.")
        return self
