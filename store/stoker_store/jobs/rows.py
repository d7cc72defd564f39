"""A job's row, and the JSON that clients get for it."""

import copy
import re
import secrets
import time
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime, timedelta

from stoker_schemas.codec import Json
from stoker_schemas.events import cut_short, fold, fold_job_fields
from stoker_schemas.jobs import ENDED, Job, Status
from stoker_schemas.kinds import KINDS, RESULT_FILES, RULES, lists_its_files, understood

TAKEN_BACK = {
    "code": "output_taken_back",
    "message": "The worker was lost, and Redis lacked its events. Output since the last checkpoint may be taken back.",
}

WAITING = "waiting:"
"""Put before the model of a job that is not yet due. No pool has such a name, so no release's workers claim it."""

AFTER_EVERY_ID = "~"
"""It sorts after every id, so a listing of the newest starts here."""

_last_stamp = 0


def new_id(prefix: str) -> str:
    """An id that sorts by time."""
    global _last_stamp
    _last_stamp = max(time.time_ns() // 1000, _last_stamp + 1)
    return f"{prefix}_{_last_stamp:014x}{secrets.token_hex(7)}"


def first_id_at(prefix: str, timestamp: float) -> str:
    return f"{prefix}_{min(max(int(timestamp * 1e6), 0), 16**14 - 1):014x}{0:014x}"


def time_of_id(made: str) -> datetime:
    return datetime.fromtimestamp(int(made[-28:-14], 16) / 1e6, UTC)


def attempt_id(job_id: str, epoch: int) -> str:
    return f"{job_id}-{epoch}"


def is_id(prefix: str, value: str) -> bool:
    return re.fullmatch(prefix + "_[0-9a-f]{28}", value) is not None


@dataclass(slots=True)
class JobRow:
    id: str
    tenant: str
    kind: str
    model: str
    input: Json
    metadata: Json
    priority: int
    group_name: str | None
    retry_of: str | None
    fingerprint: str | None
    status: str
    epoch: int
    cancel_requested: bool
    worker: str | None
    attempts: list[Json]
    suspect: bool
    result: Json | None
    result_seq: int
    stale: bool
    checkpoint: Json | None
    progress: Json | None
    warnings: list[Json]
    model_revision: str | None
    error: Json | None
    created_at: datetime
    deadline_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    finish_number: int | None
    retained_until: datetime | None
    traceparent: str | None
    webhook: Json | None
    details: Json | None
    counted: dict[str, float] | None
    first_output_seconds: float | None
    start_at: datetime | None
    released_at: datetime | None
    parents: list[str] | None
    retention_seconds: float | None
    has_children: bool
    input_omitted: bool = False
    """The input is large, and was left in Postgres. `LargeValues.load` fetches it."""
    result_omitted: bool = False
    """The same for `result`, `checkpoint` and `details`, which only make sense together."""
    waiting: bool = False
    """It is not yet due, or ended before it was. Its input may still have references."""

    def __post_init__(self) -> None:
        if self.model.startswith(WAITING):
            self.model, self.waiting = self.model.removeprefix(WAITING), True

    @property
    def ended(self) -> bool:
        return self.status in ENDED

    @property
    def claim(self) -> str:
        """When its latest attempt began. That tells two attempts apart if a restore gave both the same epoch."""
        return str(self.attempts[-1]["started_at"]) if self.attempts else ""

    @property
    def may_be_revoked(self) -> bool:
        """It reads as running, but its epoch is past the one that its attempts account for, as during a rescue.

        A claim and a requeue each take one epoch, and a loss one more. So this also holds for the attempts that follow
        a rescue which had to be begun again.
        """
        losses = sum(attempt["reason"] == "lost" for attempt in self.attempts)
        return self.status == Status.RUNNING and self.epoch > 2 * len(self.attempts) - 1 + losses

    @property
    def whole(self) -> bool:
        """Nothing is omitted, so it can be shown to a client."""
        return not (self.input_omitted or self.result_omitted)

    def fill_from(self, other: "JobRow") -> None:
        """Take what was omitted from a row of the same job, which has the result that is stored."""
        if self.input_omitted:
            self.input, self.input_omitted = other.input, other.input_omitted
        if self.result_omitted:
            self.result, self.checkpoint, self.details = other.result, other.checkpoint, other.details
            self.result_omitted = other.result_omitted

    def can_fold(self, event_type: str, data: Json) -> bool:
        """False without the result so far, and for an event of a newer release, of which a part would be lost."""
        if self.result_omitted or self.kind not in KINDS:
            return False
        if event_type == "snapshot":
            return data.keys() <= Job.model_fields.keys() | _detail_names()
        return event_type != "progress" or data.keys() <= RULES.keys()

    def copy(self) -> "JobRow":
        return replace(self, result=copy.deepcopy(self.result), details=copy.deepcopy(self.details))

    def advance(self, seq: int, progress: Json) -> None:
        """Fold the data of one progress event into the partial result."""
        self.result, self.result_seq = fold(self.result, progress), seq
        fields = (self.details or {}) | {"progress": self.progress}
        fold_job_fields(fields, progress)
        self.progress, self.details = fields.pop("progress"), fields or None

    def restore(self, job: Json) -> None:
        """Take the partial result from a snapshot."""
        self.result, self.progress, self.warnings = job["result"], job["progress"], job["warnings"]
        self.model_revision, self.checkpoint = job["model_revision"], None
        self.details = {name: job[name] for name in _detail_names() if job.get(name, "") != ""} or None

    def warn(self, warning: Json) -> None:
        if warning not in self.warnings:
            self.warnings = [*self.warnings, warning]

    def to_json(self, queue: Json | None = None) -> Json:
        if not self.whole:
            raise ValueError(f"The large values of job {self.id} have not been loaded.")
        result, path = self.result, f"/v1/jobs/{self.id}"
        # A job that was stopped while it had no worker had nobody to close its outputs.
        if self.status in (Status.CANCELLED, Status.EXPIRED) and (closing := cut_short(result, self.kind)):
            result = fold(copy.deepcopy(result), closing)
        taken_back = self.stale and self.ended and TAKEN_BACK not in self.warnings
        return {
            "id": self.id,
            "kind": self.kind,
            "model": self.model,
            "model_revision": self.model_revision,
            "status": self.status,
            "cancel_requested": self.cancel_requested,
            "input": self.input,
            "result": result,
            "error": self.error,
            "warnings": [*self.warnings, TAKEN_BACK] if taken_back else self.warnings,
            "priority": self.priority,
            "group": self.group_name,
            "metadata": self.metadata,
            "retry_of": self.retry_of,
            "start_at": iso(self.start_at),
            "after": self.parents or [],
            "webhook": self.webhook,
            "progress": self.progress,
            "logs": "",
            **({RESULT_FILES: []} if lists_its_files(self.kind) else {}),
            **(self.details or {}),
            "queue": queue,
            "attempt": len(self.attempts),
            "attempts": self.attempts,
            "worker": self.worker,
            "timings": self._timings(),
            "created_at": iso(self.created_at),
            "started_at": iso(self.started_at),
            "finished_at": iso(self.finished_at),
            "deadline_at": iso(self.deadline_at),
            "retention_seconds": self.retention_seconds,
            "retained_until": iso(self.retained_until),
            "urls": {"self": path, "events": f"{path}/events", "ws": f"{path}/ws", "cancel": f"{path}/cancel"},
        }

    def _timings(self) -> Json:
        queued = ran = timedelta()
        since = self.released_at or self.created_at
        for attempt in self.attempts:
            started = datetime.fromisoformat(attempt["started_at"])
            queued += started - since
            since = datetime.fromisoformat(attempt["ended_at"]) if attempt["ended_at"] else started
            ran += since - started
        if self.finished_at and not self.waiting:
            queued += self.finished_at - since
        return {
            "queue_seconds": queued.total_seconds() if self.attempts or self.ended else None,
            "first_output_seconds": self.first_output_seconds,
            "run_seconds": ran.total_seconds() if self.ended else None,
        }


# Listed by name, so that a newer schema's extra columns do no harm.
FIELDS = [field.name for field in fields(JobRow) if field.name not in ("input_omitted", "result_omitted", "waiting")]
COLUMNS = ", ".join(f"jobs.{name}" for name in FIELDS)
IDS = "ARRAY(SELECT json_array_elements_text(CAST(:ids AS json)))"
"""The parameter `ids`, which is sent as JSON, as an array."""


def understood_needs() -> str:
    """The parameter `understood`: every need that this release meets, as the text of an array."""
    return "{" + ",".join(understood()) + "}"


def _detail_names() -> set[str]:
    return {rule.into or key for key, rule in RULES.items() if rule.on_job} - {"progress"}


def iso(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="microseconds") if moment else None
