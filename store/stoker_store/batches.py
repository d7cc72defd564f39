"""Batches. A replica takes one for a step at a time, and its writes name the epoch at which it took it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime

from sqlalchemy import exc, text

from stoker_schemas.base import quoted
from stoker_schemas.codec import Json, dumps
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_schemas.jobs import ENDED, Status
from stoker_store.jobs import rows
from stoker_store.jobs.deliveries import pending_webhook
from stoker_store.jobs.rows import AFTER_EVERY_ID, JobRow, is_id, new_id
from stoker_store.jobs.totals import sums_over, totals_of
from stoker_store.postgres.database import Database

_LISTED_ERRORS = 100


@dataclass(slots=True)
class BatchRow:
    id: str
    tenant: str
    request: Json
    stage: str
    epoch: int
    next_line: int | None
    next_byte: int
    total: int
    completed: int
    failed: int
    errors: list[Json]
    output_file_id: str | None
    error_file_id: str | None
    created_at: datetime
    in_progress_at: datetime | None
    finalizing_at: datetime | None
    cancelling_at: datetime | None
    finished_at: datetime | None
    tries: int
    """How often the next step has been begun, this time included."""
    refused: int
    jobs_succeeded: int
    jobs_failed: int
    counted_to: int
    """Those two hold its jobs with a `finish_number` up to this, and so does `totals`."""
    totals: dict[str, int]
    retry_of: str | None
    skipped_lines: list[int]
    webhook: Json | None

    @property
    def failures(self) -> list[Json]:
        """The errors that are the whole batch's, and no one line's."""
        return [error for error in self.errors if error["line"] is None]

    def key_of(self, line: int) -> str:
        """The idempotency key of a line's job. A client's key cannot hold a tab."""
        return f"{self.id}\t{line}"

    def to_json(self) -> Json:
        status, times = self.stage, {name: getattr(self, f"{name}_at") for name in _TIMES}
        if self.cancelling_at and status != "failed":
            status = "cancelled" if self.finished_at else "cancelling"
        if self.finished_at:
            times[status] = self.finished_at
        totals = totals_of(self.totals)
        read, written = (totals["usage"][name] for name in ("prompt_tokens", "output_tokens"))
        totals["usage"] |= {
            "input_tokens": read,
            "total_tokens": read + written,
            "input_tokens_details": {"cached_tokens": totals["usage"]["cached_tokens"]},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        return {
            **self.request,
            **totals,
            "retry_of": self.retry_of,
            "webhook": self.webhook,
            "id": self.id,
            "status": status,
            "request_counts": {"total": self.total, "completed": self.completed, "failed": self.failed},
            "output_file_id": self.output_file_id,
            "error_file_id": self.error_file_id,
            "errors": {"data": self.errors} if self.errors else None,
            **{f"{name}_at": int(moment.timestamp()) for name, moment in times.items() if moment},
        }


_TIMES = ("created", "in_progress", "finalizing", "cancelling")
_COLUMNS = ", ".join(field.name for field in fields(BatchRow))
_LATER = "now() + make_interval(secs => :seconds)"
_LINE = "split_part(idempotency_key, chr(9), 2)::int"
_HELD = "id = :id AND epoch = :epoch AND finished_at IS NULL"

# The jobs are a last resort: one may have been deleted, or have a result that did not fit its line's route.
_SUCCEEDED_BEFORE = f"""
    SELECT skipped_lines || CASE WHEN output_file_id IS NOT NULL THEN coalesce(succeeded_lines, ARRAY(
        SELECT {_LINE} FROM jobs WHERE batch_id = :retry_of AND status = 'succeeded')) END
    FROM batches WHERE id = :retry_of
"""
_CREATE = text(f"""
    INSERT INTO batches (id, tenant, request, idempotency_key, pinned_id, due_at, webhook, retry_of, skipped_lines)
    VALUES (:id, :tenant, CAST(:request AS json), :key, :file_id, now(), CAST(:webhook AS jsonb), :retry_of,
        coalesce(({_SUCCEEDED_BEFORE}), '{{}}'))
    ON CONFLICT (tenant, idempotency_key) WHERE idempotency_key IS NOT NULL DO UPDATE SET tenant = batches.tenant
    RETURNING {_COLUMNS}
""")
_BY_KEY = text(f"SELECT {_COLUMNS} FROM batches WHERE tenant = :tenant AND idempotency_key = :key")
_GET = text(f"SELECT {_COLUMNS} FROM batches WHERE id = :id AND tenant = coalesce(:tenant, tenant)")
_NEWEST = text(f"SELECT {_COLUMNS} FROM batches WHERE tenant = :tenant AND id < :before ORDER BY id DESC LIMIT :limit")
_CANCELLING = "UPDATE batches SET cancelling_at = now() WHERE cancelling_at IS NULL AND finished_at IS NULL"
_CANCEL = text(f"{_CANCELLING} AND tenant = :tenant AND id = :id")
_CANCEL_ALL = text(f"{_CANCELLING} AND tenant = :tenant")
# A try is counted as it begins, so that a step that kills its process is not repeated for ever either.
_TAKE = text(f"""
    UPDATE batches SET epoch = epoch + 1, tries = tries + 1, due_at = {_LATER}
    WHERE id = (
        SELECT id FROM batches WHERE due_at <= now() AND tenant <> ALL(CAST(:busy_tenants AS text[]))
        ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED)
    RETURNING {_COLUMNS}
