"""A worker's temporary folder, which holds those of its jobs."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from pathlib import Path

_PREFIX = "stoker-scratch-"


def claim_folder() -> Path:
    """It is locked until the process ends. Those that are not, killed workers left behind, and they are removed."""
    temporary = Path(tempfile.gettempdir()).resolve()
    for folder in temporary.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            os.close(_lock(folder))
            shutil.rmtree(folder, ignore_errors=True)
    # It gets its name once it is locked, or a worker that starts beside this one could remove it.
    unnamed = Path(tempfile.mkdtemp(dir=temporary))
    _lock(unnamed)
    return unnamed.rename(temporary / f"{_PREFIX}{unnamed.name}")


def _lock(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
