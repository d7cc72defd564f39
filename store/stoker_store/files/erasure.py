"""Erases the bytes, and then the rows, of files that nobody can use any more."""

import asyncio
import logging
from collections.abc import Sequence

from sqlalchemy import text

from stoker_schemas.errors import Failure
from stoker_store.files.blobs import Blobs
from stoker_store.postgres.database import Database

log = logging.getLogger(__name__)

PAUSE_LOCK = 0x53544B42
"""An advisory lock. While a backup holds it, no file that was ever live is erased."""

AT_ONCE = 16
_ERASE_SECONDS = 10
_RETRY_MINUTES = 5

_MAY_ERASE = text(f"SELECT pg_try_advisory_xact_lock_shared({PAUSE_LOCK})")
_DELETE = text("DELETE FROM files WHERE id = ANY(:ids)")
# It leaves the head of the line, so the files behind it get their turn.
_POSTPONE = text(f"""
    UPDATE files SET erase_error = :error, retained_until = now() + interval '{_RETRY_MINUTES} minutes' WHERE id = :id
""")


class Eraser:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._fetch = database.fetch
        self._blobs = blobs

    async def erase(self, ids: Sequence[str]) -> int:
        """Returns how many have gone. The others are left to a later sweep.

        They must be unpublished already: then a backup that begins after the look at its lock does not need them.
        """
        if not ids or not (await self._fetch(_MAY_ERASE))[0][0]:
            return 0
        count = 0
        for start in range(0, len(ids), AT_ONCE):
            group = ids[start : start + AT_ONCE]
            errors = dict(zip(group, await asyncio.gather(*map(self._erase_blob, group)), strict=True))
            for file_id, error in errors.items():
                if error:
                    log.warning("Could not erase %s. Trying again in %d minutes. %s", file_id, _RETRY_MINUTES, error)
                    await self._fetch(_POSTPONE, id=file_id, error=error)
            # If none went, the whole store may be down, and each group would wait for it.
            if not (erased := [file_id for file_id in group if not errors[file_id]]):
                break
            await self._fetch(_DELETE, ids=erased)
            count += len(erased)
        return count

    async def _erase_blob(self, file_id: str) -> str | None:
        """Returns what went wrong."""
        try:
            async with asyncio.timeout(_ERASE_SECONDS):
                await self._blobs.erase(file_id)
        except Failure as failure:
            return failure.message
        except TimeoutError:
            return f"The file store did not answer in {_ERASE_SECONDS} s."
        return None
