"""Webhooks that are due. The statement that ends a job makes its webhook due, so none can be missed."""

from sqlalchemy import text

from stoker_schemas.codec import dumps, storable
from stoker_store.jobs.rows import COLUMNS, JobRow
from stoker_store.postgres.database import Database

_TAKE = text(f"""
    UPDATE jobs SET webhook_due_at = now() + make_interval(secs => :seconds),
        webhook = webhook || jsonb_build_object('attempts', (webhook ->> 'attempts')::int + 1)
    WHERE id = ANY(ARRAY(
        SELECT id FROM jobs WHERE webhook_due_at <= now() AND tenant <> ALL(CAST(:busy AS text[]))
        ORDER BY webhook_due_at LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING {COLUMNS}
""")
_RECORD = text("""
    UPDATE jobs SET webhook = webhook || CAST(:outcome AS jsonb), webhook_due_at = now() + make_interval(secs => :retry)
    WHERE id = :id AND webhook_due_at IS NOT NULL
""")


class Deliveries:
    def __init__(self, database: Database) -> None:
        self._fetch = database.fetch

    async def take(self, limit: int, seconds: float, busy_tenants: list[str]) -> list[JobRow]:
        """Each comes due again after `seconds`, in case this replica dies."""
        return [JobRow(*row) for row in await self._fetch(_TAKE, limit=limit, seconds=seconds, busy=busy_tenants)]

    async def record(self, job_id: str, error: str | None, retry_seconds: float | None) -> None:
        status = "delivered" if error is None else "failed" if retry_seconds is None else "pending"
        outcome = dumps({"status": status, "error": error and storable(error, 300)})
        await self._fetch(_RECORD, id=job_id, outcome=outcome, retry=retry_seconds)
