"""Gives each worker its cards, and its budget on them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stoker_schemas.config_loader import ConfigError
from stoker_workers.memory.need import Device, Need

_ADVICE = (
    "Choose a smaller or quantized model, lower its engine.max_model_len or max_workers, remove a model, or spread one "
    "over cards with engine.tensor_parallel_size. An image model can set engine.offload. If an estimate is too high, "
    "set that model's memory_gib. The top-level memory_gib makes the default models smaller."
)
_SLICE_ADVICE = (
    "vLLM cannot be pointed at a card's later MIG slices. Give each worker a container that has only its own slice, "
    "and leave CUDA_VISIBLE_DEVICES unset there."
)


class Pool(NamedTuple):
    need: Need
    workers: int


class Place(NamedTuple):
    devices: tuple[str, ...]
    need_gib: float
    budget_gib: float
    """On each of those devices."""


class DoesNotFit(ConfigError):
    def __init__(self, figures: str, fix: str) -> None:
        super().__init__(f"{figures}\n{fix}")
        self.figures, self.fix = figures, fix


@dataclasses.dataclass(eq=False)
class _Worker:
    model: str
    need: Need
    devices: list[Device] = dataclasses.field(default_factory=list)

    @property
    def useful_spare(self) -> float:
        return 0 if self.need.share else self.need.useful_spare


def plan(pools: Mapping[str, Pool], devices: Sequence[Device]) -> dict[str, list[Place]]:
    """A place for each worker that could ever run, so that none has to move when another starts."""
    try:
        workers = _place(pools, devices)
    except DoesNotFit:
        # A model that measured above its estimate did load, so that alone refuses nothing.
        workers = _place({name: pool._replace(need=lenient(pool.need)) for name, pool in pools.items()}, devices)
    places: dict[str, list[Place]] = {name: [] for name in pools}
    for worker, place in zip(workers, _places(workers, devices, use_all=True), strict=True):
        places[worker.model].append(place)
    return places


def try_plan(needs: Sequence[Need], devices: Sequence[Device]) -> list[Place] | None:
    """A place for each, or None if they do not fit together. What none has a use for stays free."""
    workers = [_Worker("", need) for need in needs]
    if _assign(workers, devices, spread=True) or _assign(workers, devices, spread=False):
        return _places(workers, devices, use_all=False)
    return None


def _places(workers: list[_Worker], devices: Sequence[Device], use_all: bool) -> list[Place]:
    budgets = {device: _divide(device, [w for w in workers if device in w.devices], use_all) for device in devices}
    return [
        Place(
            devices=tuple(device.name for device in worker.devices if device.is_gpu),
            need_gib=max((worker.need.total(device) for device in worker.devices), default=0),
            budget_gib=min((budgets[device][worker] for device in worker.devices), default=0),
        )
        for worker in workers
    ]


def lenient(need: Need) -> Need:
    return dataclasses.replace(need, correction=min(0, need.correction))


def _place(pools: Mapping[str, Pool], devices: Sequence[Device]) -> list[_Worker]:
    for name, pool in pools.items():
        _check_alone(name, pool.need, devices)
    workers = [_Worker(name, pool.need) for name, pool in pools.items() for _ in range(pool.workers)]
    # Spreading out leaves each worker the most cache. Packing tightly fits some sets that spreading does not.
    if _assign(workers, devices, spread=True) or _assign(workers, devices, spread=False):
        return workers
    lines = [f"The models do not fit {_describe(devices)}. Each worker needs, in GiB:"]
    lines += [_line(name, pool, devices[0]) for name, pool in pools.items() if pool.workers and pool.need.cards]
    advice = _ADVICE if all(device.takes_vllm for device in devices) else f"{_SLICE_ADVICE} {_ADVICE}"
    total = sum(worker.need.total(devices[0]) * worker.need.cards for worker in workers)
    raise DoesNotFit("\n".join([*lines, f"That is {total:.1f} GiB in all."]), advice)


def _check_alone(name: str, need: Need, devices: Sequence[Device]) -> None:
    if need.uses_vllm and not any(device.takes_vllm for device in devices):
        raise DoesNotFit(f"Model {name} has no GPU that vLLM can use.", _SLICE_ADVICE)
    if need.cards > len(eligible := _eligible(need, devices)):
        raise DoesNotFit(
            f"Model {name} takes {need.cards} whole GPUs, and this machine has {len(eligible)}.",
            "Lower its engine.tensor_parallel_size, pipeline_parallel_size or data_parallel_size.",
        )
    largest = max(device.gib for device in devices)
    if need.share and need.override is None and need.share * largest < need.weights:
        raise DoesNotFit(
            f"Model {name} has {need.weights:.1f} GiB of weights, and its engine.gpu_memory_utilization of "
            f"{need.share:g} gives it {need.share * largest:.1f} GiB.",
            "Remove that setting, and Stoker works the share out.",
        )


def _eligible(need: Need, devices: Sequence[Device]) -> list[Device]:
    """MIG slices cannot work together."""
    usable = [device for device in devices if device.takes_vllm or not need.uses_vllm]
    return [device for device in usable if need.cards == 1 or not device.is_slice]


def _assign(workers: list[_Worker], devices: Sequence[Device], spread: bool) -> bool:
    room = {device: device.usable_gib for device in devices}
    hosted = dict.fromkeys(devices, 0)
    for worker in sorted(workers, key=lambda worker: -worker.need.total(devices[0])):
        need = worker.need
        fitting = [device for device in _eligible(need, devices) if need.total(device) <= room[device] + 1e-6]
        if len(fitting) < need.cards:
            return False
        fitting.sort(key=lambda device: (-round(room[device], 1), hosted[device]) if spread else (room[device], 0))
        worker.devices = sorted(fitting[: need.cards], key=devices.index)
        for device in worker.devices:
            room[device] -= need.total(device)
            hosted[device] += 1
    return True


def _divide(device: Device, workers: list[_Worker], use_all: bool) -> dict[_Worker, float]:
    """Each worker's need, and a part of what is spare in proportion to it, as far as it has a use for that."""
    budgets = {worker: worker.need.total(device) for worker in workers}
    spare = max(0, device.usable_gib - sum(budgets.values()))
    # A model of unknown size counts as an even part of the device.
    weights = {worker: budgets[worker] or device.gib / len(workers) for worker in workers}
    weight_left = sum(weights.values())
    for worker in sorted(weights, key=lambda worker: worker.useful_spare / weights[worker]):
        part = min(worker.useful_spare, spare * weights[worker] / weight_left)
        budgets[worker] += part
        spare = max(0, spare - part)
        weight_left -= weights[worker]
    # What nobody has a use for only loosens the limits, in case an estimate is too low.
    for worker, weight in weights.items() if use_all else ():
        budgets[worker] += spare * weight / sum(weights.values())
    return budgets


def _describe(devices: Sequence[Device]) -> str:
    return " and ".join(f"{d.label} ({d.usable_gib:.1f} of its {d.gib:.1f} GiB is free to use)" for d in devices)


def _line(name: str, pool: Pool, device: Device) -> str:
    cards = f" on each of {pool.need.cards} cards" if pool.need.cards > 1 else ""
    workers = f", for each of {pool.workers} workers" if pool.workers > 1 else ""
    return f"  {name}: {pool.need.total(device):.1f}{cards}{workers} ({pool.need.explain()})"
