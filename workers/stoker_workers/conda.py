"""Installs packages from conda-forge into Stoker's cache folder, on first use."""

import asyncio
import fcntl
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from stoker_schemas.config_loader import ConfigError

log = logging.getLogger(__name__)


def cache_folder() -> Path:
    if chosen := os.environ.get("STOKER_CACHE_DIR"):
        return Path(chosen).absolute()
    # Root's servers run as another user, who cannot enter root's home.
    if os.geteuid() == 0:
        return Path("/var/cache/stoker")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stoker"


def installed(package: str, major: int) -> Path:
    """The package's `bin` folder."""
    prefix = cache_folder() / f"{package}-{major}"
    install(f"{package} {major}", [f"{package} {major}.*"], prefix)
    return prefix / "bin"


def install(what: str, specs: Sequence[str], prefix: Path) -> None:
    """Blocks, unless it was done before."""
    if (done := prefix / ".installed").exists():
        return
    umask = os.umask(0o022)
    try:
        prefix.mkdir(parents=True, exist_ok=True)
        with (prefix / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                log.info("Installing %s from conda-forge into %s", what, prefix)
                asyncio.run(_install(specs, prefix))
                done.touch()
    except Exception as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise ConfigError(f"Could not install {what} from conda-forge: {cause}.") from None
    finally:
        os.umask(umask)


async def _install(specs: Sequence[str], prefix: Path) -> None:
    import rattler

    gateway = rattler.Gateway(cache_dir=cache_folder() / "index")
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, gateway=gateway, virtual_packages=machine)
    await rattler.install(records, target_prefix=prefix, cache_dir=cache_folder() / "packages", show_progress=False)
