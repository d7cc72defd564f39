"""Checks and stores changes of models and tenants."""

import copy
import re
from collections.abc import Callable

from stoker_api.models.fleet_view import FleetView
from stoker_schemas.access import NAME
from stoker_schemas.base import quoted, suggestion
from stoker_schemas.changes import TABLES, Changes, LiveConfig, merged, table_of
from stoker_schemas.codec import Json, dumps
from stoker_schemas.errors import Code, Failure, refused
from stoker_schemas.file_only import file_only
from stoker_schemas.model_config import ModelConfig
from stoker_store.config_changes import ConfigChanges
from stoker_store.fleet import Fleet

# Every process reads them after each change.
_MAX_BYTES = 4 * 2**20
_MAX_SOURCE_CHARACTERS = 1024


class Control:
    """Each method raises `Failure` and stores nothing, or else returns once this process has the change."""

    def __init__(self, stored: ConfigChanges, fleet: Fleet, fleet_view: FleetView) -> None:
        self._stored = stored
        self._fleet = fleet
        self._fleet_view = fleet_view

    async def put_model(self, name: str, table: Json, only_if_new: bool) -> None:
        def put(config: LiveConfig, changes: Changes) -> None:
            if only_if_new and name in config.models:
                raise Failure(Code.MODEL_EXISTS, f"There is already a model named {name}.")
            _set_model(config, changes, name, merged(_unset_all(config.file_models.get(name)), table))

        await self._change(put, model=name)

    async def patch_model(self, name: str, patch: Json) -> None:
        def change(config: LiveConfig, changes: Changes) -> None:
            _check_exists(config, name)
            _set_model(config, changes, name, merged(changes.models.get(name, {}), patch))

        await self._change(change, model=name)

    async def remove_model(self, name: str) -> None:
        def remove(config: LiveConfig, changes: Changes) -> None:
            if name not in changes.models or name in changes.removed:
                _check_exists(config, name)
            changes.removed.append(name)

        await self._change(remove)

    async def reset_model(self, name: str) -> None:
        def reset(config: LiveConfig, changes: Changes) -> None:
            if name not in config.file_models:
                raise Failure(Code.MODEL_NOT_FOUND, f"The config file has no model {quoted(name)} to go back to.")
            changes.models.pop(name, None)
            changes.removed = [other for other in changes.removed if other != name]

        await self._change(reset, model=name)

    async def change_tenant(self, name: str, patch: Json, keep_earlier: bool) -> None:
        def change(config: LiveConfig, changes: Changes) -> None:
            _check_name(name)
            earlier = changes.tenants.pop(name, {})
            whole = earlier | patch if keep_earlier else patch
            config.patched_tenant(name, whole)
            for model in patch.get("models") or ():
                _check_exists(config, model, Code.INVALID_INPUT, "models")
            if whole:
                changes.tenants[name] = whole

        await self._change(change)

    async def _change(self, edit: Callable[[LiveConfig, Changes], None], model: str | None = None) -> None:
        # It goes round again if another change came first.
        while True:
            await self._fleet_view.refresh()
            config = copy.copy(self._fleet_view.config)
            changes = config.changes.model_copy(deep=True)
            self._forget_finished(config, changes)
            edit(config, changes)
            if len(document := dumps(changes.model_dump())) > _MAX_BYTES:
                raise Failure(Code.BODY_TOO_LARGE, f"All changes together may have {_MAX_BYTES} bytes of JSON.")
            if model:
                self._check_task_is_free(config, changes, model)
                await self._fleet.forget_failure(model)
            if await self._stored.replace(config.version, document):
                return await self._fleet_view.refresh()

    def _check_task_is_free(self, config: LiveConfig, changes: Changes, name: str) -> None:
        before, after = config.model(name), config.patched_model(name, changes.models.get(name, {}))
        pool = self._fleet_view.pool(name)
        if before and before.task != after.task and (jobs := pool.queued + pool.running):
            raise refused("task", f"{name!r} has {jobs} unfinished {before.task} jobs. Wait for them, or cancel them.")

    def _forget_finished(self, config: LiveConfig, changes: Changes) -> None:
        """Drop the removed models that have neither jobs nor workers, and that the file would not bring back."""
        in_use = {*self._fleet_view.pool_names(), *(worker.model for worker in self._fleet_view.workers)}
        for name in set(changes.removed) - in_use - config.file_models.keys():
            # One with no table of its own may be in another replica's file.
            if changes.models.pop(name, None):
                changes.removed.remove(name)


def _set_model(config: LiveConfig, changes: Changes, name: str, patch: Json) -> None:
    _check_name(name)
    model = config.patched_model(name, patch)
    _check_sources(model, config.file_models.get(name))
    for other_name, other in config.models.items():
        if other_name == name:
            continue
        if other_name in model.aliases:
            raise refused("aliases", f"{other_name!r} is a model's name. Remove that model first.")
        if name in other.aliases:
            raise refused("name", f"{name!r} is an alias of {other_name!r}. Take it off that model first.")
    for other_patch in changes.models.values():
        if "aliases" in patch and other_patch.get("aliases"):
            other_patch["aliases"] = [alias for alias in other_patch["aliases"] if alias not in model.aliases]
    changes.models[name] = patch
    changes.removed = [other for other in changes.removed if other != name]


def _unset_all(in_file: ModelConfig | None) -> Json:
    """The patch that leaves of the file's table only what loads code."""
    kept, table = file_only(in_file) if in_file else {}, table_of(in_file)
    patch: Json = {name: None for name in table if name not in (*kept, *TABLES)}
    for name in TABLES:
        if keys := [key for key in table.get(name, {}) if f"{name}.{key}" not in kept]:
            patch[name] = dict.fromkeys(keys)
    return patch


def _check_sources(model: ModelConfig, in_file: ModelConfig | None) -> None:
    sources = {"source": model.source, "revision": model.revision or "main"}
    sources |= {f"adapters.{name}": source for name, source in model.adapters.items()}
    for field, source in sources.items():
        if not (0 < len(source) <= _MAX_SOURCE_CHARACTERS and source.isprintable()):
            raise refused(field, f"Must be 1 to {_MAX_SOURCE_CHARACTERS} printable characters.")
        is_relative_file = source.lower().endswith(".gguf") and not source.startswith("/") and source.count("/") < 2
        if (source.startswith((".", "~")) or is_relative_file) and not (in_file and source == in_file.source):
            raise refused(field, f"A path must be absolute, as the workers see it (got {quoted(source)}).")


def _check_name(name: str) -> None:
    if not re.fullmatch(NAME, name):
        raise refused("name", f"Use up to 64 letters, digits, dots, dashes and underscores (got {quoted(name)}).")


def _check_exists(config: LiveConfig, name: str, code: Code = Code.MODEL_NOT_FOUND, field: str | None = None) -> None:
    if name not in config.models:
        owner = next((other for other, model in config.models.items() if name in model.aliases), None)
        hint = f" That is an alias of {owner!r}." if owner else suggestion(name, config.models)
        raise Failure(code, f"{f'{field}: ' if field else ''}There is no model {quoted(name)}.{hint}", field)
