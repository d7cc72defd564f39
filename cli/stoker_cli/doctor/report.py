"""Runs the checks."""

from pathlib import Path
from typing import NamedTuple

from stoker_cli.doctor.files import check_files
from stoker_cli.doctor.servers import check_servers
from stoker_cli.stack.folder import DataFolder
from stoker_cli.stack.placement import Machine
from stoker_cli.stack.preflight import check_room
from stoker_schemas.codec import Json
from stoker_schemas.config import Settings
from stoker_workers.checks.check import Check
from stoker_workers.checks.downloads import check_sources
from stoker_workers.checks.host import check_host
from stoker_workers.memory.machine import plan_machine
from stoker_workers.memory.need import Device, devices
from stoker_workers.memory.plan import DoesNotFit, Place
from stoker_workers.memory.survey import Survey, survey_all


class Share(NamedTuple):
    """One worker's part of the memory."""

    model: str
    source: str
    gpus: tuple[str, ...]
    need_gib: float
    budget_gib: float | None
    """None where there is no bound, or the models do not fit together."""
    parts: str


class Report(NamedTuple):
    checks: list[Check]
    shares: list[Share]

    @property
    def ok(self) -> bool:
        return all(check.ok for check in self.checks)

    def to_json(self) -> Json:
        return {
            "checks": [{"name": c.name, "ok": c.ok, "detail": c.detail, "fix": c.fix} for c in self.checks],
            "models": [share._asdict() for share in self.shares],
        }


def examine(settings: Settings, data: Path, running: bool) -> Report:
    """If the service is `running`, the memory that is in use is its own."""
    available = devices(settings.memory_gib, count_others=not running)
    surveys = survey_all(settings.models, available, settings.memory_gib)
    fit, places = _fit(settings, surveys, available)
    checks = [
        *check_host(settings.models.values()),
        check_room(settings, surveys.values(), data),
        *check_servers(settings),
        check_files(settings.files_url or str(DataFolder(data).files)),
        check_sources(surveys),
        fit,
    ]
    shares = [share for name, survey in surveys.items() for share in _shares(name, survey, places, available[0])]
    return Report(checks, shares)


def _fit(
    settings: Settings, surveys: dict[str, Survey], available: list[Device]
) -> tuple[Check, dict[str, list[Place]]]:
    try:
        places = plan_machine(surveys, available, ram_is_bounded=bool(settings.memory_gib))
    except DoesNotFit as error:
        if settings.share_gpus:
            return Check("model fit", error.figures, error.fix), {}
        return _fit_in_turns(settings, surveys, available), {}
    room = sum(device.usable_gib for device in available)
    needed = sum(place.need_gib * (len(place.devices) or 1) for own in places.values() for place in own)
    bounded = available[0].is_gpu or settings.memory_gib
    who = "At max_workers, the models need" if bounded else "The workers that always run hold"
    detail = f"{who} {needed:.1f} of {room:.1f} GiB."
    unknown = [name for name, one in surveys.items() if not (one.need.known or one.need.override or one.need.share)]
    if unknown:
        detail += f" That leaves out {', '.join(unknown)}, whose size is not known."
    return Check("model fit", detail), places if bounded else {}


def _fit_in_turns(settings: Settings, surveys: dict[str, Survey], available: list[Device]) -> Check:
    machine = Machine(available, cores=(), ram_is_bounded=bool(settings.memory_gib))
    try:
        for name, survey in surveys.items():
            machine.need_of(name, survey)
    except DoesNotFit as error:
        return Check("model fit", error.figures, error.fix)
    return Check("model fit", "Each model fits, but not all together. Under `stoker up` they take turns.")


def _shares(name: str, survey: Survey, places: dict[str, list[Place]], device: Device) -> list[Share]:
    need = survey.need
    unplaced = Share(
        model=name,
        source=survey.config.source,
        gpus=(),
        need_gib=round(need.total(device), 2),
        budget_gib=None,
        parts=need.explain(),
    )
    placed = [
        unplaced._replace(gpus=place.devices, need_gib=round(place.need_gib, 2), budget_gib=round(place.budget_gib, 2))
        for place in places.get(name, [])
        if need.cards
    ]
    return placed or [unplaced]