""")
_FORGET_TRIES = text("UPDATE batches SET tries = 0 WHERE id = :id")
_RENEW = text(f"UPDATE batches SET due_at = {_LATER} WHERE {_HELD} RETURNING id")
_RELEASE = text(f"""
    UPDATE batches SET epoch = epoch + 1, stage = sent.stage, next_line = :next_line, next_byte = :next_byte,
        total = :total, completed = :completed, failed = :failed, errors = CAST(:errors AS json),
        tries = :tries, jobs_succeeded = :jobs_succeeded, jobs_failed = :jobs_failed, counted_to = :counted_to,
        totals = CAST(:totals AS jsonb), webhook_due_at = CASE WHEN ends AND webhook IS NOT NULL THEN now() END,
        output_file_id = :output_file_id, error_file_id = :error_file_id,
        in_progress_at = coalesce(in_progress_at, CASE WHEN sent.stage = 'in_progress' THEN now() END),
        finalizing_at = coalesce(finalizing_at, CASE WHEN sent.stage = 'finalizing' THEN now() END),
        finished_at = CASE WHEN ends THEN now() END,
        due_at = CASE WHEN NOT ends THEN {_LATER} END,
        pinned_id = CASE WHEN NOT ends THEN pinned_id END
    FROM (SELECT stage, stage IN ('completed', 'failed') AS ends FROM CAST(:stage AS text) AS stage) AS sent
    WHERE {_HELD} RETURNING id
""")
_NOTE_SUCCEEDED = text(f"UPDATE batches SET succeeded_lines = CAST(:lines AS int[]) WHERE {_HELD}")
_REFUSE = text(f"""
    WITH added AS (
        INSERT INTO batch_refusals SELECT id, key::int, value FROM batches, json_each(CAST(:errors AS json))
        WHERE {_HELD} ON CONFLICT DO NOTHING RETURNING line
    )
    UPDATE batches SET refused = refused + (SELECT count(*) FROM added) WHERE id = :id RETURNING refused
""")
_REFUSALS = text("""
    SELECT line, error FROM batch_refusals WHERE batch_id = :id AND line >= :first ORDER BY line LIMIT :limit
""")
_NEWLY_ENDED = """
    FROM jobs WHERE batch_id = :id AND status IN ('succeeded', 'failed', 'cancelled', 'expired')
        AND finish_number > :counted_to
"""
# Below the horizon no ending can still appear. Asking for it makes all endings wait a moment, so idle batches do not.
_PROGRESS = text(f"""
    SELECT EXISTS (SELECT FROM jobs WHERE batch_id = :id AND status IN ('queued', 'running')) AS unfinished,
        CASE WHEN EXISTS (SELECT {_NEWLY_ENDED}) THEN finish_horizon() END AS horizon
""")
_COUNT_ENDED = text("SELECT " + sums_over(f"(SELECT * {_NEWLY_ENDED} AND finish_number <= :horizon)"))
_LINES_WITH_OUTCOME = text(f"""
    SELECT {_LINE}, coalesce(pg_column_size(result), 0)
    FROM jobs WHERE batch_id = :id
    UNION ALL SELECT line, 0 FROM batch_refusals WHERE batch_id = :id
    ORDER BY 1, 2
""")
_JOBS = text(f"""
    SELECT idempotency_key, {rows.COLUMNS} FROM jobs WHERE tenant = :tenant AND idempotency_key = ANY(:keys)
""")
_UNFINISHED = text("""
    SELECT id FROM jobs WHERE batch_id = :id AND status IN ('queued', 'running') AND NOT cancel_requested LIMIT :limit
