"""Reads of the jobs table."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import func, select, text

from stoker_schemas.access import DayOfUsage
from stoker_schemas.codec import dumps
from stoker_schemas.config import Settings
from stoker_store.jobs import order
from stoker_store.jobs.large_values import without_large_values
from stoker_store.jobs.listings import Listings
from stoker_store.jobs.rows import COLUMNS, IDS, JobRow
from stoker_store.postgres.database import Database
from stoker_store.postgres.revision import VERSION_TABLE, revision_in

EXACT_POSITIONS = 1000

_GET = text(f"SELECT {COLUMNS} FROM jobs WHERE id = ANY({IDS})")
_BY_KEY = text(without_large_values("(SELECT * FROM jobs WHERE tenant = :tenant AND idempotency_key = :key)"))
_VERSIONS = text(f"SELECT id, epoch, status, result_seq FROM jobs WHERE id = ANY({IDS})")
# With many tenants waiting, each one's line is read less deeply, so that the statement stays cheap.
_POSITIONS = text(f"""
    WITH RECURSIVE {order.WAITING}, eligible AS MATERIALIZED (
        SELECT tenant, least({EXACT_POSITIONS}, greatest(2, {10 * EXACT_POSITIONS} / count(*) OVER ())) AS room
        FROM waiting
    ), heads AS ({order.heads(order.QUEUED)}), {order.IN_TURN}
    SELECT id, position FROM (SELECT id, row_number() OVER ({order.BY_TURN}) AS position FROM in_turn) AS numbered
    WHERE position <= {EXACT_POSITIONS} AND id = ANY({IDS})
""")
_CLAIMABLE = text(f"""
    WITH RECURSIVE {order.eligible(":limit")}
    SELECT count(*) FROM ({order.heads(order.QUEUED)} LIMIT :limit) AS heads
""")
_QUEUED_BY = text(
    "SELECT count(*) FROM (SELECT FROM jobs WHERE tenant = :tenant AND status = 'queued' LIMIT :limit) AS some_jobs"
)
_BACKLOG = text("""
    SELECT model, tenant, priority, count(*), min(created_at), max(created_at)
    FROM jobs WHERE status = 'queued' GROUP BY model, tenant, priority
""")
_RUNNING = text("SELECT model, tenant, count(*), min(priority) FROM jobs WHERE status = 'running' GROUP BY 1, 2")
# A head may outlast its line's last job, as after a cancel.
_PRIORITIES = text("""
    SELECT model, tenant, 'queued', max(priority) FROM queue_heads AS head, LATERAL (
        SELECT FROM jobs WHERE status = 'queued'
            AND (model, tenant, priority) = (head.model, head.tenant, head.priority) LIMIT 1
    ) AS first WHERE job_id IS NOT NULL GROUP BY 1, 2
    UNION ALL SELECT model, tenant, status, max(priority) FROM jobs WHERE status = 'running' GROUP BY 1, 2, 3
""")
_USAGE = """
    SELECT tenant, day, model, jobs, prompt_tokens, output_tokens, run_seconds, (
        SELECT coalesce(jsonb_object_agg(unit, amount), '{}') FROM usage_units AS units
        WHERE (units.tenant, units.day, units.model) = (usage.tenant, usage.day, usage.model)
    ) AS units
    FROM usage WHERE day > current_date - CAST(:days AS int)
"""
_USAGE_OF_ALL = text(f"{_USAGE} ORDER BY day DESC, tenant, model")
_USAGE_OF_ONE = text(f"{_USAGE} AND tenant = :tenant ORDER BY day DESC, model")
_LONG_SCAN_SECONDS = 60


class Band(NamedTuple):
    """The queued jobs of one model, tenant and priority."""

    model: str
    tenant: str
    priority: int
    jobs: int
    oldest: datetime
    newest: datetime


class Load(NamedTuple):
    """The running jobs of one model and tenant."""

    model: str
    tenant: str
    jobs: int
    lowest_priority: int


class Version(NamedTuple):
    """Enough of a job's row to tell whether it has changed."""

    id: str
    epoch: int
    status: str
    result_seq: int


class Queries:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._fetch = database.fetch
        self._settings = settings
        self.listings = Listings(database, settings)

    async def now(self) -> datetime:
        moment: datetime = (await self._fetch(select(func.now())))[0][0]
        return moment

    async def schema_revision(self) -> int:
        (table,) = await self._fetch(VERSION_TABLE)
        return int((await self._fetch(revision_in(table.name)))[0][0]) if table.present else 0

    async def get(self, ids: list[str]) -> list[JobRow | None]:
        """One row for each id. No two share a result, since callers fold events into theirs."""
        rows: list[JobRow | None] = []
        found = {row.id: row for row in await self._fetch(_GET, ids=dumps(ids))}
        seen: set[str] = set()
        for job_id in ids:
            row = JobRow(*found[job_id]) if job_id in found else None
            rows.append(row.copy() if row and job_id in seen else row)
            seen.add(job_id)
        return rows

    async def by_key(self, tenant: str, key: str) -> JobRow | None:
        """It may lack its large values."""
        found = await self._fetch(_BY_KEY, tenant=tenant, key=key)
        return JobRow(*found[0]) if found else None

    async def versions(self, ids: list[str]) -> list[Version]:
        return [Version(*row) for row in await self._fetch(_VERSIONS, ids=dumps(ids))]

    async def positions(self, model: str, ids: list[str]) -> list[int | None]:
        """Each job's place in its pool's queue, or None if it is past `EXACT_POSITIONS` or has left the queue."""
        places = {row.id: row.position for row in await self._fetch(_POSITIONS, model=model, ids=dumps(ids))}
        return [places.get(job_id) for job_id in ids]

    async def claimable(self, model: str, limit: int) -> int:
        """Queued jobs that their tenants' limits would let start, up to `limit`."""
        max_running = dumps(self._settings.max_running)
        return int((await self._fetch(_CLAIMABLE, model=model, limit=limit, max_running=max_running))[0][0])

    async def priorities(self) -> Sequence[tuple[str, str, str, int]]:
        """The highest of each model's and tenant's jobs that are queued, and that run: (model, tenant, status, it)."""
        return await self._fetch(_PRIORITIES)

    async def queued_by(self, tenant: str, limit: int) -> int:
        return int((await self._fetch(_QUEUED_BY, tenant=tenant, limit=limit))[0][0])

    async def backlog(self) -> list[Band]:
        return [Band(*row) for row in await self._fetch(_BACKLOG, timeout=_LONG_SCAN_SECONDS)]

    async def running(self) -> list[Load]:
        return [Load(*row) for row in await self._fetch(_RUNNING)]

    async def usage(self, tenant: str | None, days: int) -> list[DayOfUsage]:
        statement = _USAGE_OF_ALL if tenant is None else _USAGE_OF_ONE
        found = await self._fetch(statement, reader=tenant or "", tenant=tenant, days=days)
        return [DayOfUsage(**row._asdict()) for row in found]
