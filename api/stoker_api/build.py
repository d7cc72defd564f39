"""Which build of Stoker this is."""

import contextlib
import functools
import json
import os
import subprocess
from importlib import metadata
from pathlib import Path


@functools.cache
def commit() -> str | None:
    """From the image's build, a git install or a checkout. A plain wheel has none. The first call blocks."""
    if sha := os.environ.get("STOKER_BUILD_SHA"):
        return sha
    with contextlib.suppress(metadata.PackageNotFoundError, OSError, subprocess.SubprocessError):
        origin = json.loads(metadata.distribution("stoker").read_text("direct_url.json") or "{}")
        if "vcs_info" in origin:
            return str(origin["vcs_info"]["commit_id"])
        if origin.get("dir_info", {}).get("editable"):
            command = ["git", "-C", str(Path(__file__).parent), "rev-parse", "HEAD"]
            return subprocess.run(command, capture_output=True, text=True, timeout=5, check=True).stdout.strip()
    return None


def docker_label() -> str | None:
    return os.environ.get("STOKER_DOCKER_LABEL") or None
