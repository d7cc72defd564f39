"""Reads jobs without their large values, for whoever follows a job's events or checks them against its row."""

from sqlalchemy import text

from stoker_schemas.codec import dumps
from stoker_store.jobs.large_values import without_large_values
from stoker_store.jobs.rows import IDS, JobRow
from stoker_store.postgres.database import Database
from stoker_store.postgres.grouping import Grouper

_GET = text(without_large_values(f"(SELECT * FROM jobs WHERE id = ANY({IDS}))"))
_SIZE = text("""
    SELECT octet_length(input::text) + coalesce(octet_length(result::text), 0)
        + coalesce(octet_length(checkpoint::text), 0) + coalesce(octet_length(details::text), 0)
    FROM jobs WHERE id = :id
""")


class Outlines:
    def __init__(self, database: Database) -> None:
        self._fetch = database.fetch
        self.get = Grouper(self._get_many)
        """Callers that ask together share one row, so none may change it."""

    async def size(self, job_id: str) -> int:
        """The bytes of the job's values, without moving them."""
        found = await self._fetch(_SIZE, id=job_id)
        return int(found[0][0]) if found else 0

    async def _get_many(self, ids: list[str]) -> list[JobRow | None]:
        found = {row.id: JobRow(*row) for row in await self._fetch(_GET, ids=dumps(ids))}
        return [found.get(job_id) for job_id in ids]
