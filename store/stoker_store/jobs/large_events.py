"""Progress events that Redis has no room for. Its log holds a reference to each."""

from sqlalchemy import text

from stoker_store.jobs.large_values import SLOW_BYTES_PER_SECOND
from stoker_store.postgres.database import Database

# An attempt deletes its own events as it goes. What it leaves at its end goes here, or else with its job.
_PUT = text("""
    WITH expired AS (
        DELETE FROM large_events WHERE (job_id, seq) IN (
            SELECT job_id, seq FROM large_events WHERE created_at < now() - interval '6 hours'
            ORDER BY created_at LIMIT 8 FOR UPDATE SKIP LOCKED)
    )
    INSERT INTO large_events (job_id, seq, line, checkpoint)
    SELECT id, :seq, :line, :checkpoint FROM jobs WHERE id = :id AND epoch = CAST(:seq AS bigint) >> 32
    ON CONFLICT (job_id, seq) DO UPDATE SET line = excluded.line, checkpoint = excluded.checkpoint
""")
_SIZE = text("SELECT octet_length(line) + octet_length(checkpoint) FROM large_events WHERE (job_id, seq) = (:id, :seq)")
_GET = text("SELECT line, checkpoint FROM large_events WHERE (job_id, seq) = (:id, :seq)")
_DELETE = text("DELETE FROM large_events WHERE job_id = :id AND seq > :after AND seq < :before")


class LargeEvents:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(self, job_id: str, seq: int, line: str, checkpoint: str) -> None:
        timeout = self._timeout(len(line) + len(checkpoint))
        await self._database.fetch(_PUT, id=job_id, seq=seq, line=line, checkpoint=checkpoint, timeout=timeout)

    async def size(self, job_id: str, seq: int) -> int:
        found = await self._database.fetch(_SIZE, id=job_id, seq=seq)
        return int(found[0][0]) if found else 0

    async def get(self, job_id: str, seq: int) -> tuple[str, str] | None:
        """The event's line and its checkpoint."""
        timeout = self._timeout(await self.size(job_id, seq))
        found = await self._database.fetch(_GET, id=job_id, seq=seq, timeout=timeout)
        return (found[0].line, found[0].checkpoint) if found else None

    async def delete(self, job_id: str, *, after: int, before: int) -> None:
        await self._database.fetch(_DELETE, id=job_id, after=after, before=before)

    def _timeout(self, size: int) -> float:
        return self._database.timeout + size / SLOW_BYTES_PER_SECOND
