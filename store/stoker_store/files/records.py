"""Uploads and outputs: who owns each, which jobs need it, and when it goes.

A row comes before its bytes and goes after them, so that no death leaves bytes that nothing points to. In between,
`live_id` says that the file can be used. Jobs pin that column with a foreign key, which settles every race between
a submit and a delete.
"""

import contextlib
from collections.abc import AsyncIterator, Iterable
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Executable, exc, select, text

from stoker_schemas.base import quoted
from stoker_schemas.codec import storable
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_store.files.blobs import Blobs
from stoker_store.files.erasure import AT_ONCE, Eraser
from stoker_store.jobs.rows import AFTER_EVERY_ID, JobRow, is_id, new_id
from stoker_store.jobs.waits import has_waiting_child
from stoker_store.postgres.database import Database
from stoker_store.postgres.tables import files, secrets


class FileRow(NamedTuple):
    id: str
    tenant: str
    filename: str
    content_type: str
    purpose: str
    bytes: int
    job_id: str | None
    created_at: datetime


_COLUMNS = ", ".join(FileRow._fields)
_BEGIN = text("INSERT INTO files (id, tenant, retained_until) VALUES (:id, :tenant, now() + interval '1 day')")
# An output has no time of its own: it stays for as long as its job does.
_PUBLISH = text(f"""
    UPDATE files SET live_id = id, filename = :filename, content_type = :content_type, purpose = :purpose,
        idempotency_key = :key, bytes = :bytes, job_id = CAST(:job_id AS text),
        retained_until = now() + make_interval(secs => :retention)
    WHERE id = :id AND (CAST(:job_id AS text) IS NULL OR EXISTS (
        SELECT FROM jobs WHERE id = CAST(:job_id AS text) AND epoch = :epoch FOR KEY SHARE))
    RETURNING {_COLUMNS}
""")
_BY_KEY = text(f"""
    SELECT {_COLUMNS} FROM files
    WHERE tenant = (SELECT tenant FROM files WHERE id = :id) AND idempotency_key = :key AND live_id IS NOT NULL
""")
_BY_IDS = text(f"SELECT {_COLUMNS} FROM files WHERE live_id = ANY(:ids)")
# What will refer to a job's output has no pin on it yet.
_IS_AWAITED = text(f"""
    SELECT id FROM files WHERE id = :id AND (
        EXISTS (SELECT FROM workflow_jobs WHERE job_id = files.job_id AND (
            SELECT finished_at IS NULL FROM workflows WHERE id = workflow_id))
        OR {has_waiting_child("files.job_id")})
""")
# One statement, so that the pins of ended jobs stay if another job's pin refuses the change.
_UNPUBLISH = text("""
    WITH unpinned AS (
        DELETE FROM file_pins USING jobs WHERE file_id = :id AND jobs.id = job_id AND finished_at IS NOT NULL
    )
    UPDATE files SET live_id = NULL, job_id = NULL, retained_until = now() WHERE id = :id
""")
_UNUSED = """job_id IS NULL AND retained_until <= now()
    AND NOT EXISTS (SELECT FROM file_pins WHERE file_id = files.id)
    AND NOT EXISTS (SELECT FROM batches WHERE pinned_id = files.id)
    AND NOT EXISTS (SELECT FROM workflow_files WHERE file_id = files.id)"""
_UNPUBLISH_UNUSED = text(f"""
    UPDATE files SET live_id = NULL WHERE id = ANY(ARRAY(
        SELECT id FROM files WHERE {_UNUSED} ORDER BY retained_until LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING id
""")
_UNPUBLISH_IF_UNUSED = text(f"""
    UPDATE files SET live_id = NULL WHERE id = ANY(ARRAY(
        SELECT id FROM files WHERE id = ANY(:ids) AND {_UNUSED} FOR UPDATE SKIP LOCKED))
    RETURNING id
""")
_MADE_BY = text("SELECT id FROM files WHERE job_id = :job_id LIMIT 1000")
_COUNT_UNERASABLE = text("SELECT count(*) FROM files WHERE erase_error IS NOT NULL")


class Draft(NamedTuple):
    """Bytes that are stored, and that nobody can use yet."""

    id: str
    bytes: int


