"""Which GPUs or cores each local worker gets, and how much memory."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stoker_schemas.config import Settings
from stoker_schemas.kinds import TASKS
from stoker_schemas.model_config import ModelConfig
from stoker_workers.memory.machine import plan_machine
from stoker_workers.memory.need import Device
from stoker_workers.memory.survey import Survey

# vLLM keeps one of a worker's cores for its front end.
_LEAST_CORES = 2


class Place(NamedTuple):
    gpus: tuple[str, ...] = ()
    budget_gib: float | None = None
    """Of each of those GPUs' memory, or of RAM. None for no bound."""
    cores: tuple[int, ...] = ()
    """Empty for any."""


def place_workers(
    settings: Settings, surveys: Mapping[str, Survey], devices: list[Device], cores: Sequence[int]
) -> dict[str, list[Place]]:
    """A place for each worker that could ever run. Raises `DoesNotFit`."""
    memory = plan_machine(surveys, devices, ram_is_bounded=bool(settings.memory_gib))
    if devices[0].is_gpu:
        return {name: [Place(place.devices, place.budget_gib) for place in own] for name, own in memory.items()}
    places = {name: [Place(cores=own) for own in sets] for name, sets in divide_cores(settings.models, cores).items()}
    if settings.memory_gib:
        for name, own in places.items():
            own[:] = [place._replace(budget_gib=ram.budget_gib) for place, ram in zip(own, memory[name], strict=True)]
    return places


def divide_cores(models: Mapping[str, ModelConfig], cores: Sequence[int]) -> dict[str, list[tuple[int, ...]]]:
    """Every engine pins itself to the first cores that it may use, so each needs a different first core."""
    wanted = [name for name, model in models.items() for _ in range(model.max_workers)]
    spare = len(cores) - _LEAST_CORES * len(wanted)
    if spare < 0 and len(cores) <= _LEAST_CORES:
        return {name: [()] * model.max_workers for name, model in models.items()}
    weights = [TASKS[models[name].task].core_weight * (3 if models[name].min_workers else 1) for name in wanted]
    divided: dict[str, list[tuple[int, ...]]] = {name: [] for name in models}
    start = 0
    for worker, name in enumerate(wanted):
        end = _LEAST_CORES * (worker + 1) + round(max(0, spare) * sum(weights[: worker + 1]) / sum(weights))
        divided[name].append(tuple(cores[index % len(cores)] for index in range(start, end)))
        start = end
    return divided
