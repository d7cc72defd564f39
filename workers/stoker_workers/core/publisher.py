"""Sends the events of all of a worker's jobs to Redis together, about every 40 ms.

An event that Redis has no room for is first written to Postgres, apart from the rest, so that it delays only its job.
"""

import asyncio
import contextlib
import logging
import time

from stoker_store.jobs.transitions import Partial, Reason
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.redis.connection import RedisDown
from stoker_store.redis.entries import MAX_EVENT_BYTES, epoch_of, seq_of
from stoker_store.redis.event_log import Appended, Logged
from stoker_store.runtime.logs import without_message
from stoker_store.runtime.loops import Tasks
from stoker_store.store import Store
from stoker_workers.core.attempt import Attempt, bad_update
from stoker_workers.core.checkpointer import trim_log

log = logging.getLogger(__name__)

INTERVAL = 0.04
# A worker that is short of processor time sends fewer and larger events, so that its runners keep their pace.
_LARGEST_SHARE, _LONGEST_INTERVAL = 0.35, 0.08
# Encoding the events of hundreds of jobs takes longer than a GPU's step, so runners get turns in between.
_IN_ONE_GO = 24
# Between the events of a job whose log is full, or whose last one Postgres did not take.
_PAUSE_SECONDS = 0.25


class Publisher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: set[Attempt] = set()
        self._urgent: set[Attempt] = set()
        self._finishing: set[Attempt] = set()
        self._apart: dict[Attempt, asyncio.Task[None]] = {}
        self._tasks = Tasks()
        self._wake = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._due = self._spent = 0.0
        self._next_round: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def notice(self, attempt: Attempt, urgent: bool) -> None:
        if urgent:
            self._urgent.add(attempt)
            self._wake.set()
        else:
            self._waiting.add(attempt)
            if self._timer is None:
                self._timer = asyncio.get_running_loop().call_later(self._due - time.monotonic(), self._on_due)

    async def finish(self, attempt: Attempt) -> None:
        """Publish what is left, if that can be done. Afterwards the row holds everything."""
        self._finishing.add(attempt)
        await self._await_apart(attempt)
        if self._store.redis.up:
            self.notice(attempt, True)
            await asyncio.shield(self._next_round)
            await self._await_apart(attempt)
        self._finishing.discard(attempt)
        self._waiting.discard(attempt)
        self._urgent.discard(attempt)
        self._emit(attempt, publishing=False)

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            attempts, self._urgent = self._urgent, set()
            this_round, self._next_round = self._next_round, asyncio.get_running_loop().create_future()
            began = time.monotonic()
            await self._publish(attempts)
            self._spent += time.monotonic() - began
            this_round.set_result(None)

    def _on_due(self) -> None:
        interval = min(max(INTERVAL, self._spent / _LARGEST_SHARE), _LONGEST_INTERVAL)
        self._timer, self._due, self._spent = None, time.monotonic() + interval, 0.0
        self._urgent |= self._waiting
        self._waiting.clear()
        self._wake.set()

    async def _publish(self, attempts: set[Attempt]) -> None:
        batches: dict[Attempt, list[Logged]] = {}
        for count, attempt in enumerate(attempts, 1):
            if attempt not in self._apart:
                events = self._emit(attempt, self._store.redis.up and attempt.may_publish)
                if events and events[-1].entry.type != "started" and not attempt.log_index.has_room(events[-1]):
                    self._set_apart(attempt, events)
                else:
                    batches[attempt] = [attempt.log_index.add(logged) for logged in events]
            if not count % _IN_ONE_GO:
                await asyncio.sleep(0)
        await self._append(batches)

    async def _append(self, batches: dict[Attempt, list[Logged]]) -> None:
        batch = [logged for events in batches.values() for logged in events]
        try:
            appended = await self._store.events.append(batch)
        except RedisDown:
            appended = Appended(broken={logged.entry.job_id for logged in batch})
        for attempt, events in batches.items():
            if events and appended.is_fenced(events[-1]):
                attempt.stop(Reason.LOST)
            attempt.needs_snapshot |= attempt.row.id in appended.broken
            if attempt.needs_snapshot and attempt.in_runner:
                self.notice(attempt, False)
            if events and events[0].entry.type == "started" and attempt.row.epoch > 1:
                self._tasks.start(self._trim_older_attempts(events[0]))

    async def _trim_older_attempts(self, started: Logged) -> None:
        """Keep only the attempt that this one goes on from, or the log would grow with every requeue."""
        if (epoch := epoch_of(started.entry.needs)) > 1:
            with contextlib.suppress(RedisDown):
                await self._store.events.trim(started.entry.job_id, seq_of(epoch, 0))

    def _set_apart(self, attempt: Attempt, events: list[Logged]) -> None:
        # Taken now, while the row is as the snapshot shows it.
        partial = None
        if events[-1].entry.type == "snapshot" and attempt not in self._finishing:
            partial = Partial.of(attempt.row)
        self._apart[attempt] = self._tasks.start(self._publish_apart(attempt, events, partial))

    async def _publish_apart(self, attempt: Attempt, events: list[Logged], partial: Partial | None) -> None:
        *opening, last = events
        try:
            await self._append({attempt: [attempt.log_index.add(logged) for logged in opening]})
            if last.entry.type == "progress":
                await self._publish_progress_by_reference(attempt, last)
            # A last snapshot is left out: the row is about to be settled, and then followers make it from that.
            elif partial and (await self._store.transitions.checkpoint([partial]))[0]:
                await self._append({attempt: [attempt.log_index.add(Logged(last.entry.reference()))]})
                with contextlib.suppress(RedisDown):
                    await trim_log(self._store, attempt, partial.result_seq)
        except DatabaseUnavailable:
            attempt.needs_snapshot = True
            await asyncio.sleep(_PAUSE_SECONDS)
        finally:
            del self._apart[attempt]
            if attempt not in self._finishing:
                self.notice(attempt, False)

    async def _publish_progress_by_reference(self, attempt: Attempt, logged: Logged) -> None:
        large_events = self._store.large_events
        logged = attempt.log_index.add(logged, in_postgres=True)
        entry = logged.entry
        await large_events.put(entry.job_id, entry.seq, entry.line, logged.checkpoint)
        await self._append({attempt: [logged._replace(entry=entry.reference(), checkpoint="")]})
        if logged.obsoletes:
            await large_events.delete(entry.job_id, after=entry.needs, before=entry.seq)
        if logged.size <= MAX_EVENT_BYTES and attempt not in self._finishing:
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _await_apart(self, attempt: Attempt) -> None:
        if task := self._apart.get(attempt):
            await asyncio.wait([task])

    def _emit(self, attempt: Attempt, publishing: bool) -> list[Logged]:
        try:
            return attempt.emit(publishing)
        except Exception as error:
            log.error("Job %s reported a bad update: %s", attempt.row.id, without_message(error))
            attempt.fail(bad_update(repr(error)))
            return []
