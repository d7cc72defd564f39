"""What this process knows of the fleet and its queues, never much more than a second old."""

import contextlib
import math
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from datetime import datetime
from functools import partial

from stoker_schemas.codec import Json
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_schemas.fleet import Pool
from stoker_store.fleet import ModelRow, WorkerRow, settings_digest
from stoker_store.jobs.queries import EXACT_POSITIONS, Band, Load
from stoker_store.jobs.rows import JobRow
from stoker_store.postgres.grouping import Grouper
from stoker_store.store import Store

_CHEAP_TO_COUNT = 5000
# A long backlog is counted so rarely that counting takes a fiftieth of the time.
_COUNT_DUTY = 50
_REASONS = {"loading": "loading", "failing": "workers_failing", "stopped": "no_workers"}


class FleetView:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings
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
        self._positions: dict[str, Grouper[str, int | None]] = {}

    async def refresh(self) -> None:
        await self._refresh(None)

    async def count_long_backlog(self) -> None:
        if self._queued.total() > _CHEAP_TO_COUNT and time.monotonic() > self._count_due:
            await self._count()

    @contextlib.asynccontextmanager
    async def admitting(self, model: str, tenant: str, share: float) -> AsyncIterator[None]:
        """Count one more queued job while the block stores it, or raise `Failure` if `share` of a queue is full."""
        if self._full(model, tenant, share):
            await (self.refresh() if self._queued.total() <= _CHEAP_TO_COUNT else self._recount(tenant))
        if reason := self._full(model, tenant, share):
            raise Failure(Code.QUEUE_FULL, reason)
        self._queued[model] += 1
        self._queued_by[tenant] += 1
        for jobs in (self._storing, self._uncounted):
            jobs[model, tenant] += 1
        try:
            yield
        finally:
            self._storing[model, tenant] -= 1

    def places(self, tenant: str, share: float) -> int:
        """How many more of its jobs would be admitted, whichever of its models they name."""
        fullest = max((self._queued[model] for model in self._settings.models_of(tenant)), default=0)
        own = self._settings.tenant(tenant).max_queued or sys.maxsize
        return int(min(share * self._settings.limits.max_queued - fullest, share * own - self._queued_by[tenant]))

    def oldest(self, model: str) -> datetime | None:
        return min((band.oldest for band in self._bands if band.model == model), default=None)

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
        held_back = sum(
            max(0, sum(b.jobs for b in self._bands if (b.model, b.tenant) == (model, tenant)) - self._room(tenant))
            for tenant in self._settings.max_running
        )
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

    async def place(self, row: JobRow) -> Json:
        """The `queue` of a queued job."""
        if row.model not in self._positions:
            self._positions[row.model] = Grouper(partial(self._store.queries.positions, row.model))
        position = await self._positions[row.model](row.id) or self._estimate_position(row)
        serving = [w for w in self.workers if w.model == row.model and w.state != "draining"]
        rate = sum(worker.slots / worker.job_seconds for worker in serving if worker.job_seconds)
        seconds = position / rate if rate else None
        if seconds is not None and (most := self._settings.tenant(row.tenant).max_running):
            seconds = max(seconds, self._own_ahead(row) * sum(worker.slots for worker in serving) / rate / most)
        reason = "tenant_limit" if self._room(row.tenant) <= 0 else "busy"
        return {
            "position": position,
            "eta_seconds": seconds and round(seconds, 1),
            "reason": _REASONS.get(self.state(row.model), reason),
        }

    def _full(self, model: str, tenant: str, share: float) -> str | None:
        if self._queued[model] >= share * (most := self._settings.limits.max_queued):
            return f"Model {model!r} has {most} jobs waiting (limits.max_queued)."
        if (own := self._settings.tenant(tenant).max_queued) and self._queued_by[tenant] >= share * own:
            return f"This tenant has {own} jobs waiting (tenants.{tenant}.max_queued)."
        return None

    def _room(self, tenant: str) -> int:
        """How many more of its jobs may run."""
        most = self._settings.tenant(tenant).max_running or sys.maxsize
        return max(0, most - sum(load.jobs for load in self._loads if load.tenant == tenant))

    def _own_ahead(self, row: JobRow) -> float:
        for band in self._bands:
            if (band.model, band.tenant, band.priority) == (row.model, row.tenant, row.priority):
                span = band.newest - band.oldest
                return band.jobs * (min(1, max(0, (row.created_at - band.oldest) / span)) if span else 1)
        return 0

    def _estimate_position(self, row: JobRow) -> int:
        """As if all jobs cost the same, so that each other tenant starts as many as this one does."""
        own, bands = self._own_ahead(row), [band for band in self._bands if band.model == row.model]
        ahead = sum(
            b.jobs if b.priority > row.priority else min(b.jobs, own) for b in bands if b.priority >= row.priority
        )
        # The count may be older than a burst of submits. A job that has left a short queue was next.
        return max(1, round(ahead), EXACT_POSITIONS + 1 if self._queued[row.model] > EXACT_POSITIONS else 0)

    async def _read(self, askers: list[None]) -> list[None]:
        self.workers, self.models = await self._store.fleet.workers(), await self._store.fleet.models()
        for name in self.models.keys() - {worker.model for worker in self.workers if worker.state != "loading"}:
            # Limits from other settings must not refuse the very job that would start a worker with the new ones.
            if self.models[name].loaded_with != self._digests.get(name):
                self.models[name].limits = None
        self._loads = await self._store.queries.running()
        if self._queued.total() <= _CHEAP_TO_COUNT:
            await self._count()
        for model in self._settings.models:
            if self._queued.total() > _CHEAP_TO_COUNT and not self._queued[model]:
                # Another pool's long backlog must not hide this one's first job.
                self._queued[model] += await self._store.queries.claimable(model, _CHEAP_TO_COUNT)
            if self._states.get(model) != (state := self.state(model)):
                self._states[model] = state
                for listener in self.on_change:
                    listener(self.pool(model))
        return askers

    async def _count_tenants(self, tenants: list[str]) -> list[str]:
        """Between counts of a long backlog, a tenant's figure only rises."""
        for tenant in set(tenants):
            if most := self._settings.tenant(tenant).max_queued:
                known = self._queued_by[tenant] - sum(n for (_, its), n in self._storing.items() if its == tenant)
                gone = known - await self._store.queries.queued_by(tenant, most)
                self._queued_by[tenant] = max(0, self._queued_by[tenant] - gone)
        return tenants

    async def _count(self) -> None:
        began, self._uncounted = time.monotonic(), +self._storing
        self._bands = await self._store.queries.backlog()
        self._count_due = began + _COUNT_DUTY * (time.monotonic() - began)
        self._queued, self._queued_by = Counter(), Counter()
        for (model, tenant), jobs in [*self._uncounted.items(), *(((b.model, b.tenant), b.jobs) for b in self._bands)]:
            self._queued[model] += jobs
            self._queued_by[tenant] += jobs
