"""The plan for all of a config's models on this machine."""

import dataclasses
from collections.abc import Mapping

from stoker_workers.memory.measured import corrected
from stoker_workers.memory.need import Device, Need
from stoker_workers.memory.plan import Place, Pool, plan
from stoker_workers.memory.survey import Survey


def plan_machine(surveys: Mapping[str, Survey], devices: list[Device], ram_is_bounded: bool) -> dict[str, list[Place]]:
    """Raises `DoesNotFit`. RAM with no stated bound has to hold only the workers that always run."""
    if devices[0].is_gpu or ram_is_bounded:
        pools = {name: Pool(corrected(one, devices[0]), one.config.max_workers) for name, one in surveys.items()}
    else:
        pools = {name: Pool(resident(one.need), one.config.min_workers) for name, one in surveys.items()}
    return plan(pools, devices)


def resident(need: Need) -> Need:
    """Without the peaks, which a process takes from RAM only if they come."""
    return dataclasses.replace(need, activations=0, sampling=0, side_models=0)
