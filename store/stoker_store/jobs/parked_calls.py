"""The jobs of the dialects' calls that were cut off, kept for a few seconds in case the client tries again."""

from sqlalchemy import text

from stoker_store.jobs.rows import new_id
from stoker_store.postgres.database import Database

_PARK = text("""
    INSERT INTO parked_calls (id, digest, job_ids, expires_at)
    VALUES (:id, :digest, :job_ids, now() + make_interval(secs => :seconds))
""")
_TAKE = text("""
    DELETE FROM parked_calls WHERE id = (
        SELECT id FROM parked_calls WHERE digest = :digest AND expires_at > now()
        ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)
    RETURNING job_ids
""")
# Without its digest no retry can take a call. Its row stays until its jobs are cancelled, in case this process dies.
_EXPIRE = text("""
    UPDATE parked_calls SET digest = NULL WHERE id = ANY(ARRAY(
        SELECT id FROM parked_calls WHERE expires_at <= now() ORDER BY expires_at LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING id, job_ids
""")
_FORGET = text("DELETE FROM parked_calls WHERE id = ANY(:ids)")


class ParkedCalls:
    def __init__(self, database: Database) -> None:
        self._fetch = database.fetch

    async def park(self, digest: str, job_ids: list[str], seconds: float) -> None:
        await self._fetch(_PARK, id=new_id("call"), digest=digest, job_ids=job_ids, seconds=seconds)

    async def take(self, digest: str) -> list[str]:
        """The jobs of one parked call with this digest, if there is one. No other caller gets them."""
        found = await self._fetch(_TAKE, digest=digest)
        return found[0].job_ids if found else []

    async def expire(self, limit: int) -> dict[str, list[str]]:
        """The jobs of calls whose time is up, by the id to `forget` once they are cancelled."""
        return {row.id: row.job_ids for row in await self._fetch(_EXPIRE, limit=limit)}

    async def forget(self, ids: list[str]) -> None:
        await self._fetch(_FORGET, ids=ids)
