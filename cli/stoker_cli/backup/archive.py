"""A backup is a zip file of `manifest.json`, `database.dump` and `files/ID`. Zip gives each a checksum."""

import contextlib
import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from stoker_schemas import __version__
from stoker_schemas.config_loader import ConfigError
from stoker_store.files.blobs import sync_to_disk
from stoker_store.jobs.rows import is_id
from stoker_store.postgres.tables import SCHEMA_REVISION

FORMAT = 1
MANIFEST = "manifest.json"
DATABASE = "database.dump"
FILES = "files/"


class _Origin(BaseModel):
    """What the manifest of every later format must keep, so that this release can refuse it clearly."""

    format: int
    stoker_version: str
    schema_revision: int


class Manifest(_Origin):
    postgres_major: int
    created_at: datetime
    jobs: int
    files: int
    missing_files: list[str]

    @property
    def contents(self) -> str:
        return f"{self.jobs:,} job{'s' * (self.jobs != 1)} and {self.files:,} file{'s' * (self.files != 1)}"


class Archive(NamedTuple):
    members: zipfile.ZipFile
    manifest: Manifest
    file_ids: list[str]


@contextlib.contextmanager
def write_archive(path: Path, replace: bool) -> Iterator[zipfile.ZipFile]:
    """For its owner's eyes only. It gets its name once it is whole and on disk."""
    if path.exists() and not path.is_file():
        raise ConfigError(f"{path} is not a plain file. Name the archive itself, such as stoker.zip.")
    if path.exists() and not replace:
        raise ConfigError(f"{path} exists. Choose another name, or write over it with --replace.")
    try:
        descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.", suffix=".partial")
        draft = Path(name)
        try:
            with os.fdopen(descriptor, "wb") as file, zipfile.ZipFile(file, "w") as members:
                yield members
            sync_to_disk(draft)
            draft.replace(path)
            sync_to_disk(path.parent)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None


@contextlib.contextmanager
def read_archive(path: Path) -> Iterator[Archive]:
    """Reads every byte first, and refuses an archive that is damaged or that a newer release made."""
    with contextlib.ExitStack() as stack:
        try:
            archive = _checked(path, stack.enter_context(zipfile.ZipFile(path)))
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError) as error:
            cause = str(error).partition("\n")[0].strip('"')
            raise ConfigError(f"{path} is damaged, or is not a Stoker backup: {cause}.") from None
        yield archive


def _checked(path: Path, members: zipfile.ZipFile) -> Archive:
    raw = members.read(MANIFEST)
    origin = _Origin.model_validate_json(raw)
    if origin.format > FORMAT or origin.schema_revision > SCHEMA_REVISION:
        raise ConfigError(
            f"{path} is from a newer Stoker ({origin.stoker_version}, schema {origin.schema_revision}) than this one "
            f"({__version__}, schema {SCHEMA_REVISION}). Upgrade Stoker, and then restore it."
        )
    manifest = Manifest.model_validate_json(raw)
    members.getinfo(DATABASE)
    names = [name.removeprefix(FILES) for name in members.namelist() if name.startswith(FILES)]
    # A name becomes a path, so nothing but an id is taken.
    file_ids = [name for name in names if is_id("file", name)]
    if len(file_ids) != manifest.files:
        raise ValueError(f"It has {len(file_ids)} of its {manifest.files} files")
    if damaged := members.testzip():
        raise ValueError(f"{damaged} does not match its checksum")
    return Archive(members, manifest, file_ids)
