"""Which runner serves a model."""

import importlib

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.model_config import ModelConfig
from stoker_workers.runner import Runner

# By name, so that a worker imports only the engine that it needs.
RUNNERS = {
    "text": "stoker_workers.text.runner:TextRunner",
    "whisper": "stoker_workers.whisper.runner:WhisperRunner",
    "image": "stoker_workers.image.runner:ImageRunner",
    "embed": "stoker_workers.embed.runner:EmbedRunner",
}
ESTIMATES = {
    "text": "stoker_workers.text.estimate:estimate",
    "whisper": "stoker_workers.whisper.estimate:estimate",
    "image": "stoker_workers.image.estimate:estimate",
    "embed": "stoker_workers.embed.estimate:estimate",
}


def runner_class(config: ModelConfig) -> type[Runner]:
    path = config.runner or RUNNERS[config.task]
    module, name = path.split(":")
    found = getattr(importlib.import_module(module), name, None)
    if not (isinstance(found, type) and issubclass(found, Runner)):
        raise ConfigError(f"{path} is not a subclass of stoker_workers.runner.Runner.")
    return found