class Files:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._fetch = database.fetch
        self._retention = settings.retention_seconds
        self.blobs = Blobs(settings.files_url)
        self._eraser = Eraser(database, self.blobs)

    async def write(self, tenant: str, content: bytes | AsyncIterator[bytes]) -> Draft:
        """A draft that is neither published nor deleted is swept after a day."""
        file_id = new_id("file")
        await self._fetch(_BEGIN, id=file_id, tenant=tenant)
        chunks = _whole(content) if isinstance(content, bytes) else content
        try:
            return Draft(file_id, await self.blobs.write(file_id, chunks))
        except Exception:
            with contextlib.suppress(Failure):
                await self._eraser.erase([file_id])
            raise

    async def publish(
        self,
        draft: Draft,
        filename: str,
        content_type: str,
        purpose: str,
        made_by: JobRow | None = None,
        *,
        key: str | None = None,
        retention_seconds: float | None = None,
    ) -> FileRow:
        """If another file has the idempotency key, this one is erased and that is returned."""
        retention = 0 if made_by else retention_seconds or self._retention
        while True:
            if key and (first := await self._fetch(_BY_KEY, id=draft.id, key=key)):
                if first[0].id != draft.id:
                    await self.discard([draft.id])
                return FileRow(*first[0])
            try:
                return await self._publish(
                    draft,
                    made_by,
                    filename=storable(filename, 255),
                    content_type=content_type,
                    purpose=purpose,
                    key=key,
                    retention=retention,
                )
            except exc.IntegrityError:
                # A repeat of the upload took the key just now.
                if not key:
                    raise

    async def _publish(self, draft: Draft, made_by: JobRow | None, **values: Any) -> FileRow:
        owner: dict[str, Any] = {"job_id": made_by and made_by.id, "epoch": made_by.epoch if made_by else 0}
        found = await self._fetch(_PUBLISH, **draft._asdict(), **owner, **values)
        if not found:
            await self._eraser.erase([draft.id])
            raise Failure(Code.WORKER_LOST, "The job has moved on, so this attempt can store nothing.")
        return FileRow(*found[0])

    async def find(self, tenant: str | None, file_id: str, option: str | None = None) -> FileRow:
        """With no tenant, anybody's. `option` is the field that named the file."""
        query = select(*files.c[FileRow._fields]).where(files.c.live_id == file_id)
        found = await self._fetch(query) if is_id("file", file_id) else ()
        if not found or tenant not in (None, found[0].tenant):
            where = f"{option}: " if option else ""
            raise Failure(Code.FILE_NOT_FOUND, f"{where}There is no file {quoted(file_id)}.", option)
        return FileRow(*found[0])

    async def owned(self, tenant: str, possible_ids: list[str]) -> list[FileRow]:
        """The others only look like ids of its files."""
        found = await self._fetch(_BY_IDS, ids=possible_ids) if possible_ids else ()
        return [FileRow(*row) for row in found if row.tenant == tenant]

    async def page(
        self,
        tenant: str,
        purpose: str | None,
        after: str | None,
        limit: int,
        ascending: bool,
    ) -> list[FileRow]:
        key = files.c.live_id
        past, order = (key > (after or ""), key.asc()) if ascending else (key < (after or AFTER_EVERY_ID), key.desc())
        query = select(*files.c[FileRow._fields]).where(files.c.tenant == tenant, past)
        query = query.where(files.c.purpose == purpose) if purpose else query
        return [FileRow(*row) for row in await self._fetch(query.order_by(order).limit(limit))]

    async def delete(self, file_id: str) -> None:
        if await self._fetch(_IS_AWAITED, id=file_id):
            raise _in_use(file_id)
        try:
            await self._fetch(_UNPUBLISH, id=file_id)
        except exc.IntegrityError:
            raise _in_use(file_id) from None
        # It is gone for every reader, and the next sweep would finish this.
        with contextlib.suppress(Failure):
            await self._eraser.erase([file_id])

    async def discard(self, ids: Iterable[str]) -> None:
        """Best effort. A file that a job names after all is kept by its pin, and the rest are swept in time."""
        for file_id in ids:
            with contextlib.suppress(Failure):
                await self.delete(file_id)

    async def made_by(self, job_id: str) -> list[str]:
        """The ids of a job's outputs, or of the first thousand."""
        return [row.id for row in await self._fetch(_MADE_BY, job_id=job_id)]

    async def delete_unused(self, ids: list[str]) -> None:
        """Delete those that nothing needs. Only a few are erased here, and the sweep does the rest."""
        if ids:
            await self._eraser.erase((await self._unpublish(_UNPUBLISH_IF_UNUSED, ids=ids))[:AT_ONCE])

    async def sweep(self, limit: int) -> int:
        """Erase files whose time is up and that no job made or names. Returns how many have gone."""
        return await self._eraser.erase(await self._unpublish(_UNPUBLISH_UNUSED, limit=limit))

    async def count_unerasable(self) -> int:
        """Deleted files whose bytes the store has refused to erase."""
        return int((await self._fetch(_COUNT_UNERASABLE))[0][0])

    async def signing_key(self) -> bytes:
        return str((await self._fetch(select(secrets.c.value).where(secrets.c.name == "urls")))[0][0]).encode()

    async def _unpublish(self, statement: Executable, **parameters: Any) -> list[str]:
        try:
            return [row.id for row in await self._fetch(statement, **parameters)]
        except exc.IntegrityError:
            # A submit pinned one just now.
            return []


def _in_use(file_id: str) -> Failure:
    message = f"A job, batch or workflow that has not ended needs {file_id}. Cancel it or wait for it."
    return Failure(Code.FILE_IN_USE, message)


async def _whole(content: bytes) -> AsyncIterator[bytes]:
    yield content
