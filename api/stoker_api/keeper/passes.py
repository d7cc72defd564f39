"""Repairs whatever a dead process left behind. Every API replica runs every pass; none of them conflict."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from functools import partial

from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_schemas.kinds import TASKS
from stoker_store.jobs.rows import JobRow, attempt_id
from stoker_store.jobs.transitions import Partial, Reason
from stoker_store.redis.tickets import MAX_WAITING
from stoker_store.runtime.loops import Tasks, every
from stoker_store.store import Store

log = logging.getLogger(__name__)

BATCH = 256


class Keeper:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings
        self._in_touch_since: datetime | None = None
        self._last_contact: datetime | None = None

    def start(self, tasks: Tasks) -> None:
        tick = self._settings.tick_seconds
        tasks.start(every(tick / 2, self.watch_leases))
        tasks.start(every(tick / 4, self.preempt))
        for step in (self.expire, self.top_up_tickets, self.abandon_unservable):
            tasks.start(every(tick, step))
        tasks.start(every(5 * tick, self.apply_retention))
        tasks.start(every(60, self._store.fleet.forget_dead_workers))

    async def watch_leases(self) -> int:
        """Rescue, unless the database was out of reach so lately that healthy workers may not have reported."""
        now, lease = await self._store.queries.now(), timedelta(seconds=self._settings.lease_seconds)
        if not (self._in_touch_since and self._last_contact) or now - self._last_contact > lease / 2:
            self._in_touch_since = now
        self._last_contact = now
        if now - self._in_touch_since < lease:
            return 0
        await self.report_dead_loaders(now)
        return await self.rescue(now)

    async def report_dead_loaders(self, now: datetime) -> None:
        """A load that kills its worker leaves no error of its own."""
        for worker, model, detail in await self._store.fleet.take_dead_loaders(now):
            if config := self._settings.models.get(model):
                reason = f"Worker {worker} died at this step: {detail or 'starting'}. It may have run out of memory."
                await self._store.fleet.model_failed(model, config.source, reason)

    async def rescue(self, now: datetime) -> int:
        """Queue again, or end, the jobs whose lease had lapsed by `now`."""

        async def rescue_some() -> list[JobRow]:
            rows = await self._store.transitions.revoke(now, BATCH)
            await asyncio.gather(*map(self._store.events.recover, rows))
            partials = [Partial.of(row, Reason.LOST, _lost(row)) for row in rows]
            settled = [row for row in await self._store.transitions.settle(partials) if row] if rows else []
            for row in settled:
                log.warning("Job %s lost its worker, and is now %s", row.id, row.status, extra={"job_id": row.id})
            return settled

        return await self._in_batches(rescue_some)

    async def expire(self) -> int:
        """End queued jobs that are past their deadline. Workers stop the running ones."""
        return await self._in_batches(lambda: self._store.transitions.expire(BATCH))

    async def preempt(self) -> int:
        """In each full pool, take slots from the lowest running jobs for more urgent ones."""
        lowest: dict[str, int] = {}
        for load in await self._store.queries.running():
            lowest[load.model] = min(load.lowest_priority, lowest.get(load.model, load.lowest_priority))
        count = 0
        for model, config in self._settings.models.items():
            if model not in lowest or not TASKS[config.task].resumes(config.engine):
                continue
            if displaced := await self._store.transitions.preempt(model, lowest[model]):
                await self._store.events.nudge([attempt_id(*attempt) for attempt in displaced])
                count += len(displaced)
        return count

    async def top_up_tickets(self) -> int:
        sent = 0
        for model in self._settings.models:
            sent += await self._store.tickets.top_up(model, await self._store.queries.claimable(model, MAX_WAITING))
        return sent

    async def abandon_unservable(self) -> int:
        """Fail jobs that have waited `load_failure_seconds` for a model that has failed to load for as long."""
        failed = 0
        for model in (await self._store.fleet.models()).values():
            if not (model.failing_since and model.failed_at):
                continue
            states = {worker.state for worker in await self._store.fleet.workers() if worker.model == model.name}
            if states & {"ready", "busy"}:
                await self._store.fleet.model_serves(model.name)
                continue
            before = await self._store.queries.now() - timedelta(seconds=self._settings.load_failure_seconds)
            if model.failing_since > before:
                continue
            if states:
                # A job that came after the last failure gets to see how this load turns out.
                before = min(before, model.failed_at)
            error = Failure(Code.MODEL_UNAVAILABLE, f"Model {model.name!r} cannot be loaded: {model.error}")
            failed += await self._in_batches(partial(self._store.transitions.abandon, model.name, before, error, BATCH))
        return failed

    async def apply_retention(self) -> int:
        """Erase old batches and jobs, their events, and the files that no job made or names."""
        removed = 0
        while await self._store.batches.purge(BATCH):
            await asyncio.sleep(0.02)
        while ids := await self._store.transitions.purge(BATCH):
            await self._store.events.erase(ids)
            removed += len(ids)
            await asyncio.sleep(0.02)
        while swept := await self._store.files.sweep(BATCH):
            removed += swept
        return removed

    async def _in_batches(self, change: Callable[[], Awaitable[list[JobRow]]]) -> int:
        changed = 0
        while True:
            rows = await change()
            await self._store.announce(rows)
            changed += len(rows)
            if len(rows) < BATCH:
                return changed


def _lost(row: JobRow) -> Failure:
    return Failure(Code.WORKER_LOST, f"Worker {row.worker} stopped renewing its lease.")
