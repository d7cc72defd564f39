"""Which runner serves a model."""

import importlib

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.model_config import ModelConfig
from stoker_workers.runner import Runner


def runner_class(config: ModelConfig, is_encoder_decoder: bool = False) -> type[Runner]:
    path = config.runner or (is_encoder_decoder and config.spec.encoder_decoder_runner) or config.spec.runner
    module, name = path.split(":")
    found = getattr(importlib.import_module(module), name, None)
    if not (isinstance(found, type) and issubclass(found, Runner)):
        raise ConfigError(f"{path} is not a subclass of stoker_workers.runner.Runner.")
    return found
