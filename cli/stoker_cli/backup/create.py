"""Takes a backup.

Erasure of files is paused first, and then the database is read at one moment. A file's bytes are written before its
row is live and never change, so every file that is live at that moment can still be copied afterwards.
"""

import asyncio
import contextlib
import time
import zipfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from psycopg import IsolationLevel

from stoker_cli.backup import database
from stoker_cli.backup.archive import DATABASE, FILES, FORMAT, MANIFEST, Manifest, write_archive
from stoker_cli.stack.folder import DataFolder
from stoker_schemas import __version__
from stoker_schemas.config import Settings
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.errors import Failure
from stoker_store.files.blobs import Blobs
from stoker_store.files.erasure import PAUSE_LOCK
from stoker_store.postgres.revision import VERSION_TABLE, revision_in

_LIVE_FILES = "SELECT id, bytes FROM files WHERE live_id IS NOT NULL ORDER BY id"


def create_backup(
    settings: Settings, folder: DataFolder, path: Path, *, replace: bool, allow_missing: bool
) -> Manifest:
    files_url = settings.files_url or str(folder.files)
    with (
        write_archive(path, replace) as members,
        _database_url(settings, folder) as url,
        database.transaction(url) as pause,
    ):
        pause.execute("SELECT pg_advisory_xact_lock(%s)", [PAUSE_LOCK])
        manifest, sizes = _add_database(members, url)
        missing = asyncio.run(_add_files(members, Blobs(files_url), sizes))
        if missing and not allow_missing:
            raise ConfigError(
                f"{files_url} has lost {len(missing):,} of {len(sizes):,} files, such as {missing[0]}. If that is not "
                "the service's files_url, give its settings with --config. To do without them, add --allow-missing."
            )
        manifest.files, manifest.missing_files = len(sizes) - len(missing), missing
        members.writestr(MANIFEST, manifest.model_dump_json(indent=2))
    return manifest


@contextlib.contextmanager
def _database_url(settings: Settings, folder: DataFolder) -> Iterator[str]:
    if settings.database_url:
        yield settings.database_url
        return
    if not folder.has_database():
        raise ConfigError(f"There is no database in {folder.path}. Name the folder with --data, or set database_url.")
    with folder.claimed("backup"), database.own_postgres(folder.path, folder.read("postgres.json")["password"]) as url:
        yield url


def _add_database(members: zipfile.ZipFile, url: str) -> tuple[Manifest, dict[str, int]]:
    """Also returns the size of each file that the dump names."""
    with database.transaction(url, IsolationLevel.REPEATABLE_READ) as snapshot:
        if not database.value_of(snapshot, "SELECT to_regclass('file_pins')"):
            raise ConfigError("The database has none of Stoker's tables. Is database_url right?")
        version_table = database.value_of(snapshot, VERSION_TABLE.text)
        sizes = dict(snapshot.execute(_LIVE_FILES).fetchall())
        manifest = Manifest(
            format=FORMAT,
            stoker_version=__version__,
            schema_revision=database.value_of(snapshot, revision_in(version_table).text),
            postgres_major=database.major_of(snapshot),
            created_at=datetime.now(UTC),
            jobs=database.value_of(snapshot, "SELECT count(*) FROM jobs"),
            files=len(sizes),
            missing_files=[],
        )
        with members.open(_entry(DATABASE), "w", force_zip64=True) as target:
            database.dump(url, snapshot, target)
    return manifest, sizes


async def _add_files(members: zipfile.ZipFile, blobs: Blobs, sizes: dict[str, int]) -> list[str]:
    """Returns the ids of those that are gone, cut short or unreadable."""
    missing = []
    for file_id, size in sizes.items():
        try:
            # With a span, a file that has been cut short is refused.
            chunks = await blobs.read(file_id, (0, size) if size else None)
        except Failure as failure:
            if await blobs.is_outage(failure):
                raise
            missing.append(file_id)
            continue
        with members.open(_entry(FILES + file_id), "w", force_zip64=True) as target:
            async for chunk in chunks:
                target.write(chunk)
    return missing


def _entry(name: str) -> zipfile.ZipInfo:
    return zipfile.ZipInfo(name, time.localtime()[:6])
