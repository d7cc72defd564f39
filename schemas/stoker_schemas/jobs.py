"""A job, as clients read it."""

from datetime import datetime
from enum import StrEnum
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any, Generic, Literal

from pydantic import Field, ValidationInfo, ValidatorFunctionWrapHandler, field_validator
from typing_extensions import TypeVar

from stoker_schemas.base import Answer
from stoker_schemas.errors import Error
from stoker_schemas.kinds import KINDS
from stoker_schemas.progress import Progress as Progress

StatusName = Literal["queued", "running", "succeeded", "failed", "cancelled", "expired"]


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    EXPIRED = "expired"


ENDED = frozenset({Status.SUCCEEDED, Status.FAILED, Status.CANCELLED, Status.EXPIRED})

ResultT = TypeVar("ResultT", default=Any, covariant=True)
"""The type of a job's result, so that `Job[WhisperResult]` is a transcription. A bare `Job` is of any kind."""

if TYPE_CHECKING:
    # In place of None, as in typeshed: a misspelt field is an error, but a job that succeeded needs no check for None.
    AnyResult = Any
else:
    AnyResult = reduce(or_, [kind.result for kind in KINDS.values()]) | None


class QueuePlace(Answer):
    position: int
    """1 is next. Exact up to 1,000, an estimate beyond. 0 for a job that is not yet due."""
    eta_seconds: float | None = None
    """A guess at the wait, from how long the pool's recent jobs took."""
    reason: str
    """`busy`, `no_workers`, `loading`, `workers_failing`, `model_removed`, `tenant_limit`, `paused` or
    `waiting_for_memory`. For a job that is not yet due: `waiting_for_time`, `waiting_for_parent` or
    `waiting_for_file`."""


class Attempt(Answer):
    attempt: int
    worker: str
    started_at: datetime
    ended_at: datetime | None = None
    reason: str | None = None
    """Why it ended: the job's last status, or `lost`, `crashed`, `suspected`, `drained` or `preempted`."""
    error: str | None = None


class JobWarning(Answer):
    code: str
    message: str


class Delivery(Answer):
    url: str
    status: str
    """`pending`, `delivered` or `failed`."""
    attempts: int
    error: str | None = None


class Timings(Answer):
    queue_seconds: float | None = None
    """All of its waits for a worker. Null until it has started or ended."""
    first_output_seconds: float | None = None
    """From its submit to the first part of its result. While it runs, this may appear a few seconds late."""
    run_seconds: float | None = None
    """All of its attempts. Null until it has ended."""


class Job(Answer, Generic[ResultT]):
    id: str
    kind: str
    model: str
    model_revision: str | None = None
    status: Status
    cancel_requested: bool = False
    input: dict[str, Any]
    result: ResultT | AnyResult = None
    """Partial while the job runs, and kept when it is cancelled or expires."""
    error: Error | None = None
    warnings: list[JobWarning] = Field(default_factory=list)
    priority: int = 0
    group: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    retry_of: str | None = None
    start_at: datetime | None = None
    after: list[str] = Field(default_factory=list)
    """The jobs that it waits or waited for."""
    webhook: Delivery | None = None
    progress: Progress | None = None
    logs: str = ""
    """What the model has logged, a line for each message."""
    queue: QueuePlace | None = None
    attempt: int = 0
    """1 on the first run."""
    attempts: list[Attempt] = Field(default_factory=list)
    worker: str | None = None
    timings: Timings = Timings()
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    deadline_at: datetime | None = None
    retention_seconds: float | None = None
    """Null if it is kept for as long as the server's setting says."""
    retained_until: datetime | None = None
    urls: dict[str, str] = Field(default_factory=dict)
    """Paths of `self`, `events`, `ws` and `cancel`."""
    tenant: str | None = None
    """Only on another tenant's job, in an admin's list."""

    @field_validator("result", mode="wrap")
    @classmethod
    def _by_kind(cls, result: Any, _: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        kind = KINDS.get(info.data.get("kind", ""))
        return kind.result.model_validate(result) if kind and result is not None else result

    @property
    def ended(self) -> bool:
        return self.status in ENDED

    @property
    def text(self) -> str:
        """The text so far: the first output's, for kinds that have several."""
        outputs = getattr(self.result, "outputs", None)
        # A result with free-form fields may hold anything under these names.
        first = outputs[0] if isinstance(outputs, list) and outputs else None
        text = getattr(first, "text", getattr(self.result, "text", ""))
        return text if isinstance(text, str) else ""


class JobPage(Answer):
    data: list[Job]
    has_more: bool
    next: str | None = None
    """Pass as `after` for the next page. Unlike a job's id, it outlives the job."""
    searched_to: datetime | None = None
    """A search stopped at jobs of this time before its page was full. `next` goes on from there."""


class Cancelled(Answer):
    cancelled: int
    """Jobs that were cancelled or asked to stop."""


class Deleted(Answer):
    id: str
    deleted: bool


class TotalUsage(Answer):
    prompt_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    """The part of `prompt_tokens` that was not read again."""
    units: dict[str, float] = {}
    """Work that is not counted in tokens, such as `audio_seconds` and `images`."""


class Totals(Answer):
    usage: TotalUsage = TotalUsage()
    """Of its jobs that have ended."""
    warnings: dict[str, int] = {}
    """How many times those jobs had each warning, by its code."""


class Group(Totals):
    name: str
    total: int
    counts: dict[str, int]
    """Jobs by status. A batch's refused lines count as failed."""
