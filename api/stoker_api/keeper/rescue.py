"""Finds workers that have died: rescues their jobs, and reports the loads that killed them."""

import asyncio
import logging
from datetime import datetime

from stoker_api.keeper.batching import BATCH, in_batches
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_store.jobs.rows import JobRow
from stoker_store.jobs.transitions import Partial, Reason
from stoker_store.store import Store

log = logging.getLogger(__name__)


class Rescue:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings

    async def report_dead_loaders(self, before: datetime) -> None:
        """A load that kills its worker leaves no error of its own."""
        for worker, model, detail in await self._store.fleet.take_dead_loaders(before):
            config = self._settings.models.get(model)
            reason = f"Worker {worker} died at this step: {detail or 'starting'}. It may have run out of memory."
            await self._store.fleet.model_failed(model, config.source if config else None, reason)
            await self._store.worker_events.record(worker, model, "failed", reason)

    async def rescue_lapsed(self, now: datetime) -> int:
        """Queue again, or end, the jobs whose lease had lapsed by `now`."""

        async def rescue_some() -> list[JobRow]:
            rows = await self._store.transitions.revoke(now, BATCH)
            await asyncio.gather(*map(self._store.events.recover, rows))
            partials = [Partial.of(row, Reason.LOST, _lost(row)) for row in rows]
            settled = [row for row in await self._store.transitions.settle(partials) if row] if rows else []
            for row in settled:
                log.warning("Job %s lost its worker, and is now %s", row.id, row.status, extra={"job_id": row.id})
            return settled

        return await in_batches(self._store, rescue_some)


def _lost(row: JobRow) -> Failure:
    return Failure(Code.WORKER_LOST, f"Worker {row.worker} stopped renewing its lease.")
