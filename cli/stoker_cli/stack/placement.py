"""Which GPUs or cores a local worker gets when it starts, and how much memory."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from stoker_schemas.model_config import ModelConfig
from stoker_workers.memory.machine import resident
from stoker_workers.memory.measured import corrected
from stoker_workers.memory.need import Device, Need
from stoker_workers.memory.plan import Pool, lenient, plan, try_plan
from stoker_workers.memory.survey import Survey

# vLLM keeps one of a worker's cores for its front end.
_LEAST_CORES = 2
# A worker leaves room for models that nobody has asked for, as long as it keeps this much of what it could have.
_LEAST_PART = 0.25
# Of an estimate, in case it is too low, and only from memory that is spare.
_MARGIN = 0.25
_CARD_PART_IF_UNKNOWN = 0.1
# CUDA graphs and libraries' workspaces, which a sleeping engine keeps.
_KEPT_ON_A_CARD_GIB = 0.5

Room = dict[str, float]
"""GiB by the name of each device."""


class Place(NamedTuple):
    gpus: tuple[str, ...] = ()
    budget_gib: float | None = None
    """Of each of those GPUs' memory, or of RAM. None for no bound."""
    cores: tuple[int, ...] = ()
    """Empty for any."""
    held: Room = {}
    """What no other worker is given while this one runs."""


class Candidate(NamedTuple):
    """A worker that is not running."""

    config: ModelConfig
    need: Need


class Machine:
    def __init__(self, devices: list[Device], cores: Sequence[int], ram_is_bounded: bool) -> None:
        self.devices, self._cores = devices, cores
        self.has_gpus = devices[0].is_gpu
        self._is_bounded = self.has_gpus or ram_is_bounded

    def need_of(self, name: str, survey: Survey) -> Need:
        """Raises `DoesNotFit` if it would not fit even alone."""
        need = corrected(survey, self.devices[0])
        if not self._is_bounded:
            need = dataclasses.replace(resident(need), useful_spare=0)
        elif not need.known and self.has_gpus:
            need = dataclasses.replace(need, weights=_CARD_PART_IF_UNKNOWN * min(one.gib for one in self.devices))
        elif not need.known:
            need = dataclasses.replace(need, useful_spare=0)
        elif need.override is None:
            need = dataclasses.replace(need, useful_spare=need.useful_spare + _MARGIN * need.estimate)
        plan({name: Pool(need, 1)}, self.devices)
        return need if self.fits([need], self.room_beside([])) else lenient(need)

    def room_beside(self, held: Iterable[Room]) -> Room:
        room = {device.name: device.usable_gib for device in self.devices}
        for one in held:
            for name, gib in one.items():
                room[name] -= gib
        return room

    def fits(self, needs: Sequence[Need], room: Room) -> bool:
        return try_plan(needs, self._with(room)) is not None

    def place(
        self,
        worker: Candidate,
        room: Room,
        *,
        expected: Sequence[Candidate] = (),
        possible: Sequence[Candidate] = (),
        running: Sequence[tuple[ModelConfig, Place]] = (),
    ) -> Place | None:
        """Its need, and a share of what is spare once the `expected` and then the `possible` have room too."""
        devices, company = self._with(room), [worker]
        if (places := try_plan([worker.need], devices)) is None:
            return None
        least_gib = 0.0
        for others in (expected, possible):
            for other in others:
                larger = try_plan([one.need for one in (*company, other)], devices)
                if larger and larger[0].budget_gib >= least_gib:
                    places, company = larger, [*company, other]
            least_gib = _LEAST_PART * places[0].budget_gib
        gpus, _, gib = places[0]
        if self.has_gpus:
            return Place(gpus, gib, held=dict.fromkeys(gpus, gib))
        cores = self._choose_cores([one.config for one in company], running)
        return Place(budget_gib=gib if self._is_bounded and gib else None, cores=cores, held={"": gib})

    def kept_without_engine(self, need: Need, place: Place) -> Room:
        """What a worker still holds while it sleeps or is parked."""
        return {name: min(gib, self._kept_gib(need)) for name, gib in place.held.items()}

    def asleep(self, worker: Candidate) -> Candidate:
        return Candidate(worker.config, Need(runtime=self._kept_gib(worker.need), cards=worker.need.cards))

    def _kept_gib(self, need: Need) -> float:
        return max(need.outside_engine, self.devices[0].process_gib) + (_KEPT_ON_A_CARD_GIB if self.has_gpus else 0)

    def _with(self, room: Room) -> list[Device]:
        return [device._replace(usable_gib=max(0, room[device.name])) for device in self.devices]

    def _choose_cores(
        self, company: list[ModelConfig], running: Sequence[tuple[ModelConfig, Place]]
    ) -> tuple[int, ...]:
        """For the first of `company`: its share of the cores, where the running workers use them least."""
        configs = [*company, *(config for config, _ in running)]
        each_once = {str(index): config.model_copy(update={"max_workers": 1}) for index, config in enumerate(configs)}
        if not (count := len(divide_cores(each_once, self._cores)["0"][0])):
            return ()
        users = Counter(core for _, place in running for core in place.cores)
        firsts = Counter(place.cores[0] for _, place in running if place.cores)
        twice = [*self._cores, *self._cores]
        runs = [tuple(twice[start : start + count]) for start in range(len(self._cores))]
        return min(runs, key=lambda run: (firsts[run[0]], sum(users[core] for core in run)))


def divide_cores(models: Mapping[str, ModelConfig], cores: Sequence[int]) -> dict[str, list[tuple[int, ...]]]:
    """Every engine pins itself to the first cores that it may use, so each needs a different first core."""
    wanted = [name for name, model in models.items() for _ in range(model.max_workers)]
    spare = len(cores) - _LEAST_CORES * len(wanted)
    if spare < 0 and len(cores) <= _LEAST_CORES:
        return {name: [()] * model.max_workers for name, model in models.items()}
    weights = [models[name].spec.core_weight * (3 if models[name].min_workers else 1) for name in wanted]
    divided: dict[str, list[tuple[int, ...]]] = {name: [] for name in models}
    start = 0
    for worker, name in enumerate(wanted):
        end = _LEAST_CORES * (worker + 1) + round(max(0, spare) * sum(weights[: worker + 1]) / sum(weights))
        divided[name].append(tuple(cores[index % len(cores)] for index in range(start, end)))
        start = end
    return divided
