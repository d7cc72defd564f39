"""A worker whose model is loaded: it serves, empties itself when told to, and sleeps, parks or leaves."""

import asyncio
import gc
import logging
import time

import psutil

from stoker_schemas.config import Settings
from stoker_store.fleet import WorkerRow
from stoker_store.runtime.loops import Tasks, every
from stoker_store.store import Store
from stoker_workers.core.attempt import Attempt
from stoker_workers.core.checkpointer import Checkpointer
from stoker_workers.core.config_watch import ConfigWatch
from stoker_workers.core.consumer import TicketConsumer
from stoker_workers.core.heartbeat import Heartbeat
from stoker_workers.core.lifecycle import Lifecycle
from stoker_workers.core.orders import PARKED, RESTART, Orders, first
from stoker_workers.memory.locks import turn_to_load
from stoker_workers.memory.need import GIB
from stoker_workers.runner import EngineDead, Runner

log = logging.getLogger(__name__)

# After this, what could not be handed back is left to the keeper.
_HAND_BACK_SECONDS = 30
_CLOSE_SECONDS = 5
_SLEEP_SECONDS = 120
# A sleeper's weights are pinned, so they cannot be swapped out when RAM runs short.
_RAM_LEFT_FREE = 0.2


class Serving:
    def __init__(
        self,
        *,
        store: Store,
        settings: Settings,
        me: WorkerRow,
        runner: Runner,
        attempts: dict[str, Attempt],
        changes: ConfigWatch,
        orders: Orders,
        heartbeat: Heartbeat,
        sleep_gib: float | None,
    ) -> None:
        """`sleep_gib` is the RAM that its engine would sleep in, or None if it may not sleep."""
        self._settings, self._me, self._runner = settings, me, runner
        self._changes, self._orders, self._sleep_gib = changes, orders, sleep_gib
        self._note, self._set_state = heartbeat.note, heartbeat.set_state
        self._jobs = jobs = Lifecycle(store, settings, me, runner, attempts, changes)
        self._consumer = TicketConsumer(store, settings, me, jobs.serve_ticket)
        self._endings = (orders.stop, orders.park, jobs.crashed, changes.outdated)
        self._has_engine = True
        self._tasks = tasks = Tasks()
        tasks.start(jobs.publisher.run())
        tasks.start(store.events.listen_for_nudges(jobs.on_nudge))
        tasks.start(every(settings.tick_seconds, self._check_engine))
        tasks.start(every(settings.tick_seconds, self._consumer.check_hearing))
        tasks.start(every(settings.checkpoint_seconds / 4, Checkpointer(store, settings, attempts).save_due))

    async def run(self) -> int:
        """Returns the exit status."""
        orders, jobs = self._orders, self._jobs
        gc.freeze()
        while True:
            self._set_state("ready")
            await first(orders.give_way.wait(), *(event.wait() for event in self._endings))
            self._set_state("draining")
            jobs.closed = True
            self._consumer.close()
            await self._let_jobs_finish()
            if self._is_ending() or not await self._sleep_until_woken():
                break
            orders.give_way.clear()
            orders.give_way_now.clear()
            jobs.closed = False
            self._consumer.reopen()
        self._set_state("draining")
        await self._drain()
        self._has_engine = False
        await first(self._runner.close(), timeout=_CLOSE_SECONDS)
        jobs.telemetry.share()
        if orders.park.is_set() and not orders.stop.is_set():
            return await self._stay_parked()
        if jobs.crashed.is_set() or not self._consumer.alive:
            return 1
        return RESTART if self._changes.outdated.is_set() and not orders.stop.is_set() else 0

    def _is_ending(self) -> bool:
        return any(event.is_set() for event in self._endings)

    async def _check_engine(self) -> None:
        jobs = self._jobs
        jobs.telemetry.share()
        self._me.idle_seconds = jobs.idle_seconds
        try:
            if self._has_engine:
                self._me.engine = self._runner.check()
                jobs.check_for_stall()
        except EngineDead as error:
            jobs.crash(str(error))
        if not (self._consumer.alive or self._orders.stop.is_set()):
            log.error("Celery's consumer has ended, so worker %s stops", self._me.id)
            self._orders.stop.set()

    async def _let_jobs_finish(self) -> None:
        """For a turn's end or new settings. Nothing hurries these, so a job that cannot resume is not cut short."""
        orders, jobs, began = self._orders, self._jobs, time.monotonic()

        def is_due(attempt: Attempt) -> bool:
            waited = time.monotonic() - began
            if self._changes.outdated.is_set() and waited > self._changes.config.drain_seconds:
                return True
            # More for each attempt, or a job that takes a whole turn to replay its output would never end.
            return orders.give_way_now.is_set() or waited > self._settings.turn_seconds * len(attempt.row.attempts)

        while not (jobs.is_idle or orders.stop.is_set() or orders.park.is_set() or jobs.crashed.is_set()):
            jobs.hand_back_resumable(is_due)
            await asyncio.sleep(0.02)

    async def _drain(self) -> None:
        jobs, seconds = self._jobs, self._changes.config.drain_seconds
        if jobs.crashed.is_set():
            log.error("Worker %s is handing its jobs back: %s", self._me.id, jobs.crash_cause)
            self._note("failed", jobs.crash_cause)
        elif jobs.attempts:
            log.info("Draining for up to %g s. Jobs left: %d", seconds, len(jobs.attempts))
        await first(jobs.idle(), self._orders.hurry.wait(), timeout=seconds)
        jobs.hand_back()
        await first(jobs.idle(), timeout=_HAND_BACK_SECONDS)

    async def _sleep_until_woken(self) -> bool:
        """False if the engine is to be closed instead."""
        ram = psutil.virtual_memory()
        if self._sleep_gib is None or ram.available - self._sleep_gib * GIB < _RAM_LEFT_FREE * ram.total:
            return False
        self._orders.wake.clear()
        try:
            # A neighbour that is loading would mistake this change of the card's free memory for its own.
            async with turn_to_load(log.info), asyncio.timeout(_SLEEP_SECONDS):
                if not await self._runner.sleep():
                    return False
            self._set_state("sleeping")
            self._note("slept")
            await first(self._orders.wake.wait(), *(event.wait() for event in self._endings))
            if self._is_ending():
                return False
            self._set_state("loading")
            async with turn_to_load(log.info), asyncio.timeout(_SLEEP_SECONDS):
                await self._runner.wake()
            self._note("woke")
        except Exception as error:
            log.warning("Worker %s could not sleep or wake, so it stops: %r", self._me.id, error)
            return False
        return True

    async def _stay_parked(self) -> int:
        # If it exited, whatever runs it would start it again.
        log.info("Worker %s is drained, and parked until it is resumed or stopped", self._me.id)
        self._me.detail = PARKED
        self._note("drained")
        await first(self._orders.stop.wait(), self._orders.resume.wait())
        return 0 if self._orders.stop.is_set() else RESTART
