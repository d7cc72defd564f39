"""Finds PostgreSQL and Redis: conda-forge's builds in a cache folder, or offline, the machine's own."""

import asyncio
import fcntl
import logging
import os
import re
import shutil
import subprocess
from pathlib import Path

from stoker_schemas.config_loader import ConfigError

log = logging.getLogger(__name__)

POSTGRES_MAJOR = 18
OLDEST_POSTGRES = 14


def postgres_folder(major: int | None = None) -> Path:
    """The folder of `postgres` and `initdb`. Existing data opens only under its own major version."""
    own = [Path(found).resolve() for found in [shutil.which("postgres")] if found]
    own += sorted([*Path("/usr/lib/postgresql").glob("*/bin/postgres"), *Path("/usr").glob("pgsql-*/bin/postgres")])[
        ::-1
    ]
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


def _cache() -> Path:
    if chosen := os.environ.get("STOKER_CACHE_DIR"):
        return Path(chosen).absolute()
    # Root's servers run as another user, who cannot enter root's home.
    if os.geteuid() == 0:
        return Path("/var/cache/stoker")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stoker"


def installed(package: str, major: int) -> Path:
    """The `bin` folder of a conda-forge package, which is downloaded on first use."""
    prefix = _cache() / f"{package}-{major}"
    if (done := prefix / ".installed").exists():
        return prefix / "bin"
    umask = os.umask(0o022)
    try:
        prefix.mkdir(parents=True, exist_ok=True)
        with (prefix / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                log.info("Installing %s %d from conda-forge into %s", package, major, prefix)
                asyncio.run(_install(f"{package} {major}.*", prefix))
                done.touch()
    except Exception as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise ConfigError(f"Could not install {package} {major} from conda-forge: {cause}.") from None
    finally:
        os.umask(umask)
    return prefix / "bin"


async def _install(spec: str, prefix: Path) -> None:
    import rattler

    gateway = rattler.Gateway(cache_dir=_cache() / "index")
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [spec], gateway=gateway, virtual_packages=machine)
    await rattler.install(records, target_prefix=prefix, cache_dir=_cache() / "packages", show_progress=False)
