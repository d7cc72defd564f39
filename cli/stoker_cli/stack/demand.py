"""Reads the pools' demand from Postgres for the scaler, and tells clients what the scaler could not start."""

import contextlib
import logging
import time

from stoker_api.models.fleet_view import FleetView
from stoker_cli.stack.scaler import Scaler
from stoker_schemas.config import Settings
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.store import Store

log = logging.getLogger(__name__)


class Demand:
    def __init__(self, store: Store, settings: Settings, scaler: Scaler) -> None:
        self._store, self._settings, self._scaler = store, settings, scaler
        self._view = FleetView(store, settings)
        self._priorities: dict[str, int] = {}
        self._told: dict[str, str] = {}
        self._told_at = 0.0

    async def follow(self) -> None:
        """While Postgres is away, it goes by what it last read, so a worker that dies is still replaced."""
        with contextlib.suppress(DatabaseUnavailable):
            await self._view.refresh()
            await self._view.count_long_backlog()
            # They matter only to who gets memory first.
            is_contested = self._scaler.waits or sum(map(bool, map(self._view.startable, self._scaler.pools))) > 1
            self._priorities = await self._read_priorities() if is_contested else {}
        self._scaler.follow(self._view, self._priorities)
        with contextlib.suppress(DatabaseUnavailable):
            await self._tell()

    async def _read_priorities(self) -> dict[str, int]:
        highest: dict[str, int] = {}
        for model, tenant, status, priority in await self._store.queries.priorities():
            if status == "running" or (self._view.startable(model) and self._view.may_start(tenant)):
                highest[model] = max(priority, highest.get(model, priority))
        return highest

    async def _tell(self) -> None:
        waits, is_due = self._scaler.waits, time.monotonic() > self._told_at + self._settings.tick_seconds
        if waits != self._told or (waits and is_due):
            await self._store.fleet.note_waits_for_memory(waits, self._settings.lease_seconds)
            self._told, self._told_at = waits, time.monotonic()
        for pool in self._scaler.pools.values():
            if pool.refusal and pool.desired:
                await self._store.fleet.model_failed(pool.name, pool.config.source, pool.refusal)
                log.error("Model %s cannot be loaded: %s", pool.name, pool.refusal)
                pool.refusal = None
        while self._scaler.evictions:
            worker, model = self._scaler.evictions.popleft()
            await self._store.worker_events.record(worker.id, worker.pool.name, "evicted", f"To make room for {model}.")
