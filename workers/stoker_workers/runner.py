"""What a kind of job implements. A runner knows nothing of Celery, SQL or Redis."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from stoker_schemas.codec import Json
from stoker_schemas.facts import ModelFacts, ModelLimits
from stoker_schemas.inputs import JobInput
from stoker_schemas.model_config import ModelConfig


class EngineDead(Exception):
    """The engine can run no more jobs. The worker hands them all back and exits."""


class RestartNeeded(Exception):
    """The loaded engine cannot take the model's new settings. The worker hands its jobs back and loads again."""


class Work(Protocol):
    """One attempt at a job. Use it on the event loop only."""

    id: str
    """Unique to the attempt."""
    tenant: str
    kind: str
    priority: int
    input: JobInput

    @property
    def result(self) -> Json | None:
        """What earlier attempts had reported. Read it before the first `report`, and go on from there."""

    @property
    def checkpoint(self) -> Json | None:
        """The checkpoint that was reported together with that result."""

    @property
    def job_fields(self) -> Json:
        """What they had reported into the job's own fields, such as `logs`."""

    def report(self, update: Json, checkpoint: Json | None = None) -> None:
        """Add to the result. `update` is the data of a progress event, and is no longer yours to change.

        Its keys are the fields of the kind's `Update`. One that cannot be folded fails the job.
        """

    def alive(self) -> None:
        """Show that the engine is working, when there is nothing to report."""

    def warn(self, code: str, message: str) -> None: ...

    def start_over(self, why: str | None = None) -> None:
        """Drop what was reported so far. `why` becomes a warning."""

    def file(self, file_id: str) -> AbstractAsyncContextManager[Path]:
        """One of the input's `files()`, as a local file to read until the block ends."""

    async def filename(self, file_id: str, option: str | None = None) -> str:
        """The name that a file was uploaded with. Like `file`, it raises `Failure` unless the file is the tenant's."""

    async def save(self, content: bytes | Path, filename: str, content_type: str) -> str:
        """Store an output, which lives as long as the job, and return its file id. A path is read in pieces."""


@dataclass(frozen=True)
class Setup:
    name: str
    config: ModelConfig
    say: Callable[[str], None]
    """Tells the operator how loading is going. Any thread may call it."""
    debug: bool = False
    memory_gib: float | None = None
    """The most that the worker's own process may allocate for models, on the GPU if there is one."""
    llama_server: str | None = None
    """The setting of that name."""


class Runner(ABC):
    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    async def prefetch_weights(self) -> None:
        """Download what `load` will need. Workers that share a GPU load one at a time, but do this side by side."""
        return

    @abstractmethod
    async def load(self) -> ModelFacts:
        """Load the model and warm it up."""

    @abstractmethod
    async def run(self, work: Work) -> Json | None:
        """Do one job, beside many others. Its result is what it reported, unless it returns another.

        To stop the job, the worker cancels this coroutine. Raise `Failure` for input that cannot work.
        """

    def check(self) -> dict[str, float]:
        """Return the engine's gauges, or raise `EngineDead`. Called every second."""
        return {}

    async def change_adapters(self, adapters: dict[str, str]) -> ModelLimits:
        """Serve these from now on, beside running jobs, and return the new limits. Jobs may name them at once."""
        raise RestartNeeded

    async def sleep(self) -> bool:
        """With no jobs running, move the engine off the GPU for a while. False if it cannot, and is to be closed."""
        return False

    async def wake(self) -> None:
        """Undo `sleep`. If this raises, the worker exits."""
        return

    async def close(self) -> None:
        """Release the engine."""
        return
