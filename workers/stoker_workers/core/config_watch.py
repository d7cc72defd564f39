"""Keeps a worker up to date with the changes of the config that are made at run time."""

import asyncio
import contextlib

from stoker_schemas.base import suggestion
from stoker_schemas.changes import LiveConfig, needs_restart
from stoker_schemas.config import Settings
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.facts import ModelLimits
from stoker_schemas.model_config import ModelConfig
from stoker_store.config_changes import ConfigChanges
from stoker_store.postgres.database import Database, DatabaseUnavailable
from stoker_store.postgres.grouping import Grouper
from stoker_store.runtime.loops import Tasks, until_stored
from stoker_store.store import Store, required_url
from stoker_workers.runner import RestartNeeded, Runner


async def read_config(settings: Settings, model: str) -> LiveConfig:
    """Also brings `settings` up to date. While Postgres is away, a model that is in the file starts with that."""
    live = LiveConfig(settings)
    async with contextlib.aclosing(Database(required_url(settings, "database_url"), connections=1)) as database:
        try:
            live.apply(*await ConfigChanges(database).read())
        except DatabaseUnavailable:
            if model not in live.models:
                raise
    if (config := live.model(model)) is None:
        known = f"Configured: {', '.join(live.models)}.{suggestion(model, live.models)}"
        raise ConfigError(f"There is no model {model!r}. {live.ignored.get(f'models.{model}', known)}")
    settings.models, settings.tenants = live.models | {model: config}, live.tenants
    return live


class ConfigWatch:
    """`settings.models` stays as the worker started, and `config` is its model's latest."""

    def __init__(self, store: Store, settings: Settings, live: LiveConfig, model: str) -> None:
        self._store, self._settings, self._live, self._model = store, settings, live, model
        self.config = settings.models[model]
        self.outdated = asyncio.Event()
        """Only a new load can take the model's new settings."""
        self._runner: Runner | None = None
        self._updating = 0
        self._read = Grouper(self._read_for_all)
        self._tasks, self._storing = Tasks(), asyncio.Lock()

    @property
    def latest(self) -> ModelConfig:
        """Even if only a new load can take it."""
        return self._live.model(self._model) or self.config

    def follow_with(self, runner: Runner, limits: ModelLimits) -> None:
        """The runner has loaded the settings that the worker started with."""
        self._runner, self.limits = runner, limits
        if self.config is not (loaded := self._settings.models[self._model]):
            self._tasks.start(self._update(runner, loaded, self.config))

    def notice(self, version: str) -> None:
        if version != self._live.version:
            # A failure is tried again at the next heartbeat.
            self._read(None).add_done_callback(asyncio.Future.exception)

    async def catch_up(self, version: str) -> None:
        if version != self._live.version:
            await self._read(None)

    async def _read_for_all(self, waiters: list[None]) -> list[None]:
        self._live.apply(*await self._store.config_changes.read())
        self._settings.tenants = self._live.tenants
        old, new = self.config, self.latest
        if needs_restart(old, new):
            self.outdated.set()
        elif new.model_dump() != old.model_dump():
            self.config = new
            if self._runner:
                # Tasks start in order, so the runner hears of an adapter before any job that waits for this.
                self._tasks.start(self._update(self._runner, old, new))
        return waiters

    async def _update(self, runner: Runner, old: ModelConfig, new: ModelConfig) -> None:
        self._updating += 1
        try:
            if new.adapters != old.adapters:
                limits = await runner.change_adapters(new.adapters)
                if new.adapters == self.config.adapters:
                    self.limits = limits
        except RestartNeeded:
            self.outdated.set()
        finally:
            self._updating -= 1
        # Clients take this as the word that all is loaded, so only the last update to finish stores it.
        async with self._storing:
            if not (self._updating or self.outdated.is_set()):
                await until_stored(lambda: self._store.fleet.model_updated(self._model, self.config, self.limits))
