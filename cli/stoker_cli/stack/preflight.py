"""What `stoker up` settles before it installs, downloads or starts anything."""

import importlib.util
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from stoker_cli.stack.placement import Place, place_workers
from stoker_schemas.config import Settings
from stoker_schemas.config_loader import ConfigError
from stoker_workers.checks.check import Check, require
from stoker_workers.checks.downloads import check_disk, downloads_of
from stoker_workers.checks.host import check_host
from stoker_workers.memory.need import devices
from stoker_workers.memory.survey import Survey, survey_all

_ENGINE_BYTES = 8 * 10**9
# A new database, and its first write-ahead log.
_DATA_BYTES = 10**8


def preflight(settings: Settings, data: Path) -> dict[str, list[Place]]:
    """A model that cannot be read stops nothing: its worker reports it, and the other pools serve."""
    for name, model in settings.models.items():
        if Path(model.source).is_absolute() and not (model.runner or Path(model.source).exists()):
            raise ConfigError(f"models.{name}.source: There is no folder {model.source}.")
    require(check_host(settings.models.values()))
    available = devices(settings.memory_gib)
    surveys = survey_all(settings.models, available, settings.memory_gib)
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    places = place_workers(settings, surveys, available, cores)
    # The worker of a model that starts on demand looks at the disk when its turn comes.
    require([check_room(settings, [survey for survey in surveys.values() if survey.config.min_workers], data)])
    return places


def needs_engine(settings: Settings) -> bool:
    return not (importlib.util.find_spec("vllm") or all(model.runs_own_code for model in settings.models.values()))


def check_room(settings: Settings, surveys: Iterable[Survey], data: Path) -> Check:
    wanted = downloads_of(surveys)
    if not (settings.database_url or (data / "postgres").exists()):
        wanted[data] = _DATA_BYTES
    if needs_engine(settings):
        wanted[Path(sys.prefix)] = _ENGINE_BYTES
    return check_disk(wanted)
