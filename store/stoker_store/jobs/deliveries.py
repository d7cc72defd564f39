"""Webhooks that are due. The statement that ends a job, batch or workflow makes its one due, so none is missed."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import TextClause, text

from stoker_schemas.codec import Json, dumps, storable
from stoker_store.jobs.large_values import LargeValues, without_large_values
from stoker_store.jobs.rows import COLUMNS, JobRow
from stoker_store.postgres.database import Database

DELETED = "deleted:"
"""Put before the tenant of a job that is deleted while its webhook is pending. No tenant has such a name, so nobody
sees the job any more, and it is purged once the webhook is done."""


def _owner(table: str) -> str:
    return f"replace({table}.tenant, '{DELETED}', '')"


def _take(table: str) -> TextClause:
    # Each tenant's line is found by one step through the index, so the length of another's costs it nothing.
    return text(f"""
        WITH RECURSIVE waiting AS (
            SELECT min(tenant) AS tenant FROM {table} WHERE webhook_due_at IS NOT NULL
            UNION ALL
            SELECT (SELECT min(tenant) FROM {table} WHERE webhook_due_at IS NOT NULL AND tenant > waiting.tenant)
            FROM waiting WHERE tenant IS NOT NULL
        )
        UPDATE {table} SET webhook_due_at = now() + make_interval(secs => :seconds),
            webhook = webhook || jsonb_build_object('attempts', (webhook ->> 'attempts')::int + 1)
        WHERE id = ANY(ARRAY(
            SELECT due.id FROM waiting, LATERAL (
                SELECT id FROM {table}
                WHERE tenant = waiting.tenant AND webhook_due_at <= now() AND id <> ALL(CAST(:under_way AS text[]))
                ORDER BY webhook_due_at LIMIT coalesce((CAST(:room AS jsonb) ->> {_owner("waiting")})::int, :usual_room)
                FOR UPDATE SKIP LOCKED
            ) AS due))
        RETURNING id, {_owner(table)}, webhook ->> 'url', (webhook ->> 'attempts')::int
    """)


def _record(table: str) -> TextClause:
    return text(f"""
        UPDATE {table} SET webhook = webhook || CAST(:outcome AS jsonb),
            webhook_due_at = now() + make_interval(secs => :retry)
        WHERE id = :id AND webhook_due_at IS NOT NULL
    """)


_JOB = text(without_large_values(f"(SELECT {COLUMNS} FROM jobs WHERE id = :id)"))


def pending_webhook(url: str) -> Json:
    return {"url": url, "status": "pending", "attempts": 0, "error": None}


class Delivery(NamedTuple):
    job_id: str
    """Or a batch's or a workflow's."""
    tenant: str
    url: str
    attempts: int
    """This one included."""


class Deliveries:
    def __init__(self, database: Database, large_values: LargeValues, table: str = "jobs") -> None:
        self._fetch = database.fetch
        self._take = _take(table)
        self._record = _record(table)
        self.load = large_values.load

    async def take(
        self, room: Mapping[str, int], usual_room: int, under_way: Collection[str], seconds: float
    ) -> list[Delivery]:
        """Each tenant's oldest, as many as its room. They are due again after `seconds`, in case this replica dies."""
        found = await self._fetch(
            self._take, room=dumps(room), usual_room=usual_room, under_way=list(under_way), seconds=seconds
        )
        return [Delivery(*row) for row in found]

    async def job(self, job_id: str) -> JobRow | None:
        """Without its large values, which `load` adds."""
        found = await self._fetch(_JOB, id=job_id)
        return JobRow(*found[0]) if found else None

    async def record(self, job_id: str, error: str | None, retry_seconds: float | None) -> None:
        status = "delivered" if error is None else "failed" if retry_seconds is None else "pending"
        outcome = dumps({"status": status, "error": error and storable(error, 300)})
        await self._fetch(self._record, id=job_id, outcome=outcome, retry=retry_seconds)
