"""Workflows. A replica takes one to advance it, and its writes name the epoch at which it took it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import exc, text

from stoker_schemas.base import quoted
from stoker_schemas.codec import Json, dumps
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_schemas.jobs import Status
from stoker_store.jobs.deliveries import DELETED
from stoker_store.jobs.rows import AFTER_EVERY_ID, is_id, iso, understood_needs
from stoker_store.jobs.totals import sums_over, totals_of
from stoker_store.jobs.waits import unfinished_in
from stoker_store.postgres.database import Database

_LONG_SECONDS = 30


@dataclass(slots=True)
class NewWorkflow:
    id: str
    tenant: str
    definition: str
    needs: Sequence[str]
    metadata: str
    retry_of: str | None
    steps: str
    traceparent: str | None
    webhook: Json | None
    retention_seconds: float
    start_at: datetime | None
    outside_jobs: Sequence[str]
    files: Sequence[str]
    idempotency_key: str | None = None
    fingerprint: str | None = None


@dataclass(slots=True)
class WorkflowRow:
    """Without its definition, which may be large."""

    id: str
    tenant: str
    definition_bytes: int
    metadata: Json
    fingerprint: str | None
    retry_of: str | None
    steps: dict[str, Json]
    """For each: the steps that it comes `after`, `total` once it is known, `submitted` once it gets no more jobs,
    `cut_short` if that was by a cancel, and `ending` once its jobs have ended."""
    ending: str | None
    cancel_requested: bool
    epoch: int
    wakes: int
    traceparent: str | None
    webhook: Json | None
    retention_seconds: float
    created_at: datetime
    start_at: datetime | None
    finished_at: datetime | None
    retained_until: datetime | None


class EndedStep(NamedTuple):
    name: str
    status: str | None
    """That of its first job that did not succeed, if any."""


_COLUMNS = ", ".join(field.name for field in fields(WorkflowRow))
_LATER = "now() + make_interval(secs => :seconds)"
_HELD = "id = :id AND epoch = :epoch AND finished_at IS NULL"
# As a subquery for each row, so that the planner is left only the primary key.
_STATUS = "(SELECT status FROM jobs WHERE id = job_id)"

_CREATE = text(f"""
    WITH created AS (
        INSERT INTO workflows (id, tenant, definition, definition_bytes, needs, metadata, idempotency_key, fingerprint,
                               retry_of, steps, traceparent, webhook, retention_seconds, start_at, due_at)
        VALUES (:id, :tenant, CAST(:definition AS json), :bytes, :needs,
                CAST(:metadata AS json), :idempotency_key, :fingerprint,
                :retry_of, CAST(:steps AS json), :traceparent, CAST(:webhook AS jsonb), :retention_seconds,
                :start_at, greatest(now(), :start_at))
        ON CONFLICT (tenant, idempotency_key) WHERE idempotency_key IS NOT NULL DO NOTHING
        RETURNING {_COLUMNS}
    ), members AS (
        INSERT INTO workflow_jobs
        SELECT id, job_id, 0, job_id, false FROM created, unnest(CAST(:outside_jobs AS text[])) AS job_id
        UNION ALL
        SELECT created.id, step, item, job_id, true FROM created, workflow_jobs
        WHERE workflow_id = :retry_of AND step <> job_id AND {_STATUS} = 'succeeded'
    ), pinned AS (
        INSERT INTO workflow_files SELECT id, unnest(CAST(:files AS text[])) FROM created
    )
    TABLE created
