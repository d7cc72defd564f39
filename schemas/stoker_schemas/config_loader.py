"""Reads settings from a file and the environment, and explains what is wrong with them."""

import os
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from stoker_schemas.base import suggestion
from stoker_schemas.codec import Json, decode_saved
from stoker_schemas.config import Settings
from stoker_schemas.default_models import default_models
from stoker_schemas.errors import Failure, Model, describe, validated
from stoker_schemas.hardware import default_gpu_gib
from stoker_schemas.kinds import TASKS

_SECRET = {"database_url", "redis_url", "admin_key", "webhook_secret", "old_webhook_secrets", "watermark_key"}


class ConfigError(Exception):
    """The operator has to change something. The message says what."""


class _Variables(EnvSettingsSource):
    """A variable's name loses its capitals, which a model or a tenant of the file may have."""

    def __init__(self, settings_cls: type[BaseSettings], in_file: Json) -> None:
        super().__init__(settings_cls)
        self._in_file = in_file

    def __call__(self) -> Json:
        values = super().__call__()
        for table in ("models", "tenants"):
            names, given = self._in_file.get(table), values.get(table)
            if isinstance(names, dict) and isinstance(given, dict):
                spelt = {name.lower(): name for name in names if name.lower() not in names}
                values[table] = {spelt.get(name, name): value for name, value in given.items()}
        return values


class _FromEnvironment(BaseSettings, Settings):
    model_config = SettingsConfigDict(env_prefix="STOKER_", env_nested_delimiter="__", env_ignore_empty=True)

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], *_: Any, **sources: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # The file arrives as arguments, and the environment outranks it.
        file = sources["init_settings"]
        return _Variables(settings_cls, file()), file


def load_settings(file: Path | None = None, **overrides: Any) -> Settings:
    """Later wins: defaults, the file, `STOKER_*` variables, then the overrides that are not None."""
    values = _read(file) if file else {}
    try:
        if unknown := sorted(values.keys() - Settings.model_fields.keys()):
            raise ConfigError(f"{file}: {unknown[0]}: Unknown field.{suggestion(unknown[0], Settings.model_fields)}")
        merged = _FromEnvironment(**values).model_dump(exclude_unset=True)
        settings = Settings.model_validate(merged | {k: v for k, v in overrides.items() if v is not None})
    except ValidationError as error:
        problems = [e | {"input": "..."} if _SECRET & set(e["loc"]) else e for e in error.errors()]
        where = f"{file} or STOKER_* variables" if file else "STOKER_* variables or flags"
        raise ConfigError(f"Bad settings in {where}:\n" + "\n".join(f"  {describe(e)[1]}" for e in problems)) from None
    except SettingsError as error:
        raise ConfigError(f"A STOKER_* variable that holds a table must be JSON: {error}") from None
    if not settings.models:
        settings.models = default_models(default_gpu_gib(settings.memory_gib))
    base = file.parent if file else Path.cwd()
    for model in settings.models.values():
        if TASKS[model.task].source_is_code:
            model.folder = base.absolute()
        else:
            model.source = _locate(model.source, base)
        model.adapters.update({name: _locate(source, base) for name, source in model.adapters.items()})
    if settings.files_url and "://" not in settings.files_url:
        settings.files_url = str((base / Path(settings.files_url).expanduser()).absolute())
    return settings


def engine_settings(model: type[Model], engine: Json) -> Model:
    try:
        return validated(model, engine)
    except Failure as failure:
        raise ConfigError(f"engine.{failure.message}") from None


def _read(file: Path) -> Json:
    try:
        return tomllib.loads(decode_saved(file.read_bytes()))
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8. Save it as UTF-8, as TOML requires.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{file} is not valid TOML: {error}.") from None


def _locate(source: str, base: Path) -> str:
    """A folder or a file as an absolute path, and a hub name as it is."""
    folder = base / Path(source).expanduser()
    return os.path.normpath(folder.absolute()) if source.startswith((".", "~")) or folder.exists() else source
