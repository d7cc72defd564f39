"""Whether the models can be fetched, and whether there is room for them."""

import shutil
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from stoker_workers.checks.check import Check
from stoker_workers.memory.survey import Survey


def check_sources(surveys: Mapping[str, Survey]) -> Check:
    if errors := [f"{name}: {survey.error}" for name, survey in surveys.items() if survey.error]:
        fix = "Check each source, and that the hub can be reached. HF_ENDPOINT names a mirror, and a folder works too."
        return Check("hub", " ".join(errors), fix)
    if cached := [name for name, survey in surveys.items() if survey.hub_error]:
        return Check("hub", f"It cannot be reached, and the cache has {', '.join(cached)}.")
    return Check("hub", "Every model's checkpoint can be read.")


def downloads_of(surveys: Iterable[Survey]) -> dict[Path, int]:
    """Bytes by the folder that they go to."""
    by_source = {(survey.config.source, survey.config.revision): survey.download_bytes for survey in surveys}
    if not (total := sum(by_source.values())):
        return {}
    from huggingface_hub.constants import HF_HUB_CACHE

    return {Path(HF_HUB_CACHE): total}


def check_disk(wanted: Mapping[Path, int]) -> Check:
    """Folders that lie on one file system add up."""
    needed: Counter[int] = Counter()
    folders: dict[int, list[Path]] = {}
    free = {}
    for folder, size in wanted.items():
        existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
        disk = existing.stat().st_dev
        needed[disk] += size
        folders.setdefault(disk, []).append(folder)
        free[disk] = shutil.disk_usage(existing).free
    lines = [
        f"{size / 1e9:.1f} GB will go to {' and '.join(map(str, folders[disk]))}, with {free[disk] / 1e9:.1f} GB free."
        for disk, size in needed.items()
    ]
    fits = all(size <= free[disk] for disk, size in needed.items())
    fix = "Free some space, or point HF_HOME at a larger disk."
    return Check("disk", " ".join(lines) or "Nothing is to be downloaded.", None if fits else fix)