""")
_BY_KEY = text(f"SELECT {_COLUMNS} FROM workflows WHERE tenant = :tenant AND idempotency_key = :key")
_GET = text(f"SELECT {_COLUMNS} FROM workflows WHERE id = :id")
_DEFINITION = text("SELECT definition FROM workflows WHERE id = :id")
_COUNT_UNFINISHED = text(
    "SELECT count(*) FROM (SELECT FROM workflows WHERE tenant = :tenant AND finished_at IS NULL LIMIT :most) AS found"
)
_NEWEST = text(
    f"SELECT {_COLUMNS} FROM workflows WHERE tenant = :tenant AND id < :before ORDER BY id DESC LIMIT :limit"
)
# One that has not begun is due at once. One that a replica holds keeps its lease.
_CANCELLING = """UPDATE workflows SET cancel_requested = true, wakes = wakes + 1,
        due_at = CASE WHEN epoch = 0 OR due_at IS NULL THEN now() ELSE due_at END
    WHERE tenant = :tenant AND finished_at IS NULL AND NOT cancel_requested"""
_CANCEL, _CANCEL_ALL = text(f"{_CANCELLING} AND id = :id"), text(_CANCELLING)
_TAKE = text(f"""
    UPDATE workflows SET epoch = epoch + 1, due_at = {_LATER} WHERE id = (
        SELECT id FROM workflows WHERE due_at <= now() AND tenant <> ALL(CAST(:busy_tenants AS text[]))
            AND needs <@ CAST(:understood AS text[])
        ORDER BY due_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED)
    RETURNING {_COLUMNS}
""")
_RENEW = text(f"UPDATE workflows SET due_at = {_LATER} WHERE {_HELD} RETURNING cancel_requested")
_RELEASE = text(f"""
    WITH released AS (
        UPDATE workflows SET epoch = epoch + 1, steps = CAST(:steps AS json), ending = sent.ending,
            due_at = CASE WHEN ends THEN NULL WHEN wakes <> :wakes THEN now() ELSE {_LATER} END,
            finished_at = CASE WHEN ends THEN now() END,
            retained_until = CASE WHEN ends THEN now() + make_interval(secs => retention_seconds) END,
            webhook_due_at = CASE WHEN ends AND webhook IS NOT NULL THEN now() END
        FROM (SELECT ending, ending IS NOT NULL AS ends FROM CAST(:ending AS text) AS ending) AS sent
        WHERE {_HELD} RETURNING id, ends
    )
    DELETE FROM workflow_files WHERE workflow_id = (SELECT id FROM released WHERE ends)
""")
_OF_STEP = "workflow_jobs WHERE workflow_id = :id AND step = name"
_ENDED_STEPS = text(f"""
    SELECT name, first.status FROM (
        SELECT name FROM unnest(CAST(:steps AS text[])) AS name
        WHERE {unfinished_in(":id", "name")} IS NULL
        OFFSET 0
    ) AS ended LEFT JOIN LATERAL (
        SELECT status FROM (SELECT coalesce({_STATUS}, 'deleted') AS status FROM {_OF_STEP} ORDER BY item) AS jobs
        WHERE status <> 'succeeded' LIMIT 1
    ) AS first ON true
""")
_JOBS = text("SELECT item, job_id FROM workflow_jobs WHERE workflow_id = :id AND step = :step ORDER BY item")
_NEWEST_WITH = text("SELECT max(workflow_id) FROM workflow_jobs WHERE job_id = :job_id AND step <> job_id")
_CANCELLABLE = text("""
    SELECT job_id FROM workflow_jobs WHERE workflow_id = :id AND NOT ended AND step <> job_id
        AND (SELECT finished_at IS NULL AND NOT cancel_requested FROM jobs WHERE id = job_id) LIMIT :limit
""")
_COUNTS = ", ".join(f"'{status}', count(*) FILTER (WHERE status = '{status}')" for status in Status)
_SUMMARY = text(f"""
    WITH members AS MATERIALIZED (
        SELECT step, item, job_id, job.* FROM workflow_jobs, LATERAL (
            SELECT status, error, finished_at, prompt_tokens, output_tokens, counted, warnings
            FROM jobs WHERE id = job_id OFFSET 0
        ) AS job WHERE workflow_id = :id AND step <> job_id
    )
    SELECT {sums_over("(SELECT * FROM members WHERE finished_at IS NOT NULL)")} AS sums, (
        SELECT json_object_agg(step, state) FROM (
            SELECT step, json_build_object(
                'jobs', coalesce(array_agg(job_id ORDER BY item) FILTER (WHERE :with_jobs), '{{}}'),
                'error', (array_agg(error ORDER BY item) FILTER (WHERE error IS NOT NULL))[1],
                'counts', json_build_object({_COUNTS})
            ) AS state FROM members GROUP BY step
        ) AS states) AS steps
