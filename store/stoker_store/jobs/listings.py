"""A tenant's jobs by any filter, a page at a time, at a cost that does not grow with the table.

The indexes hold them in runs: one for each status, kind and model. A listing finds the runs, reads the start of each
one that its filter allows, and merges those. So four indexes serve every combination of filters.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import TextClause, func, select, text

from stoker_schemas.codec import Json
from stoker_schemas.config import Settings
from stoker_schemas.jobs import ENDED, Status
from stoker_schemas.requests import JobFilter, JobQuery
from stoker_store.jobs.deliveries import DELETED
from stoker_store.jobs.large_values import SLOW_BYTES_PER_SECOND
from stoker_store.jobs.rows import AFTER_EVERY_ID, FIELDS, WAITING, JobRow
from stoker_store.postgres.database import Database

# A brief page keeps little of what it reads, so it may read several pages' worth, one after another.
_BRIEF_READS = 8
_UNFINISHED = [status for status in Status if status not in ENDED]
_MATCHES = f"""
    status = ANY(CAST(:statuses AS text[])) AND kind = coalesce(:kind, kind)
    AND (CAST(:model AS text) IS NULL OR model IN (:model, '{WAITING}' || :model))
"""


class Entry(NamedTuple):
    id: str
    finish_number: int | None
    size: int
    """About how many bytes its row takes as JSON."""


class Page(NamedTuple):
    entries: list[Entry]
    has_more: bool


class Searched(NamedTuple):
    """What a search looks at in a job."""

    id: str
    tenant: str
    created_at: datetime
    group_name: str | None
    metadata: Json
    input: Json | None


def _unread(brief: bool) -> tuple[str, ...]:
    return ("checkpoint", "result", "details") if brief else ("checkpoint",)


def _page_of_found(key: str, brief: bool) -> str:
    """Ends a statement whose last query is `found`, with an array of `keys` in the page's order."""
    sized = [name for name in ("input", "metadata", "result", "details", "error") if name not in _unread(brief)]
    size = " + ".join(f"coalesce(octet_length({name}::text), 0)" for name in sized)
    return f"""
        , page AS (
            -- Row by row, so that no value is read once the page is full.
            SELECT 0 AS place, ''::text COLLATE "C" AS id, 0::bigint AS finish_number, 0 AS size, 0::bigint AS total
            UNION ALL
            SELECT place + 1, job.*, total + job.size FROM page, LATERAL (
                SELECT id, finish_number, {size} AS size FROM jobs
                WHERE {key} = (SELECT keys[place + 1] FROM found) LIMIT 1
            ) AS job WHERE place < :limit AND total < :bytes
        )
        SELECT id, finish_number, size, (SELECT cardinality(keys) FROM found) AS matched
        FROM page WHERE place > 0 ORDER BY place
    """


@cache
def _page_statement(*, finished: bool, grouped: bool, brief: bool) -> TextClause:
    owner, owner_values = ("tenant, group_name", ":tenant, :group") if grouped else ("tenant", ":tenant")
    names = [*owner.split(", "), "status", "kind", "model"]
    run, this_run = ", ".join(names), ", ".join(f"runs.{name}" for name in names)
    indexed = "group_name IS NOT NULL" if grouped else "true"
    key, past, direction = ("finish_number", ">", "") if finished else ("id", "<", " DESC")
    order = ", ".join(name + direction for name in [*names, key])
    # Row comparisons leave the planner no index but the right one, whatever its statistics say. With `tenant = ...`
    # it would walk the primary key whenever one tenant has most of the jobs.
    return text(f"""
        WITH RECURSIVE runs AS (
            (SELECT {run} FROM jobs WHERE {indexed} AND ({run}) > ({owner_values}, '', '', '') ORDER BY {run} LIMIT 1)
            UNION ALL
            SELECT next.* FROM runs, LATERAL (
                SELECT {run} FROM jobs WHERE {indexed} AND ({run}) > ({this_run}) ORDER BY {run} LIMIT 1
            ) AS next WHERE ({owner_values}) = ({", ".join(f"runs.{name}" for name in names[:-3])})
        ), allowed AS (
            SELECT * FROM runs WHERE ({owner}) = ({owner_values}) AND {_MATCHES}
        ), found AS MATERIALIZED (
            SELECT ARRAY(
                SELECT {key} FROM allowed AS runs, LATERAL (
                    SELECT {key}, ({run}) = ({this_run}) AS belongs FROM jobs
                    WHERE {indexed} AND {key} IS NOT NULL AND ({run}, {key}) {past} ({this_run}, :start)
                    ORDER BY {order} LIMIT :limit + 1
                ) AS first WHERE belongs {"AND finish_number <= :horizon" if finished else ""}
                ORDER BY {key}{direction} LIMIT :limit + 1
            ) AS keys
        ) {_page_of_found(key, brief)}
    """)


@cache
def _every_tenants_statement(brief: bool) -> TextClause:
    return text(f"""
        WITH RECURSIVE found AS MATERIALIZED (
            SELECT ARRAY(
                SELECT id FROM jobs WHERE id < :start AND id >= :floor AND {_MATCHES}
                    AND (CAST(:group AS text) IS NULL OR group_name = :group) AND NOT starts_with(tenant, '{DELETED}')
                ORDER BY id DESC LIMIT :limit + 1
            ) AS keys
        ) {_page_of_found("id", brief)}
    """)


