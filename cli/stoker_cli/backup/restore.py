"""Restores a backup. A data folder's new database and files are built beside the old, and swapped in at the end."""

import asyncio
import contextlib
import os
import secrets
from collections.abc import AsyncIterator
from pathlib import Path

from stoker_cli.backup import database
from stoker_cli.backup.archive import DATABASE, FILES, Archive
from stoker_cli.stack.folder import DataFolder
from stoker_migrations import migrate
from stoker_schemas.config import Settings
from stoker_schemas.config_loader import ConfigError
from stoker_store.files.blobs import Blobs

_CHUNK_BYTES = 2**20


def restore_backup(settings: Settings, folder: DataFolder, archive: Archive, *, replace: bool) -> Path | None:
    """Returns where the folder's earlier data now is, if it had any."""
    files_url = settings.files_url or str(folder.files)
    try:
        if settings.database_url:
            with folder.claimed("restore") if folder.path.exists() else contextlib.nullcontext():
                _load(archive, settings.database_url, files_url)
            return None
        with folder.claimed("restore"):
            _check_folder(folder, replace)
            return _restore_folder(folder, archive, files_url)
    except OSError as error:
        raise ConfigError(f"Could not restore: {error}.") from None


def _check_folder(folder: DataFolder, replace: bool) -> None:
    if (owner := folder.owner()) != os.geteuid():
        raise ConfigError(f"The stack in {folder.path} is run by user {owner}. Restore it as that user.")
    if _is_elsewhere(folder.path / "postgres"):
        raise ConfigError(f"{folder.path}/postgres is a link or a mount, and cannot be replaced. Choose a new --data.")
    if not replace and (folder.has_database() or any(folder.path.glob("files/*/*"))):
        raise ConfigError(
            f"{folder.path} has data. Choose another folder with --data, or move it aside with --replace."
        )


def _restore_folder(folder: DataFolder, archive: Archive, files_url: str) -> Path | None:
    # The same port and password as before, so that workers that were joined by hand find the server again.
    access = folder.read("postgres.json") if (folder.path / "postgres.json").exists() else {}
    access.setdefault("password", secrets.token_hex(24))
    with folder.staged() as staged:
        staged.write("postgres.json", access)
        if files_url == str(folder.files) and not _is_elsewhere(folder.files):
            staged.files.mkdir()
            files_url = str(staged.files)
        with database.own_postgres(staged.path, access["password"]) as url:
            _load(archive, url, files_url)
    return folder.swap_in_staged()


def _is_elsewhere(path: Path) -> bool:
    return path.is_symlink() or path.is_mount()


def _load(archive: Archive, url: str, files_url: str) -> None:
    with database.transaction(url) as connection:
        major = database.major_of(connection)
        if database.value_of(connection, "SELECT to_regclass('jobs')"):
            raise ConfigError(
                "The database at database_url is not empty, and not even --replace changes a database of your own. "
                "Create an empty one, and point database_url at that."
            )
    if major < (needed := archive.manifest.postgres_major):
        raise ConfigError(f"The backup needs PostgreSQL {needed} or later, and this server is {major}.")
    # Files come first. An id always names the same bytes, so they can harm nothing that is in the store already.
    asyncio.run(_write_files(archive, Blobs(files_url)))
    with archive.members.open(DATABASE) as source:
        database.load(url, major, source)
    with database.transaction(url) as connection:
        # A dump has no statistics. This also fails if the tables went into a schema where Stoker would not look.
        connection.execute("ANALYZE jobs, files, batches")
    migrate(url)


async def _write_files(archive: Archive, blobs: Blobs) -> None:
    async def chunks(file_id: str) -> AsyncIterator[bytes]:
        with archive.members.open(FILES + file_id) as source:
            while chunk := source.read(_CHUNK_BYTES):
                yield chunk

    for file_id in archive.file_ids:
        await blobs.write(file_id, chunks(file_id))
