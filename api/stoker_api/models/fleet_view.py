"""What this process knows of the fleet and its queues, never much more than a second old."""

import contextlib
import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime

from stoker_schemas.config import Settings
from stoker_schemas.fleet import Pool
from stoker_store.fleet import ModelRow, WorkerRow, settings_digest
from stoker_store.jobs.queries import Band, Load
from stoker_store.postgres.grouping import Grouper
from stoker_store.store import Store

_CHEAP_TO_COUNT = 5000
# A long backlog is counted so rarely that counting takes a fiftieth of the time.
_COUNT_DUTY = 50


class FleetView:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._fleet = store.fleet
        self._queries = store.queries
        self._settings = settings
        self.workers: list[WorkerRow] = []
        self.models: dict[str, ModelRow] = {}
        self.on_change: set[Callable[[Pool], None]] = set()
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

    def may_start(self, tenant: str) -> int:
        """How many more of its jobs may run."""
        limit = self._settings.tenant(tenant).max_running or sys.maxsize
        return max(0, limit - sum(load.jobs for load in self._loads if load.tenant == tenant))

    def oldest(self, model: str) -> datetime | None:
        return min((band.oldest for band in self.bands(model)), default=None)

    def state(self, model: str) -> str:
        states = {worker.state for worker in self.workers if worker.model == model}
        if "ready" in states or "busy" in states:
            return "ready" if "ready" in states else "busy"
        if model in self.models and self.models[model].error:
            return "failing"
        return "loading" if "loading" in states else "stopped"

    def pool(self, model: str) -> Pool:
        config, known = self._settings.models[model], self.models.get(model)
        queued, running = self._queued[model], sum(load.jobs for load in self._loads if load.model == model)
        # A job that only its tenant's limit holds back would gain nothing from another worker.
        held_back = sum(self._held_back(model, tenant) for tenant in self._settings.max_running)
        needed = math.ceil((queued - held_back + running) / config.slots)
        return Pool(
            model=model,
            state=self.state(model),
            error=known.error if known else None,
            queued=queued,
            running=running,
            workers=sum(worker.model == model and not worker.drain_requested for worker in self.workers),
            desired_workers=max(config.min_workers, min(config.max_workers, needed)),
        )

    def _held_back(self, model: str, tenant: str) -> int:
        queued = sum(band.jobs for band in self.bands(model) if band.tenant == tenant)
        return max(0, queued - self.may_start(tenant))

    async def _read(self, waiters: list[None]) -> list[None]:
        self.workers, self.models = await self._fleet.workers(), await self._fleet.models()
        for name in self.models.keys() - {worker.model for worker in self.workers if worker.state != "loading"}:
            # Limits from other settings must not refuse the very job that would start a worker with the new ones.
            if self.models[name].loaded_with != self._digests.get(name):
                self.models[name].limits = None
        self._loads = await self._queries.running()
        if self._queued.total() <= _CHEAP_TO_COUNT:
            await self._count()
        for model in self._settings.models:
            if self._queued.total() > _CHEAP_TO_COUNT and not self._queued[model]:
                # Another pool's long backlog must not hide this one's first job.
                self._queued[model] += await self._queries.claimable(model, _CHEAP_TO_COUNT)
            if self._states.get(model) != (state := self.state(model)):
                self._states[model] = state
                for listener in self.on_change:
                    listener(self.pool(model))
        return waiters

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
        self._count_due = began + _COUNT_DUTY * (time.monotonic() - began)
        self._queued, self._queued_by = Counter(), Counter()
        counted = [((band.model, band.tenant), band.jobs) for band in self._bands]
        for (model, tenant), jobs in [*self._uncounted.items(), *counted]:
            self._queued[model] += jobs
            self._queued_by[tenant] += jobs
