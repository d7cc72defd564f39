"""Reads of the jobs table."""

from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Select, func, null, select, text

from stoker_schemas.access import DayOfUsage
from stoker_schemas.codec import dumps
from stoker_schemas.config import Settings
from stoker_schemas.requests import JobFilter, JobQuery
from stoker_store.jobs import order
from stoker_store.jobs.rows import COLUMNS, FIELDS, JobRow
from stoker_store.postgres.database import Database
from stoker_store.postgres.tables import jobs

EXACT_POSITIONS = 1000

_IDS = "ARRAY(SELECT json_array_elements_text(CAST(:ids AS json)))"
_GET = text(f"SELECT {COLUMNS} FROM jobs WHERE id = ANY({_IDS})")
_BY_KEY = text(f"SELECT {COLUMNS} FROM jobs WHERE tenant = :tenant AND idempotency_key = :key")
_VERSIONS = text(f"SELECT id, epoch, status, result_seq FROM jobs WHERE id = ANY({_IDS})")
# With many tenants waiting, each one's line is read less deeply, so that the statement stays cheap.
_POSITIONS = text(f"""
    WITH RECURSIVE {order.WAITING}, eligible AS MATERIALIZED (
        SELECT tenant, least({EXACT_POSITIONS}, greatest(20, {10 * EXACT_POSITIONS} / count(*) OVER ())) AS room
        FROM waiting
    ), heads AS ({order.heads(order.QUEUED)}), {order.IN_TURN}
    SELECT id, position FROM (SELECT id, row_number() OVER ({order.BY_TURN}) AS position FROM in_turn) AS numbered
    WHERE position <= {EXACT_POSITIONS} AND id = ANY({_IDS})
""")
_CLAIMABLE = text(f"""
    WITH RECURSIVE {order.eligible(":limit")}
    SELECT count(*) FROM ({order.heads(order.QUEUED)} LIMIT :limit) AS heads
""")
_BACKLOG = text("""
    SELECT model, tenant, priority, count(*), min(created_at), max(created_at)
    FROM jobs WHERE status = 'queued' GROUP BY model, tenant, priority
""")
_RUNNING = text("SELECT model, tenant, count(*), min(priority) FROM jobs WHERE status = 'running' GROUP BY 1, 2")
_USAGE = text("""
    SELECT tenant, day, model, jobs, prompt_tokens, output_tokens, run_seconds, (
        SELECT coalesce(jsonb_object_agg(unit, amount), '{}') FROM usage_units AS units
        WHERE (units.tenant, units.day, units.model) = (usage.tenant, usage.day, usage.model)
    ) AS units
    FROM usage WHERE day > current_date - CAST(:days AS int) AND tenant = coalesce(:tenant, tenant)
    ORDER BY day DESC, tenant, model
""")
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
        self._fetch, self._max_running = database.fetch, dumps(settings.max_running)

    async def now(self) -> datetime:
        moment: datetime = (await self._fetch(select(func.now())))[0][0]
        return moment

    async def schema_revision(self) -> int:
        found = await self._fetch(text("SELECT version_num FROM alembic_version"))
        return int(found[0][0]) if found else 0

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
        found = await self._fetch(_BY_KEY, tenant=tenant, key=key)
        return JobRow(*found[0]) if found else None

    async def versions(self, ids: list[str]) -> list[Version]:
        return [Version(*row) for row in await self._fetch(_VERSIONS, ids=dumps(ids))]

    async def newest(self, tenant: str, match: JobQuery, before: str | None, limit: int) -> list[JobRow]:
        query = _listing(tenant, match).order_by(jobs.c.id.desc())
        return await self._page(query.where(jobs.c.id < before) if before else query, limit)

    async def finished(self, tenant: str, match: JobQuery, after: int, limit: int) -> list[JobRow]:
        """Jobs in the order that they ended, up to the point below which no ending is still uncommitted."""
        horizon = (await self._fetch(select(func.finish_horizon())))[0][0]
        query = _listing(tenant, match).where(jobs.c.finish_number.between(after + 1, horizon))
        return await self._page(query.order_by(jobs.c.finish_number), limit)

    async def cancellable(self, tenant: str, match: JobFilter, before: str, limit: int) -> list[str]:
        query = _matching(tenant, match, "id").where(jobs.c.finished_at.is_(None), jobs.c.id < before)
        found = await self._fetch(query.order_by(jobs.c.id.desc()).limit(limit), timeout=_LONG_SCAN_SECONDS)
        return [row.id for row in found]

    async def group_counts(self, tenant: str, name: str) -> dict[str, int]:
        query = _matching(tenant, JobFilter(group=name), "status").add_columns(func.count()).group_by(jobs.c.status)
        return {row[0]: row[1] for row in await self._fetch(query, timeout=_LONG_SCAN_SECONDS)}

    async def positions(self, model: str, ids: list[str]) -> list[int | None]:
        """Each job's place in its pool's queue, or None if it is past `EXACT_POSITIONS` or has left the queue."""
        places = {row.id: row.position for row in await self._fetch(_POSITIONS, model=model, ids=dumps(ids))}
        return [places.get(job_id) for job_id in ids]

    async def claimable(self, model: str, limit: int) -> int:
        """Queued jobs that their tenants' limits would let start, up to `limit`."""
        return int((await self._fetch(_CLAIMABLE, model=model, limit=limit, max_running=self._max_running))[0][0])

    async def queued_by(self, tenant: str, limit: int) -> int:
        some = _matching(tenant, JobFilter(status="queued"), "id").limit(limit).subquery()
        return int((await self._fetch(select(func.count()).select_from(some)))[0][0])

    async def backlog(self) -> list[Band]:
        return [Band(*row) for row in await self._fetch(_BACKLOG, timeout=_LONG_SCAN_SECONDS)]

    async def running(self) -> list[Load]:
        return [Load(*row) for row in await self._fetch(_RUNNING)]

    async def usage(self, tenant: str | None, days: int) -> list[DayOfUsage]:
        return [DayOfUsage(**row._asdict()) for row in await self._fetch(_USAGE, tenant=tenant, days=days)]

    async def _page(self, query: Select[*tuple[Any, ...]], limit: int) -> list[JobRow]:
        return [JobRow(*row) for row in await self._fetch(query.limit(limit))]


def _listing(tenant: str, match: JobQuery) -> Select[*tuple[Any, ...]]:
    unread = ("result", "checkpoint", "details") if match.brief else ()
    columns = [null().label(name) if name in unread else jobs.c[name] for name in FIELDS]
    return _matching(tenant, match).add_columns(*columns)


def _matching(tenant: str, match: JobFilter, *columns: str) -> Select[*tuple[Any, ...]]:
    wanted = {"status": match.status, "kind": match.kind, "model": match.model, "group_name": match.group}
    conditions = [jobs.c[name] == value for name, value in wanted.items() if value is not None]
    return select(*(jobs.c[name] for name in columns)).where(jobs.c.tenant == tenant, *conditions)
