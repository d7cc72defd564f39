"""Works out what one configured model needs, and what it has yet to download."""

import dataclasses
import math
import pkgutil
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.default_models import resolved
from stoker_schemas.hardware import default_gpu_gib
from stoker_schemas.model_config import ModelConfig
from stoker_workers.memory.need import Device, Need
from stoker_workers.memory.parallel import cards_of


class Survey(NamedTuple):
    config: ModelConfig
    """With `source = "auto"` resolved."""
    need: Need
    download_bytes: int = 0
    error: str | None = None
    """Why the checkpoint could not be read."""
    hub_error: str | None = None
    """Why the hub did not answer, though the cache had the model."""


def survey(config: ModelConfig, devices: list[Device], most_gib: float | None = None) -> Survey:
    """Blocks, and may ask the hub. A checkpoint that cannot be read is left for the load to report."""
    first = devices[0]
    config = resolved(config, default_gpu_gib(most_gib))
    found = Survey(config, Need(known=False, useful_spare=math.inf))
    if (estimate := config.spec.estimate) and not config.runner:
        found = _read(found, estimate, max(devices, key=lambda device: device.gib))
    share = config.engine.get("gpu_memory_utilization")
    need = dataclasses.replace(
        found.need,
        cards=found.need.cards and (cards_of(config.engine, len(devices)) if first.is_gpu else 1),
        uses_vllm=config.spec.uses_vllm and not (config.runs_own_code or found.need.is_encoder_decoder),
        override=config.memory_gib,
        share=share if first.is_gpu and isinstance(share, int | float) else None,
    )
    return found._replace(need=need)


def survey_all(models: dict[str, ModelConfig], devices: list[Device], most_gib: float | None) -> dict[str, Survey]:
    with ThreadPoolExecutor(8) as pool:
        surveys = pool.map(lambda config: survey(config, devices, most_gib), models.values())
        return dict(zip(models, surveys, strict=True))


def _read(unknown: Survey, estimate: str, device: Device) -> Survey:
    # Late, since a worker with a runner of its own has no use for the hub's client.
    from stoker_workers.memory.checkpoint import Checkpoint

    config = unknown.config
    try:
        if config.is_gguf:
            # Its source names a file, so it finds its own way to the checkpoint.
            return Survey(config, *pkgutil.resolve_name(estimate)(config, device))
        checkpoint = Checkpoint(config.source, config.revision)
        need = pkgutil.resolve_name(estimate)(config, checkpoint, device)
    except ConfigError as error:
        # vLLM can make weights up, and then there need be none.
        return unknown if config.engine.get("load_format") == "dummy" else unknown._replace(error=str(error))
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        return unknown._replace(error=f"The config of {config.source} has an unusual form: {error!r}.")
    return Survey(config, need, checkpoint.download_bytes, hub_error=checkpoint.hub_error)
