"""Sends the events of all of a worker's jobs to Redis together, about every 40 ms."""

import asyncio
import logging
import time

from stoker_store.redis.connection import RedisDown
from stoker_store.redis.event_log import Logged
from stoker_store.runtime.logs import without_message
from stoker_store.store import Store
from stoker_workers.core.attempt import Attempt, bad_update

log = logging.getLogger(__name__)

INTERVAL = 0.04
# A worker that is short of processor time sends fewer and larger events, so that its runners keep their pace.
_LARGEST_SHARE, _LONGEST_INTERVAL = 0.35, 0.08
# Encoding the events of hundreds of jobs takes longer than a GPU's step, so runners get turns in between.
_IN_ONE_GO = 24


class Publisher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: set[Attempt] = set()
        self._urgent: set[Attempt] = set()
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
        if self._store.redis.up:
            self.notice(attempt, True)
            await asyncio.shield(self._next_round)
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
        batch: list[Logged] = []
        for count, attempt in enumerate(attempts, 1):
            batch += self._emit(attempt, self._store.redis.up and attempt.may_publish)
            if not count % _IN_ONE_GO:
                await asyncio.sleep(0)
        try:
            lost = await self._store.events.append(batch) if batch else set()
        except RedisDown:
            lost = {logged.entry.job_id for logged in batch}
        for attempt in attempts:
            attempt.needs_snapshot |= attempt.row.id in lost
            if attempt.needs_snapshot and attempt.in_runner:
                self.notice(attempt, False)

    def _emit(self, attempt: Attempt, publishing: bool) -> list[Logged]:
        try:
            return attempt.emit(publishing)
        except Exception as error:
            log.error("Job %s reported a bad update: %s", attempt.row.id, without_message(error))
            attempt.fail(bad_update(repr(error)))
            return []
