"""What goes into a transition, and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from stoker_schemas.codec import Json, dumps
from stoker_schemas.errors import Failure
from stoker_store.jobs.rows import JobRow


class Reason(StrEnum):
    """Why an attempt ended. The first four end the job; the rest queue it again while its budget lasts."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    EXPIRED = "expired"
    LOST = "lost"
    CRASHED = "crashed"
    SUSPECTED = "suspected"
    DRAINED = "drained"
    PREEMPTED = "preempted"


@dataclass(slots=True)
class NewJob:
    id: str
    tenant: str
    kind: str
    model: str
    input: str
    needs: list[str]
    metadata: str = "{}"
    priority: int = 0
    group_name: str | None = None
    deadline_seconds: float | None = None
    retry_of: str | None = None
    idempotency_key: str | None = None
    fingerprint: str | None = None
    files: Sequence[str] = ()
    cost: float = 1
    webhook: Json | None = None
    traceparent: str | None = None
    batch_id: str | None = None


@dataclass(slots=True)
class Partial:
    """A job's partial result at one moment. Users' JSON is already encoded: Postgres could not unpack it."""

    id: str
    epoch: int
    result: str | None
    result_seq: int
    stale: bool
    checkpoint: str | None
    progress: Json | None
    warnings: list[Json]
    model_revision: str | None
    reason: str | None = None
    error: Json | None = None
    prompt_tokens: int = 0
    output_tokens: int = 0
    share_left: float = 1

    @classmethod
    def of(cls, row: JobRow, reason: Reason | None = None, error: Failure | None = None) -> "Partial":
        result, checkpoint = (None if value is None else dumps(value) for value in (row.result, row.checkpoint))
        return cls(
            *(row.id, row.epoch, result, row.result_seq, row.stale, checkpoint),
            *(row.progress, row.warnings, row.model_revision, reason, error.to_json() if error else None),
            *(*tokens_used(row.result), _share_left(row.progress, reason)),
        )

    @property
    def size(self) -> int:
        return len(self.result or "") + len(self.checkpoint or "")


class Claim(NamedTuple):
    row: JobRow
    seconds_left: float | None


def tokens_used(result: Json | None) -> tuple[int, int]:
    usage = (result or {}).get("usage")
    return int(_number(usage, "prompt_tokens")), int(_number(usage, "output_tokens"))


def _share_left(progress: Json | None, reason: Reason | None) -> float:
    """How much of its estimated cost the job has not used."""
    if total := _number(progress, "total"):
        return max(0, 1 - _number(progress, "done") / total)
    return 0 if reason in (Reason.SUCCEEDED, Reason.FAILED) else 1


def _number(report: object, key: str) -> float:
    """An operator's runner may report anything, and its job must still be able to end."""
    value = report.get(key) if isinstance(report, dict) else None
    return value if isinstance(value, int | float) and 0 < value < 2**53 else 0
