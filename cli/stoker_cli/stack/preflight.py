"""What `stoker up` settles before it installs, downloads or starts anything."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from stoker_cli.stack.engine import build_for_this_machine, needs_engine
from stoker_cli.stack.placement import Machine
from stoker_schemas.config import Settings
from stoker_schemas.config_loader import ConfigError
from stoker_workers.checks.check import Check, require
from stoker_workers.checks.downloads import check_disk, downloads_of
from stoker_workers.checks.host import check_host
from stoker_workers.memory.need import devices
from stoker_workers.memory.survey import Survey, survey_all

# A new database, and its first write-ahead log.
_DATA_BYTES = 10**8


def preflight(settings: Settings, data: Path) -> tuple[Machine, dict[str, Survey]]:
    """A model that cannot be read stops nothing: its worker reports it, and the other pools serve."""
    for name, model in settings.models.items():
        if Path(model.source).is_absolute() and not (model.runner or Path(model.source).exists()):
            raise ConfigError(
                f"models.{name}.source: There is no {'file' if model.is_gguf else 'folder'} {model.source}."
            )
    require(check_host(settings.models.values()))
    available = devices(settings.memory_gib)
    surveys = survey_all(settings.models, available, settings.memory_gib)
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    machine = Machine(available, cores, ram_is_bounded=bool(settings.memory_gib))
    for name, survey in surveys.items():
        if survey.config.max_workers and (machine.has_gpus or settings.memory_gib or survey.config.min_workers):
            # Each must fit alone. Those that do not fit together take turns.
            machine.need_of(name, survey)
    # The worker of a model that starts on demand looks at the disk when its turn comes.
    require([check_room(settings, [survey for survey in surveys.values() if survey.config.min_workers], data)])
    return machine, surveys


def check_room(settings: Settings, surveys: Iterable[Survey], data: Path) -> Check:
    wanted = downloads_of(surveys)
    if not (settings.database_url or (data / "postgres").exists()):
        wanted[data] = _DATA_BYTES
    if needs_engine(settings):
        wanted[Path(sys.prefix)] = build_for_this_machine().disk_gb * 10**9
    return check_disk(wanted)
