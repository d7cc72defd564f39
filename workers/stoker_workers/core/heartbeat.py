"""Renews leases from a thread and a connection of its own, so that a busy event loop cannot cost a job its lease.

The same thread holds the worker's presence in Redis, by whose end a keeper knows at once that the process has died.
"""

import asyncio
import contextlib
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from stoker_schemas.config import Settings
from stoker_store.fleet import Fleet, Instructions, WorkerRow
from stoker_store.jobs.transitions import Reason, Transitions
from stoker_store.postgres.database import Database, DatabaseUnavailable
from stoker_store.redis.connection import RedisConnection
from stoker_store.redis.presence import Presences
from stoker_store.runtime.loops import Tasks, every
from stoker_store.store import required_url
from stoker_store.worker_events import Event, WorkerEvents
from stoker_workers.core.attempt import Attempt

log = logging.getLogger(__name__)


class Heartbeat:
    def __init__(
        self,
        settings: Settings,
        me: WorkerRow,
        attempts: dict[str, Attempt],
        on_instructions: Callable[[Instructions], None] = lambda _: None,
    ) -> None:
        """`on_instructions` is called on the caller's event loop, after each report."""
        self._settings, self._me, self._attempts = settings, me, attempts
        self._on_instructions = on_instructions
        self._main_loop = asyncio.get_running_loop()
        self._missed, self._stored_metrics = 0, ""
        self._leaving = False
        self._unrecorded: deque[tuple[Event, str | None]] = deque()
        self._presence: str | None = None
        self._tasks, self._reporting = Tasks(), asyncio.Lock()
        self._loop, self._state_changed = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run_loop, name="heartbeat", daemon=True)
        self._thread.start()

    def set_state(self, state: str) -> None:
        """It is reported at once. By the next beat, a worker that reads as loading could have finished jobs."""
        self._me.state = state
        self._loop.call_soon_threadsafe(self._state_changed.set)

    def note(self, event: Event, detail: str | None = None) -> None:
        """It is recorded after the next report."""
        self._unrecorded.append((event, detail))

    def leave(self) -> None:
        self._leaving = True
        self._thread.join(timeout=2)

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._run())

    async def _run(self) -> None:
        timeout = max(1, self._settings.lease_seconds / 3)
        database = Database(required_url(self._settings, "database_url"), connections=1, timeout=timeout)
        self._transitions, self._fleet = Transitions(database, self._settings), Fleet(database)
        self._events = WorkerEvents(database)
        redis = RedisConnection(required_url(self._settings, "redis_url"), self._settings.redis_prefix)
        self._tasks.start(Presences(redis).hold(self._me.id, self._on_presence))
        self._tasks.start(every(self._settings.tick_seconds, self._beat))
        self._tasks.start(self._report_state_changes())
        while not self._leaving:
            await asyncio.sleep(0.1)
        await self._tasks.stop()
        with contextlib.suppress(DatabaseUnavailable):
            # Draining, or the keeper would take a worker that leaves before it is ready for one that died loading.
            await self._fleet.report(replace(self._me, state="draining"), lease_seconds=0)
            await self._record_events()

    async def _beat(self) -> None:
        self._check_main_loop()
        if attempts := list(self._attempts.values()):
            lease_until = time.monotonic() + self._settings.lease_seconds
            held = await self._transitions.renew([(attempt.row.id, attempt.row.epoch) for attempt in attempts])
            for attempt in attempts:
                stop = held.get((attempt.row.id, attempt.row.epoch), Reason.LOST)
                attempt.lease_until = 0 if stop is Reason.LOST else lease_until
                if stop:
                    self._main_loop.call_soon_threadsafe(attempt.stop, stop)
        await self._report()
        await self._record_events()

    async def _record_events(self) -> None:
        """After a report, so Postgres is there. One is taken first, as a statement outlives a cancelled task."""
        while self._unrecorded:
            await self._events.record(self._me.id, self._me.model, *self._unrecorded.popleft())

    async def _report(self) -> None:
        # One at a time, so that an old presence cannot overwrite a new one.
        async with self._reporting:
            me = replace(self._me, running=len(self._attempts), presence=self._presence)
            metrics = me.metrics
            if metrics == self._stored_metrics:
                me.metrics = ""
            if me.state == "ready" and me.running >= me.slots:
                me.state = "busy"
            instructions = await self._fleet.report(me, self._settings.lease_seconds)
            self._main_loop.call_soon_threadsafe(self._on_instructions, instructions)
            self._stored_metrics = metrics

    def _on_presence(self, presence: str | None) -> None:
        """A keeper that misses the old presence gives this worker a moment to say that it lives."""
        self._presence = presence
        self._tasks.start(self._report_at_once())

    async def _report_state_changes(self) -> None:
        while True:
            await self._state_changed.wait()
            self._state_changed.clear()
            await self._report_at_once()

    async def _report_at_once(self) -> None:
        # The second try is for a connection that was dropped together with the one to Redis.
        for _ in range(2):
            with contextlib.suppress(DatabaseUnavailable):
                await self._report()
                return

    def _check_main_loop(self) -> None:
        """Renewing for a loop that will never run again would leave its jobs hanging."""
        # Beats are counted, not seconds: time that the whole process spent frozen says nothing about the loop.
        self._missed += 1
        self._main_loop.call_soon_threadsafe(setattr, self, "_missed", 0)
        stall_seconds = self._settings.models[self._me.model].stall_seconds
        if self._attempts and (self._missed - 1) * self._settings.tick_seconds > stall_seconds:
            log.critical("The event loop is stuck for %g s. Exiting, so that its jobs run elsewhere.", stall_seconds)
            os._exit(1)