""")
_OLD = """SELECT id FROM batches WHERE finished_at < now() - make_interval(secs => :retention)
    AND webhook_due_at IS NULL ORDER BY finished_at LIMIT 1"""
_DETACH_JOBS = text(f"""
    UPDATE jobs SET batch_id = NULL WHERE id = ANY(ARRAY(
        SELECT id FROM jobs WHERE batch_id = ({_OLD}) LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING id
""")
_PURGE = text(f"""
    DELETE FROM batches WHERE id = ({_OLD}) AND NOT EXISTS (SELECT FROM jobs WHERE batch_id = batches.id) RETURNING id
""")


class Batches:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._fetch = database.fetch
        self._settings = settings

    async def create(self, tenant: str, request: Json, key: str | None, retry_of: str | None = None) -> BatchRow:
        """The new batch, or the one that has this key. A retry skips the lines that have succeeded."""
        values = {"tenant": tenant, "request": dumps(request), "key": key, "file_id": request["input_file_id"]}
        webhook = dumps(pending_webhook(request["webhook"]["url"])) if "webhook" in request else None
        values |= {"webhook": webhook, "retry_of": retry_of}
        try:
            return BatchRow(*(await self._fetch(_CREATE, id=new_id("batch"), **values))[0])
        except exc.IntegrityError:
            raise Failure(Code.FILE_NOT_FOUND, "The batch's file has just been deleted.", "input_file_id") from None

    async def by_key(self, tenant: str, key: str) -> BatchRow | None:
        found = await self._fetch(_BY_KEY, tenant=tenant, key=key)
        return BatchRow(*found[0]) if found else None

    async def find(self, tenant: str | None, batch_id: str) -> BatchRow:
        """With no tenant, anybody's."""
        if is_id("batch", batch_id) and (found := await self._fetch(_GET, id=batch_id, tenant=tenant)):
            return BatchRow(*found[0])
        raise Failure(Code.BATCH_NOT_FOUND, f"There is no batch {quoted(batch_id)}.")

    async def newest(self, tenant: str, before: str | None, limit: int) -> list[BatchRow]:
        found = await self._fetch(_NEWEST, tenant=tenant, before=before or AFTER_EVERY_ID, limit=limit)
        return [BatchRow(*row) for row in found]

    async def request_cancel(self, tenant: str, batch_id: str | None) -> None:
        """With no id, of all the tenant's batches."""
        await self._fetch(_CANCEL if batch_id else _CANCEL_ALL, tenant=tenant, id=batch_id)

    async def take(self, busy_tenants: Sequence[str] = ()) -> BatchRow | None:
        """The batch that has been due for longest. It is due again after a lease, in case this replica dies."""
        found = await self._fetch(_TAKE, seconds=self._settings.lease_seconds, busy_tenants=list(busy_tenants))
        return BatchRow(*found[0]) if found else None

    async def forget_tries(self, batch: BatchRow) -> None:
        await self._fetch(_FORGET_TRIES, id=batch.id)

    async def renew(self, batch: BatchRow) -> bool:
        return bool(await self._fetch(_RENEW, id=batch.id, epoch=batch.epoch, seconds=self._settings.lease_seconds))

    async def release(self, batch: BatchRow, seconds: float) -> bool:
        """Store what the step did, and make the batch due after `seconds`, unless it has ended."""
        values = {name: getattr(batch, name) for name in BatchRow.__slots__ if name != "request"}
        values |= {"errors": dumps(batch.errors), "totals": dumps(batch.totals)}
        return bool(await self._fetch(_RELEASE, seconds=seconds, **values))

    async def note_succeeded(self, batch: BatchRow, lines: list[int]) -> None:
        await self._fetch(_NOTE_SUCCEEDED, id=batch.id, epoch=batch.epoch, lines=lines)

    async def refuse(self, batch: BatchRow, failures: dict[int, Failure]) -> None:
        """Record why these lines get no job."""
        if failures:
            errors = dumps({str(line): failure.to_json() for line, failure in failures.items()})
            for row in await self._fetch(_REFUSE, id=batch.id, epoch=batch.epoch, errors=errors):
                batch.refused = row.refused

    async def refusals(self, batch: BatchRow, first: int = 1, limit: int = _LISTED_ERRORS) -> dict[int, Json]:
        return {row.line: row.error for row in await self._fetch(_REFUSALS, id=batch.id, first=first, limit=limit)}

    async def count_ended(self, batch: BatchRow) -> bool:
        """Add the jobs that have ended since the last count to its totals. Returns whether any has not ended."""
        since: Json = {"id": batch.id, "counted_to": batch.counted_to}
        [(unfinished, horizon)] = await self._fetch(_PROGRESS, **since)
        if horizon:
            [(sums,)] = await self._fetch(_COUNT_ENDED, horizon=horizon, **since)
            batch.jobs_succeeded += sums.get(Status.SUCCEEDED, 0)
            batch.jobs_failed += sum(sums.get(status, 0) for status in ENDED - {Status.SUCCEEDED})
            batch.totals = Counter(batch.totals) + Counter(sums)
            batch.counted_to = horizon
        return bool(unfinished)

    async def lines_with_outcome(self, batch: BatchRow) -> dict[int, int]:
        """The numbers of the lines that have a job or a refusal, in order, each with its result's stored size."""
        return dict(await self._fetch(_LINES_WITH_OUTCOME, id=batch.id, timeout=60))

    async def jobs(self, batch: BatchRow, lines: list[int]) -> dict[int, JobRow]:
        keys = {batch.key_of(line): line for line in lines}
        found = await self._fetch(_JOBS, tenant=batch.tenant, keys=list(keys), timeout=60)
        return {keys[row[0]]: JobRow(*row[1:]) for row in found}

    async def cancellable(self, batch: BatchRow, limit: int) -> list[str]:
        return [row.id for row in await self._fetch(_UNFINISHED, id=batch.id, limit=limit)]

    async def purge(self, limit: int) -> int:
        """Hand some jobs of an old batch over to retention, or if it has no more, erase it."""
        retention = self._settings.retention_seconds
        released = await self._fetch(_DETACH_JOBS, retention=retention, limit=limit)
        return len(released or await self._fetch(_PURGE, retention=retention))
