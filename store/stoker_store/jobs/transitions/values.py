"""What goes into a transition, and what comes out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from stoker_schemas.codec import Json, dumps
from stoker_schemas.declarations import amount, tokens_cached, tokens_used
from stoker_schemas.errors import Failure
from stoker_schemas.kinds import KINDS
from stoker_store.jobs.rows import JobRow
from stoker_store.jobs.totals import CACHED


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
    """What depends on its model or its input is filled in once the request has passed its checks."""

    id: str
    tenant: str
    kind: str
    model: str = ""
    input: str = "{}"
    needs: Sequence[str] = ()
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
    prefix_hashes: Sequence[int] | None = None
    reorder_seconds: float = 0
    retention_seconds: float | None = None
    start_at: str | None = None
    parents: Sequence[str] | None = None
    unresolved: bool = False
    """Its input has references or addresses."""
    fetches: bool = False
    waits: bool = False
    workflow_id: str | None = None
    step: str | None = None
    item: int | None = None
    token_id: str | None = None
    error: Json | None = None
    """For `submit_failed`."""
    is_stored: bool = False

    @property
    def size(self) -> int:
        return len(self.input)


@dataclass(slots=True)
class Partial:
    """A job's partial result at one moment. Users' JSON is already encoded: Postgres could not unpack it."""

    id: str
    tenant: str
    epoch: int
    claim: str
    result: str | None
    result_seq: int
    stale: bool
    checkpoint: str | None
    progress: Json | None
    warnings: list[Json]
    model_revision: str | None
    reason: str | None = None
    error: Json | None = None
    details: str | None = None
    prompt_tokens: int = 0
    output_tokens: int = 0
    counted: dict[str, float] | None = None
    """The job's usage in other units, over all of its attempts."""
    uncounted: dict[str, float] | None = None
    """What this attempt adds to that."""
    share_left: float = 1
    cost_spent: float = 0
    first_output_seconds: float | None = None
    result_omitted: bool = False
    """The stored result, checkpoint and details stay as they are."""

    @classmethod
    def of(cls, row: JobRow, reason: Reason | None = None, error: Failure | None = None) -> "Partial":
        # A kind of a newer release is stored as it is, and counted by its next attempt.
        kind, result, progress = KINDS.get(row.kind), row.result or {}, row.progress or {}
        prompt_tokens, output_tokens = tokens_used(result)
        before = row.counted or {}
        totals = {unit: measure(result, progress) for unit, measure in kind.units.items()} if kind else {}
        # Work that was taken back and done again counts once.
        grown = {unit: total for unit, total in totals.items() if total > before.get(unit, 0)}
        # For the totals of groups. It is no work, so a tenant's usage leaves it out.
        cached = {CACHED: tokens} if (tokens := tokens_cached(result)) else {}
        return cls(
            id=row.id,
            tenant=row.tenant,
            epoch=row.epoch,
            claim=row.claim,
            result=_encoded(row.result),
            result_seq=row.result_seq,
            stale=row.stale,
            checkpoint=_encoded(row.checkpoint),
            progress=row.progress,
            warnings=row.warnings,
            model_revision=row.model_revision,
            reason=reason,
            error=error.to_json() if error else None,
            details=_encoded(row.details),
            prompt_tokens=prompt_tokens,
            output_tokens=output_tokens,
            counted=before | grown | cached or None,
            uncounted={unit: total - before.get(unit, 0) for unit, total in grown.items()} or None,
            share_left=_share_left(row.progress, reason),
            cost_spent=kind.cost_spent(result, progress) if kind else 0,
            first_output_seconds=row.first_output_seconds,
            result_omitted=row.result_omitted,
        )

    @property
    def size(self) -> int:
        return len(self.result or "") + len(self.checkpoint or "") + len(self.details or "")


class Claim(NamedTuple):
    row: JobRow
    seconds_left: float | None
    config_version: str
    """A worker that knows another may not have what the job was accepted for."""
    prefix_hashes: Sequence[int] | None = None


@dataclass(frozen=True, slots=True)
class RecentJob:
    tenant: str
    hashes: Sequence[int]


class Cache(NamedTuple):
    """What a claim needs to know to make use of the workers' prefix caches."""

    recent: Sequence[RecentJob]
    """The claimer's jobs whose prompts it probably still holds, the newest first."""
    reorder_seconds: float
    leave_to: Callable[[str], None] | None = None
    """Tells another worker of a job that was left to it. Without it, none is left."""


def _encoded(value: Json | None) -> str | None:
    return None if value is None else dumps(value)


def _share_left(progress: Json | None, reason: Reason | None) -> float:
    """How much of its estimated cost the job has not used."""
    if total := amount(progress, "total"):
        return max(0, 1 - amount(progress, "done") / total)
    return 0 if reason in (Reason.SUCCEEDED, Reason.FAILED) else 1