_FLOOR = text("SELECT id FROM jobs WHERE id < :start ORDER BY id DESC OFFSET :jobs - 1 LIMIT 1")
_SEARCHED = text("""
    SELECT id, tenant, created_at, group_name, metadata, CASE WHEN :with_input THEN input END FROM jobs
    WHERE id = ANY(CAST(:ids AS text[]))
""")


@cache
def _rows_statement(brief: bool) -> TextClause:
    columns = ", ".join(f"NULL AS {name}" if name in _unread(brief) else name for name in FIELDS)
    return text(f"SELECT {columns} FROM jobs WHERE id = ANY(CAST(:ids AS text[]))")


# Triggers count the jobs that have ended.
_GROUP_COUNTS = text("""
    SELECT status, sum(jobs)::bigint FROM group_counts WHERE tenant = :tenant AND group_name = :name GROUP BY status
    UNION ALL
    SELECT status, count(*) FROM jobs
    WHERE tenant = :tenant AND group_name = :name AND status IN ('queued', 'running') GROUP BY status
    UNION ALL
    SELECT 'failed', least(refused, total) FROM batches WHERE id = :name AND tenant = :tenant
""")


class Listings:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._fetch = database.fetch
        self._timeout = database.timeout
        self.page_bytes = settings.limits.max_page_bytes

    async def newest(self, tenant: str, query: JobQuery, before: str | None) -> Page:
        return await self._listed(tenant, query, finished=False, start=before or AFTER_EVERY_ID)

    async def of_all_tenants(self, reader: str, query: JobQuery, before: str, among: int) -> tuple[Page, str | None]:
        """No index spans tenants, so it looks `among` so many jobs. If there are more, it gives the last id."""
        last = await self._fetch(_FLOOR, reader=reader, start=before, jobs=among)
        floor = last[0].id if last else None
        bounds = {"start": before, "floor": floor or "", "limit": query.limit, "bytes": self._most_bytes(query)}
        return await self._page(_every_tenants_statement(query.brief), reader, query, list(Status), **bounds), floor

    async def searched(self, reader: str, entries: Sequence[Entry], with_input: bool) -> list[Searched]:
        ids, timeout = [entry.id for entry in entries], self._timeout_for(entries)
        found = await self._fetch(_SEARCHED, reader=reader, timeout=timeout, ids=ids, with_input=with_input)
        return [Searched(*row) for row in found]

    async def finished(self, tenant: str, query: JobQuery, after: int) -> Page:
        """Jobs in the order that they ended, up to the point below which no ending is still uncommitted."""
        horizon = (await self._fetch(select(func.finish_horizon()), reader=tenant))[0][0]
        return await self._listed(tenant, query, finished=True, start=after, horizon=horizon)

    async def cancellable(self, tenant: str, match: JobFilter, before: str | None, limit: int) -> list[str]:
        """Newest first. There may be more even if it gives fewer than `limit`, since it counts bytes too."""
        statement = _page_statement(finished=False, grouped=match.group is not None, brief=False)
        start = before or AFTER_EVERY_ID
        page = await self._page(statement, tenant, match, _UNFINISHED, start=start, limit=limit, bytes=self.page_bytes)
        return [entry.id for entry in page.entries]

    async def rows(self, tenant: str, query: JobQuery, entries: Sequence[Entry]) -> list[JobRow]:
        """In order, without those that have been deleted or have lost the query's status since they were listed."""
        ids, timeout = [entry.id for entry in entries], self._timeout_for(entries)
        found = await self._fetch(_rows_statement(query.brief), reader=tenant, timeout=timeout, ids=ids)
        rows = {row.id: JobRow(*row) for row in found if query.status in (None, row.status)}
        return [rows[job_id] for job_id in ids if job_id in rows]

    async def group_counts(self, tenant: str, name: str) -> dict[str, int]:
        """Its jobs by status, and the other sums that `totals_of` reads."""
        sums: Counter[str] = Counter()
        for measure, amount in await self._fetch(_GROUP_COUNTS, reader=tenant, tenant=tenant, name=name):
            sums[measure] += amount
        return dict(+sums)

    def _timeout_for(self, entries: Sequence[Entry]) -> float:
        return self._timeout + sum(entry.size for entry in entries) / SLOW_BYTES_PER_SECOND

    def _most_bytes(self, query: JobQuery) -> int:
        return self.page_bytes * (_BRIEF_READS if query.brief else 1)

    async def _listed(self, tenant: str, query: JobQuery, *, finished: bool, **bounds: Any) -> Page:
        statement = _page_statement(finished=finished, grouped=query.group is not None, brief=query.brief)
        statuses = [status for status in Status if status in ENDED or not finished]
        most_bytes = self._most_bytes(query)
        return await self._page(statement, tenant, query, statuses, limit=query.limit, bytes=most_bytes, **bounds)

    async def _page(
        self, statement: TextClause, tenant: str, match: JobFilter, statuses: list[Status], **bounds: Any
    ) -> Page:
        found = await self._fetch(
            statement,
            reader=tenant,
            tenant=tenant,
            statuses=[status.value for status in statuses if match.status in (None, status)],
            kind=match.kind,
            model=match.model,
            group=match.group,
            **bounds,
        )
        entries = [Entry(row.id, row.finish_number, row.size) for row in found]
        return Page(entries, has_more=bool(found) and found[0].matched > len(found))
