"""What a worker settles before it downloads or loads anything: that it can run here, and in how much memory."""

import os
from typing import NamedTuple

from stoker_schemas.config import Settings
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.fleet import HeldMemory
from stoker_schemas.hardware import gpus, inventory, use_only
from stoker_schemas.model_config import ModelConfig
from stoker_workers.checks.check import require
from stoker_workers.checks.downloads import check_disk, downloads_of
from stoker_workers.checks.host import check_host
from stoker_workers.checks.packages import check_packages
from stoker_workers.memory.budget import Budget
from stoker_workers.memory.locks import claim_place
from stoker_workers.memory.machine import resident
from stoker_workers.memory.measured import corrected
from stoker_workers.memory.need import Device, devices
from stoker_workers.memory.plan import Place, Pool, plan
from stoker_workers.memory.survey import Survey, survey, survey_all


class Preflight(NamedTuple):
    survey: Survey
    budget: Budget | None
    """None where there is no bound to hold the worker to."""

    @property
    def config(self) -> ModelConfig:
        """For the runner: the model's settings, over the engine arguments that keep it within its budget."""
        config = self.survey.config
        if self.budget is None:
            return config
        return config.model_copy(update={"engine": self.budget.engine_arguments() | config.engine})

    def memory(self) -> list[HeldMemory]:
        """What the worker holds of each device that it uses."""
        need = self.survey.need
        if not (self.budget or need.known or need.override):
            return []
        return [
            HeldMemory(
                device=device.label,
                gib=self.budget.gib if self.budget else resident(need).total(device),
                device_gib=device.gib,
            )
            for device in devices()[: need.cards]
        ]


def preflight(settings: Settings, model: str, budget_gib: float | None) -> Preflight:
    """Blocks. Call it before torch is imported. `budget_gib` is what `stoker up` has set aside for this worker."""
    config = settings.models[model]
    require([check_packages(config), *check_host([config])])
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    if budget_gib is None and settings.share_gpus and gpus():
        found, place = _shared_place(settings, model)
        os.environ.update(use_only(place.devices))
        inventory.cache_clear()
        budget_gib = place.budget_gib
    else:
        found = survey(config, devices(), settings.memory_gib)
    require([check_disk(downloads_of([found]))])
    if budget_gib is not None:
        return Preflight(found, _within(found, model, budget_gib))
    return Preflight(found, None if config.runs_own_code else _alone(found, model))


def before_download(settings: Settings, model: str) -> Preflight:
    """For a process that only downloads, and so needs no room on a card."""
    config = settings.models[model]
    found = survey(config, devices(), settings.memory_gib)
    require([check_packages(config), check_disk(downloads_of([found]))])
    return Preflight(found, None)


def with_sleep_mode(config: ModelConfig) -> ModelConfig:
    return config.model_copy(update={"engine": {"enable_sleep_mode": True} | config.engine})


def _shared_place(settings: Settings, model: str) -> tuple[Survey, Place]:
    """Every worker of the config makes the same plan, so none uses a figure that could differ between them."""
    cards = devices(settings.memory_gib, count_others=False)
    surveys = survey_all(settings.models, cards, settings.memory_gib)
    places = plan({name: Pool(one.need, one.config.max_workers) for name, one in surveys.items()}, cards)[model]
    if (number := claim_place(model, len(places))) is None:
        raise ConfigError(
            f"The GPUs are divided for {len(places)} workers of {model}, and that many are running. "
            "Raise its max_workers, and restart every worker."
        )
    return surveys[model], places[number]


def _within(found: Survey, model: str, gib: float) -> Budget | None:
    """The plan may have been made while the checkpoint could not be read."""
    return _budget(found, model, [device._replace(usable_gib=gib) for device in devices()])


def _alone(found: Survey, model: str) -> Budget | None:
    available = devices()
    if available[0].is_gpu:
        return _budget(found, model, available)
    plan({model: Pool(resident(found.need), 1)}, available)
    return None


def _budget(found: Survey, model: str, available: list[Device]) -> Budget | None:
    if not found.need.cards:
        return None
    # An engine takes the first cards that it sees.
    used = available[: found.need.cards]
    need = corrected(found, used[0])
    if need.share:
        # Its size is the operator's choice, and vLLM says so if that is not free.
        used = [device._replace(usable_gib=max(device.usable_gib, need.total(device))) for device in used]
    (place,) = plan({model: Pool(need, 1)}, used)[model]
    smallest = min(used, key=lambda device: device.gib)
    return Budget(
        place.budget_gib, need, smallest, uses_vllm=found.config.spec.uses_vllm and not need.is_encoder_decoder
    )
