"""The operator's own logits processors, stopping rules and output parsers.

Each import path names a factory. It is called with a job's `extra`, and returns a function, or None to stay out.
"""

import pkgutil
from collections.abc import Callable
from typing import Any

from stoker_schemas.codec import Json
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.errors import refused_option
from stoker_schemas.model_config import ModelConfig
from stoker_workers.text.detokenizer import StoppingRule

NO_PLUGINS = "This model has no logits_processors, stopping_rules or output_parsers to read it."


class Plugins:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        paths = [*config.logits_processors, *config.stopping_rules, *config.output_parsers.values()]
        self._factories = {path: _load(path) for path in paths}

    def __bool__(self) -> bool:
        return bool(self._factories)

    def processors(self, extra: Json) -> list[str]:
        """The engine calls these factories again. Calling them here first keeps a bad `extra` away from it."""
        return [path for path in self._config.logits_processors if self._make(path, extra) is not None]

    def stopping_rules(self, extra: Json) -> list[StoppingRule]:
        return [rule for path in self._config.stopping_rules if (rule := self._make(path, extra)) is not None]

    def output_parsers(self, extra: Json) -> dict[str, Callable[[str], Any]]:
        made = {name: self._make(path, extra) for name, path in self._config.output_parsers.items()}
        return {name: parse for name, parse in made.items() if parse is not None}

    def _make(self, path: str, extra: Json) -> Any:
        try:
            return self._factories[path](extra)
        except ValueError as error:
            raise refused_option("extra", str(error)) from error


def _load(path: str) -> Callable[[Json], Any]:
    try:
        factory: Callable[[Json], Any] = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"{path} cannot be imported: {error}.") from error
    if not callable(factory):
        raise ConfigError(f"{path} is not a function or a class.")
    return factory
