"""What was changed at run time, and how that combines with the config file.

A change is a patch over the file's table: a setting that it names wins, null unsets one, and the rest follow the file.
"""

import contextlib
from collections.abc import Iterator

from pydantic import Field

from stoker_schemas.access import TenantConfig
from stoker_schemas.base import Answer
from stoker_schemas.codec import Json
from stoker_schemas.config import Settings
from stoker_schemas.errors import Failure, validated
from stoker_schemas.file_only import check_file_only
from stoker_schemas.model_config import ModelConfig

TABLES = ("engine", "adapters")
"""The settings that are changed key by key."""

# A running worker takes a change of these as it is.
_LIVE = {
    "aliases",
    "adapters",
    "min_workers",
    "max_workers",
    "idle_seconds",
    "drain_seconds",
    "load_seconds",
    "reorder_seconds",
}


class Changes(Answer):
    models: dict[str, Json] = Field(default_factory=dict)
    removed: list[str] = Field(default_factory=list)
    """Models that take no new jobs. Their settings stay, for the workers that finish their queues."""
    tenants: dict[str, Json] = Field(default_factory=dict)


def merged(patch: Json, later: Json) -> Json:
    """One patch that does what the two do in turn."""
    tables = {
        name: patch[name] | later[name]
        for name in TABLES
        if isinstance(patch.get(name), dict) and isinstance(later.get(name), dict)
    }
    return patch | later | tables


def table_of(config: ModelConfig | TenantConfig | None) -> Json:
    """The settings that were given."""
    return config.model_dump(exclude_unset=True) if config else {}


def needs_restart(old: ModelConfig, new: ModelConfig) -> bool:
    return old.model_dump(exclude=_LIVE) != new.model_dump(exclude=_LIVE)


class LiveConfig:
    """The file's models and tenants, with the latest changes that this process has read."""

    def __init__(self, settings: Settings) -> None:
        self.file_models = settings.models
        self.file_tenants = settings.tenants
        self.apply("", Changes())

    def apply(self, version: str, changes: Changes) -> None:
        self.version, self.changes = version, changes
        self.ignored: dict[str, str] = {}
        """The changes that do not fit this process's file or release, each with the reason."""
        models, tenants = dict(self.file_models), dict(self.file_tenants)
        for name, patch in changes.models.items():
            with self._or_ignored(f"models.{name}"):
                models[name] = self.patched_model(name, patch)
        for name, patch in changes.tenants.items():
            with self._or_ignored(f"tenants.{name}"):
                tenants[name] = self.patched_tenant(name, patch)
        self.removed = {name: models.pop(name) for name in changes.removed if name in models}
        self.models, self.tenants = _with_one_owner_for_each_alias(models, changes), tenants

    def model(self, name: str) -> ModelConfig | None:
        """What its workers run with, even if it has been removed."""
        return self.models.get(name) or self.removed.get(name)

    def patched_model(self, name: str, patch: Json) -> ModelConfig:
        """Raises `Failure`."""
        in_file = self.file_models.get(name)
        config = validated(ModelConfig, _patched(table_of(in_file), patch))
        check_file_only(config, in_file)
        if in_file and in_file.folder:
            config.folder = in_file.folder
        return config

    def patched_tenant(self, name: str, patch: Json) -> TenantConfig:
        """Raises `Failure`."""
        return validated(TenantConfig, _patched(table_of(self.file_tenants.get(name)), patch))

    @contextlib.contextmanager
    def _or_ignored(self, name: str) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self.ignored[name] = failure.message


def _patched(table: Json, patch: Json) -> Json:
    table = _without_nulls(merged(table, patch))
    return table | {name: _without_nulls(table[name]) for name in TABLES if isinstance(table.get(name), dict)}


def _without_nulls(table: Json) -> Json:
    return {name: value for name, value in table.items() if value is not None}


def _with_one_owner_for_each_alias(models: dict[str, ModelConfig], changes: Changes) -> dict[str, ModelConfig]:
    """A model's name outranks an alias, and an alias that was given at run time outranks the file's."""
    owners = {name: name for name in models}
    for name in sorted(models, key=lambda name: "aliases" not in changes.models.get(name, {})):
        for alias in models[name].aliases:
            owners.setdefault(alias, name)
    kept = {name: [alias for alias in config.aliases if owners[alias] == name] for name, config in models.items()}
    return {
        name: config if kept[name] == config.aliases else config.model_copy(update={"aliases": kept[name]})
        for name, config in models.items()
    }
