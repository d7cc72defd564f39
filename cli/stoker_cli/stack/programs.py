"""Finds PostgreSQL and Redis: conda-forge's builds in a cache folder, or offline, the machine's own."""

import logging
import re
import shutil
import subprocess
from pathlib import Path

from stoker_schemas.config_loader import ConfigError
from stoker_workers.conda import installed

log = logging.getLogger(__name__)

POSTGRES_MAJOR = 18
OLDEST_POSTGRES = 14


def postgres_folder(major: int | None = None) -> Path:
    """The folder of `postgres` and `initdb`. Existing data opens only under its own major version."""
    own = [Path(found).resolve() for found in [shutil.which("postgres")] if found]
    packaged = [*Path("/usr/lib/postgresql").glob("*/bin/postgres"), *Path("/usr").glob("pgsql-*/bin/postgres")]
    own += sorted(packaged, reverse=True)
    fitting = (path for path in own if (found := _major(path)) >= OLDEST_POSTGRES and major in (None, found))
    try:
        return installed("postgresql", major or POSTGRES_MAJOR)
    except ConfigError as error:
        return _fall_back(next(fitting, None), error).parent


def redis_server() -> Path:
    try:
        return installed("redis-server", 8) / "redis-server"
    except ConfigError as error:
        found = shutil.which("redis-server") or shutil.which("valkey-server")
        return _fall_back(Path(found) if found else None, error)


def _fall_back(own: Path | None, error: ConfigError) -> Path:
    if own is None:
        raise ConfigError(f"{error} Install it, or set STOKER_DATABASE_URL and STOKER_REDIS_URL to your own servers.")
    log.warning("%s Using %s.", error, own)
    return own


def _major(postgres: Path) -> int:
    found = re.search(r"\d+", subprocess.run([postgres, "--version"], capture_output=True, text=True).stdout)
    return int(found[0]) if found else 0
