"""What this process knows of the fleet and its queues, never much more than a second old."""

import contextlib
import logging
import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

from stoker_schemas.changes import LiveConfig
from stoker_schemas.config import Settings
from stoker_schemas.fleet import Pool
from stoker_store.fleet import ModelRow, WorkerRow, settings_digest
from stoker_store.jobs.queries import Band, Load
from stoker_store.jobs.rows import WAITING
from stoker_store.postgres.grouping import Grouper
from stoker_store.store import Store

log = logging.getLogger(__name__)

_CHEAP_TO_COUNT = 5000
# A long backlog is counted so rarely that counting takes a fiftieth of the time.
COUNT_DUTY = 50
# Twice the longest pause before a model is tried again, if anything still asks for it.
_FAILURE_IS_CURRENT = timedelta(minutes=10)


class FleetView:
    def __init__(self, store: Store, settings: Settings) -> None:
        """It keeps `settings.models` and `settings.tenants` up to date with the changes made at run time."""
        self.config = LiveConfig(settings)
        self._config_changes = store.config_changes
        self._fleet = store.fleet
        self._queries = store.queries
        self._settings = settings
        self.workers: list[WorkerRow] = []
        self.models: dict[str, ModelRow] = {}
        self.keeper_absent_seconds: float | None = None
        """How long no replica has led the keepers. 0 while one does, and None if none ever has."""
        self.on_change: set[Callable[[str], None]] = set()
        """Each is given the name of a pool whose state has changed."""
        self._removed_since: dict[str, datetime] = {}
        self._paused: list[str] = []
        self._waits_for_memory: dict[str, str] = {}
        self._loads: list[Load] = []
        self._bands: list[Band] = []
        self._queued: Counter[str] = Counter()
        self._queued_by: Counter[str] = Counter()
        self._storing: Counter[tuple[str, str]] = Counter()
        self._uncounted: Counter[tuple[str, str]] = Counter()
        """Jobs that the count in progress may miss."""
        self._states: dict[str, str] = {}
        self._digests = {name: settings_digest(config) for name, config in settings.models.items()}
        self._count_due = 0.0
        self._refresh = Grouper(self._read)
        self._recount = Grouper(self._count_tenants)

    async def refresh(self) -> None:
        await self._refresh(None)

    async def count_long_backlog(self) -> None:
        if self._queued.total() > _CHEAP_TO_COUNT and time.monotonic() > self._count_due:
            await self._count()

    async def recount(self, tenant: str) -> None:
        """Count again now: everything if that is cheap, and otherwise this tenant's queued jobs."""
        await (self.refresh() if self._queued.total() <= _CHEAP_TO_COUNT else self._recount(tenant))

    @contextlib.contextmanager
    def storing_job(self, model: str, tenant: str) -> Iterator[None]:
        """Count one more queued job, which the block stores."""
        self._queued[model] += 1
        self._queued_by[tenant] += 1
        self._storing[model, tenant] += 1
        self._uncounted[model, tenant] += 1
        try:
            yield
        finally:
            self._storing[model, tenant] -= 1

    def queued(self, model: str) -> int:
        return self._queued[model]

    def queued_by(self, tenant: str) -> int:
        return self._queued_by[tenant]

    def bands(self, model: str) -> list[Band]:
        """Its queued jobs by tenant and priority, as of the last count."""
        return [band for band in self._bands if band.model == model]

    def tenants(self) -> set[str]:
        """Those that have unfinished jobs."""
        return {band.tenant for band in self._bands} | {load.tenant for load in self._loads}

    def may_start(self, tenant: str) -> int:
        """How many more of its jobs may run."""
        limit = self._settings.tenant(tenant).max_running or sys.maxsize
        return max(0, limit - self.running_by(tenant))

    def running_by(self, tenant: str) -> int:
        return sum(load.jobs for load in self._loads if load.tenant == tenant)

    def startable(self, model: str) -> int:
        """Its queued jobs that wait only for a slot."""
        if model in self._paused:
            return 0
        return self._queued[model] - sum(self._held_back(model, tenant) for tenant in self._settings.max_running)

    def is_loaded(self, model: str) -> bool:
        """Whether a worker has loaded it with its present settings."""
        return model in self.models and self.models[model].loaded_with == self._digests.get(model)

    def is_untried(self, model: str) -> bool:
        """It was changed at run time, and no worker has loaded it since or failed to."""
        is_changed = model in self.config.changes.models and model in self._settings.models
        return is_changed and not (self.is_loaded(model) or self._error(model) or model in self._paused)

    def oldest(self, model: str) -> datetime | None:
        return min((band.oldest for band in self.bands(model)), default=None)

    def pool_names(self, tenant: str | None = None) -> list[str]:
        """The configured models, and then any others that have jobs. For a tenant, those that are its concern."""
        if tenant is None:
            return [*self._settings.models, *self._unconfigured()]
        restricted = self._settings.tenant(tenant).models is not None
        return [*self._settings.models_of(tenant), *self._unconfigured(tenant if restricted else None)]

    def state(self, model: str) -> str:
        if model in self._paused:
            return "paused"
        states = {worker.state for worker in self.workers if worker.model == model}
        if "ready" in states or "busy" in states:
            return "ready" if "ready" in states else "busy"
        if model in self._waits_for_memory:
            return "waiting_for_memory"
        if model in self._removed_since and model not in self._settings.models:
            return "removed"
        if self._is_failing(model):
            return "failing"
        return "loading" if "loading" in states else "stopped"

    def pool(self, model: str, for_admin: bool = True) -> Pool:
        queued, running = self._queued[model], sum(load.jobs for load in self._loads if load.model == model)
        awake = [worker for worker in self.workers if worker.model == model and worker.state != "sleeping"]
        # A replica that does not know the model must not tell an autoscaler to change its pool.
        desired_workers = workers = sum(not worker.drain_requested for worker in awake)
        if config := self.config.model(model):
            needed = max(math.ceil((self.startable(model) + running) / config.slots), self.is_untried(model))
            least = 0 if model in self.config.removed else config.min_workers
            desired_workers = max(least, min(config.max_workers, needed))
        state, error = self.state(model), self._error(model)
        if not for_admin and state != "removed":
            # The cause may name the server's paths and hosts.
            error = "The model fails to load. An admin can see why." if state == "failing" else None
        detail = self._waits_for_memory.get(model)
        if detail and not for_admin:
            # It names the models that hold the memory, which may be closed to this tenant.
            detail = "Other models hold the memory that it needs."
        return Pool(
            model=model,
            state=state,
            detail=detail,
            error=error,
            failing_since=self.models[model].failing_since if state == "failing" else None,
            queued=queued,
            running=running,
            workers=workers,
            desired_workers=desired_workers,
        )

    def _unconfigured(self, tenant: str | None = None) -> list[str]:
        groups: list[Band | Load] = [*self._bands, *self._loads]
        names = {group.model for group in groups if tenant in (None, group.tenant)}
        return sorted(name for name in names - self._settings.models.keys() if not name.startswith(WAITING))

    def _is_failing(self, model: str) -> bool:
        """Nothing tries a model again while no worker of it is wanted, so the cause of an old failure may be gone."""
        row = self.models.get(model)
        if not (row and row.error and row.failed_at):
            return False
        config = self._settings.models.get(model)
        is_wanted = self._queued[model] > 0 or bool(config and config.min_workers)
        return is_wanted or datetime.now(UTC) - row.failed_at < _FAILURE_IS_CURRENT

    def _error(self, model: str) -> str | None:
        if self.state(model) == "removed":
            end = self._removed_since[model] + timedelta(seconds=self._settings.removed_model_seconds)
            when = end.isoformat(timespec="seconds")
            return f"It is in no replica's config. Unless it is put back, its jobs fail at {when}."
        return self.models[model].error if model in self.models else None

    def _held_back(self, model: str, tenant: str) -> int:
        queued = sum(band.jobs for band in self.bands(model) if band.tenant == tenant)
        return max(0, queued - self.may_start(tenant))

    async def _read(self, waiters: list[None]) -> list[None]:
        """While no job is queued or running, this is one statement."""
        overview = await self._fleet.overview()
        if overview.config_version != self.config.version:
            await self._read_config()
        self._paused, self._waits_for_memory = overview.paused, overview.waits_for_memory
        self.workers, self.models = overview.workers, {model.name: model for model in overview.models}
        self._removed_since, self.keeper_absent_seconds = overview.removed_since, overview.keeper_absent_seconds
        for name in self.models.keys() - {worker.model for worker in self.workers if worker.state != "loading"}:
            # Limits from other settings must not refuse the very job that would start a worker with the new ones.
            if not self.is_loaded(name):
                self.models[name].limits = None
        for name in filter(self.is_untried, self.models):
            # A job may name an adapter that its worker is still loading.
            if (limits := self.models[name].limits) and limits.adapters is not None:
                limits.adapters, limits.adapter_errors = list(self._settings.models[name].adapters), None
        self._loads = await self._queries.running() if overview.any_running else []
        if self._queued.total() > _CHEAP_TO_COUNT and overview.queued_models:
            for model in overview.queued_models:
                if not self._queued[model]:
                    # Another pool's long backlog must not hide this one's first job.
                    self._queued[model] += await self._queries.claimable(model, _CHEAP_TO_COUNT)
        elif overview.queued_models or self._queued.total():
            await self._count()
        for model in dict.fromkeys([*self.pool_names(), *self._states]):
            if self._states.get(model) != (state := self.state(model)):
                self._states[model] = state
                for listener in self.on_change:
                    listener(model)
        return waiters

    async def _read_config(self) -> None:
        config, ignored_before = self.config, self.config.ignored
        config.apply(*await self._config_changes.read())
        self._settings.models, self._settings.tenants = config.models, config.tenants
        self._digests = {name: settings_digest(model) for name, model in config.models.items()}
        for name, reason in config.ignored.items() - ignored_before.items():
            log.warning("The change of %s that was made at run time is ignored here. %s", name, reason)

    async def _count_tenants(self, tenants: list[str]) -> list[str]:
        """Between counts of a long backlog, a tenant's figure only rises."""
        for tenant in set(tenants):
            if most := self._settings.tenant(tenant).max_queued:
                storing = sum(jobs for (_, owner), jobs in self._storing.items() if owner == tenant)
                known = self._queued_by[tenant] - storing
                gone = known - await self._queries.queued_by(tenant, most)
                self._queued_by[tenant] = max(0, self._queued_by[tenant] - gone)
        return tenants

    async def _count(self) -> None:
        began, self._uncounted = time.monotonic(), +self._storing
        self._bands = await self._queries.backlog()
        self._count_due = began + COUNT_DUTY * (time.monotonic() - began)
        self._queued, self._queued_by = Counter(), Counter()
        counted = [((band.model, band.tenant), band.jobs) for band in self._bands]
        for (model, tenant), jobs in [*self._uncounted.items(), *counted]:
            self._queued[model] += jobs
            self._queued_by[tenant] += jobs