""")
# Its jobs are left to retention, which spares those that another workflow has too. With its webhook pending, it is
# hidden at once, and purged once that is done.
_DELETE = text(f"""
    WITH deleted AS (
        SELECT id, webhook_due_at IS NOT NULL AS pending FROM workflows
        WHERE id = :id AND finished_at IS NOT NULL AND NOT starts_with(tenant, '{DELETED}') FOR UPDATE
    ), hidden AS (
        UPDATE workflows SET tenant = '{DELETED}' || tenant, idempotency_key = NULL, retained_until = now()
        WHERE id = (SELECT id FROM deleted WHERE pending)
    ), erased AS (
        DELETE FROM workflows WHERE id = (SELECT id FROM deleted WHERE NOT pending)
    )
    UPDATE jobs SET retained_until = now() WHERE finished_at IS NOT NULL AND id = ANY(ARRAY(
        SELECT job_id FROM workflow_jobs WHERE workflow_id = (SELECT id FROM deleted) AND step <> job_id))
""")
_PURGE = text("""
    DELETE FROM workflows WHERE id = (
        SELECT id FROM workflows WHERE retained_until < now() AND webhook_due_at IS NULL
        ORDER BY retained_until LIMIT 1)
    RETURNING id
""")


class Workflows:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._fetch = database.fetch
        self._lease_seconds = settings.lease_seconds
        self._understood = understood_needs()

    async def create(self, new: NewWorkflow) -> WorkflowRow | None:
        """None if its idempotency key is taken. A retry gets the jobs that succeeded before."""
        values: Json = asdict(new) | {"webhook": new.webhook and dumps(new.webhook), "bytes": len(new.definition)}
        try:
            found = await self._fetch(_CREATE, timeout=_LONG_SECONDS, **values)
        except exc.IntegrityError:
            raise Failure(Code.FILE_NOT_FOUND, "A file that the workflow names has just been deleted.") from None
        return WorkflowRow(*found[0]) if found else None

    async def by_key(self, tenant: str, key: str) -> WorkflowRow | None:
        found = await self._fetch(_BY_KEY, tenant=tenant, key=key)
        return WorkflowRow(*found[0]) if found else None

    async def find(self, tenant: str | None, workflow_id: str) -> WorkflowRow:
        """With no tenant, anybody's."""
        found = await self._fetch(_GET, id=workflow_id) if is_id("workflow", workflow_id) else ()
        if not found or tenant not in (None, found[0].tenant):
            raise _not_found(workflow_id)
        return WorkflowRow(*found[0])

    async def definition(self, workflow: WorkflowRow) -> dict[str, Json]:
        """Its steps as they were given, but with the names of their models."""
        if not (found := await self._fetch(_DEFINITION, id=workflow.id, timeout=_LONG_SECONDS)):
            raise _not_found(workflow.id)
        return dict(found[0].definition)

    async def count_unfinished(self, tenant: str, most: int) -> int:
        return int((await self._fetch(_COUNT_UNFINISHED, tenant=tenant, most=most))[0][0])

    async def newest(self, tenant: str, before: str | None, limit: int) -> list[WorkflowRow]:
        found = await self._fetch(_NEWEST, reader=tenant, tenant=tenant, before=before or AFTER_EVERY_ID, limit=limit)
        return [WorkflowRow(*row) for row in found]

    async def to_json(self, workflow: WorkflowRow, with_jobs: bool = True) -> Json:
        [(sums, found)] = await self._fetch(_SUMMARY, reader=workflow.tenant, id=workflow.id, with_jobs=with_jobs)
        steps = {name: _step_json(state, (found or {}).get(name)) for name, state in workflow.steps.items()}
        has_begun = any(step["status"] != Status.QUEUED for step in steps.values())
        return {
            "id": workflow.id,
            "status": workflow.ending or (Status.RUNNING if has_begun else Status.QUEUED).value,
            "steps": steps,
            **totals_of(sums),
            "cancel_requested": workflow.cancel_requested,
            "metadata": workflow.metadata,
            "retry_of": workflow.retry_of,
            "webhook": workflow.webhook,
            **{
                name: iso(getattr(workflow, name))
                for name in ("created_at", "start_at", "finished_at", "retained_until")
            },
        }

    async def request_cancel(self, tenant: str, workflow_id: str | None) -> None:
        """With no id, of all the tenant's workflows."""
        await self._fetch(_CANCEL if workflow_id else _CANCEL_ALL, tenant=tenant, id=workflow_id)

    async def take(self, busy_tenants: Sequence[str]) -> WorkflowRow | None:
        """The one that has been due for longest. It is due again after a lease, in case this replica dies."""
        found = await self._fetch(
            _TAKE, seconds=self._lease_seconds, busy_tenants=list(busy_tenants), understood=self._understood
        )
        return WorkflowRow(*found[0]) if found else None

    async def renew(self, workflow: WorkflowRow) -> bool:
        """Whether it is still held. This also brings `cancel_requested` up to date."""
        found = await self._fetch(_RENEW, id=workflow.id, epoch=workflow.epoch, seconds=self._lease_seconds)
        workflow.cancel_requested |= any(row.cancel_requested for row in found)
        return bool(found)

    async def release(self, workflow: WorkflowRow, seconds: float | None) -> None:
        """Store how far it has got. It is due after `seconds`, or with None, when one of its jobs ends."""
        held = {name: getattr(workflow, name) for name in ("id", "epoch", "wakes", "ending")}
        await self._fetch(_RELEASE, steps=dumps(workflow.steps), seconds=seconds, **held)

    async def ended_steps(self, workflow: WorkflowRow, steps: list[str]) -> list[EndedStep]:
        """Those of these steps, or outside jobs, that have no unfinished job."""
        return [EndedStep(*row) for row in await self._fetch(_ENDED_STEPS, id=workflow.id, steps=steps)]

    async def jobs(self, workflow: WorkflowRow, step: str) -> dict[int, str]:
        """By item, in order."""
        return {row.item: row.job_id for row in await self._fetch(_JOBS, id=workflow.id, step=step)}

    async def having(self, job_id: str) -> str | None:
        """The id of the newest workflow that has this job in a step."""
        found: str | None = (await self._fetch(_NEWEST_WITH, job_id=job_id))[0][0]
        return found

    async def cancellable(self, workflow: WorkflowRow, limit: int) -> list[str]:
        return [row.job_id for row in await self._fetch(_CANCELLABLE, id=workflow.id, limit=limit)]

    async def delete(self, workflow: WorkflowRow) -> None:
        await self._fetch(_DELETE, id=workflow.id, timeout=_LONG_SECONDS)

    async def purge(self) -> bool:
        """Erase one whose time is up, if there is any."""
        return bool(await self._fetch(_PURGE, timeout=_LONG_SECONDS))


def _step_json(state: Json, found: Json | None) -> Json:
    step = found or {"jobs": [], "error": None, "counts": dict.fromkeys(map(str, Status), 0)}
    has_begun = sum(step["counts"].values()) > step["counts"][Status.QUEUED]
    status = state.get("ending") or (Status.RUNNING if has_begun else Status.QUEUED).value
    return {"status": status, "after": state.get("after", []), "total": state.get("total"), **step}


def _not_found(workflow_id: str) -> Failure:
    return Failure(Code.WORKFLOW_NOT_FOUND, f"There is no workflow {quoted(workflow_id)}.")
