"""What each browser token that can submit has made. The statement that stores a job also counts it."""

from sqlalchemy import text

from stoker_store.jobs.rows import is_id
from stoker_store.postgres.database import Database

_JOBS = text("SELECT jobs FROM token_counts WHERE token_id = :token_id")
_OWNER = text("SELECT token_id FROM jobs WHERE id = :id")
_NOTE_UPLOAD = text("UPDATE files SET token_id = :token_id WHERE id = :id")
_OWN_FILES = text("""
    SELECT id FROM files WHERE live_id = ANY(:ids)
        AND coalesce(token_id, (SELECT token_id FROM jobs WHERE id = files.job_id)) = :token_id
""")
# A token expires by an API replica's clock, which may be behind this one.
_FORGET = text("""
    DELETE FROM token_counts WHERE token_id = ANY(ARRAY(
        SELECT token_id FROM token_counts WHERE expires_at < now() - interval '1 day'
        ORDER BY expires_at LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING token_id
""")


class Tokens:
    def __init__(self, database: Database) -> None:
        self._fetch = database.fetch

    async def jobs_submitted(self, token_id: str) -> int:
        found = await self._fetch(_JOBS, token_id=token_id)
        return int(found[0].jobs) if found else 0

    async def owns_job(self, token_id: str, job_id: str) -> bool:
        found = await self._fetch(_OWNER, id=job_id) if is_id("job", job_id) else ()
        return bool(found and found[0].token_id == token_id)

    async def note_upload(self, token_id: str, file_id: str) -> None:
        await self._fetch(_NOTE_UPLOAD, token_id=token_id, id=file_id)

    async def own_files(self, token_id: str, file_ids: list[str]) -> set[str]:
        """Those that it uploaded, or that its jobs made."""
        ids = [file_id for file_id in file_ids if is_id("file", file_id)]
        return {row.id for row in await self._fetch(_OWN_FILES, token_id=token_id, ids=ids)} if ids else set()

    async def forget_expired(self, limit: int) -> int:
        return len(await self._fetch(_FORGET, limit=limit))
