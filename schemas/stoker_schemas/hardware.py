"""What this machine can run, found without importing torch."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

from stoker_schemas.nvml import Driver, Gpu, NvmlError, read_driver

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"


class Inventory(NamedTuple):
    gpus: list[Gpu]
    """Those that this process may use."""
    driver: Driver | None = None
    problem: str | None = None
    """Why a card that is in the machine cannot be used. Whatever runs a model must refuse to start."""


@cache
def inventory() -> Inventory:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and visible.strip() in ("", "-1", "NoDevFiles"):
        return Inventory([])
    try:
        driver = read_driver()
    except NvmlError as error:
        problem = f"There is an NVIDIA card, but its driver cannot be used: {error}."
        return Inventory([], problem=problem if _has_nvidia_card() else None)
    if visible is None:
        if driver.gpus or not (driver.card_uuids or _has_nvidia_card()):
            return Inventory(driver.gpus, driver)
        cause = "is in MIG mode and has no slice" if driver.card_uuids else "is not offered by the driver"
        return Inventory([], driver, f"The NVIDIA card {cause}.")
    chosen = []
    for name in map(str.strip, visible.strip(", ").split(",")):
        if (gpu := _named(driver, name)) is None:
            known = ", ".join(gpu.name for gpu in driver.gpus) or "none"
            return Inventory([], driver, f"CUDA_VISIBLE_DEVICES names {name!r}, and this machine's GPUs are: {known}.")
        chosen.append(gpu._replace(name=name))
    return Inventory(chosen, driver)


def gpus() -> list[Gpu]:
    return inventory().gpus


def driver_version() -> str:
    return driver.version if (driver := inventory().driver) else ""


def gpu_memory_gib() -> float:
    """The memory of the first GPU, or 0 if none is usable."""
    return gpus()[0].gib if gpus() else 0


def default_gpu_gib(most_gib: float | None) -> float:
    """The size that default models are chosen for: that of the smallest GPU, or 0 if there is none."""
    smallest = min((gpu.gib for gpu in gpus()), default=0)
    return min(smallest, most_gib or smallest)


def use_only(names: tuple[str, ...]) -> dict[str, str]:
    """The variables that confine a process to these GPUs."""
    # CUDA would number the cards by speed, and NVML numbers them by slot.
    variables = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    # Left alone if it can be, for the reason in `vllm_can_use`.
    if names and list(names) != [gpu.name for gpu in gpus()]:
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(names)
    return variables


def vllm_can_use(gpu: Gpu) -> bool:
    """vLLM takes the index of a slice that CUDA_VISIBLE_DEVICES names for a card's, and dies if there is none."""
    found = inventory()
    must_be_named = len(found.gpus) > 1 or "MIG-" in os.environ.get("CUDA_VISIBLE_DEVICES", "")
    return not (found.driver and must_be_named and (gpu.slice_index or 0) >= len(found.driver.card_uuids))


def cpu_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _named(driver: Driver, name: str) -> Gpu | None:
    """As CUDA reads it: an index or the start of a UUID. A card in MIG mode stands for its first slice."""
    for gpu in driver.gpus:
        uuids = (gpu.uuid, driver.card_uuids[gpu.card_index])
        if name == str(gpu.card_index) or (name and any(uuid.startswith(name) for uuid in uuids)):
            return gpu
    return None


def _has_nvidia_card() -> bool:
    return any(
        (device / "vendor").read_text().startswith(_NVIDIA_VENDOR)
        and (device / "class").read_text().startswith(_DISPLAY_CLASS)
        for device in _PCI_DEVICES.glob("*")
    )
