"""Whether the file store can be used from this machine."""

import asyncio
import os
from pathlib import Path

from stoker_schemas.errors import Failure
from stoker_store.files.blobs import Blobs
from stoker_workers.checks.check import Check

_TIMEOUT_SECONDS = 10


def check_files(url: str) -> Check:
    return _bucket(url) if "://" in url else _folder(Path(url).absolute())


def _bucket(url: str) -> Check:
    fix = "Correct files_url, or the variables that give the bucket's endpoint and keys."
    try:
        asyncio.run(_probe(Blobs(url)))
    except TimeoutError:
        return Check("files", f"{url} did not answer within {_TIMEOUT_SECONDS} s.", fix)
    except Failure as failure:
        return Check("files", failure.message, fix)
    return Check("files", f"A file was written to {url}, read and erased.")


async def _probe(blobs: Blobs) -> None:
    async with asyncio.timeout(_TIMEOUT_SECONDS):
        await blobs.probe()


def _folder(folder: Path) -> Check:
    # Nothing is written: a folder made by whoever runs the check might be closed to the service's user.
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        fix = "Correct files_url, or give this user access."
        return Check("files", f"{nearest} is not a folder that this user can write to.", fix)
    if nearest != folder:
        return Check("files", f"{folder} will be made. If other machines share it, mount it first.")
    return Check("files", f"{folder} can be written to.")
