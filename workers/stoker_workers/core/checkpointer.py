"""Writes partial results to Postgres, so that a job survives losing its worker and Redis together."""

import contextlib
import math
import time
from weakref import WeakKeyDictionary

from stoker_schemas.config import Settings
from stoker_store.jobs.transitions import Partial
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.postgres.grouping import Grouper
from stoker_store.redis.connection import RedisDown
from stoker_store.runtime.loops import Tasks
from stoker_store.store import Store
from stoker_workers.core.attempt import Attempt

# A result is written whole, so a large one is written less often.
_BYTES_PER_SECOND = 100_000


class Checkpointer:
    def __init__(self, store: Store, settings: Settings, attempts: dict[str, Attempt]) -> None:
        self._store, self._seconds, self._attempts = store, settings.checkpoint_seconds, attempts
        self._write = Grouper(store.transitions.checkpoint, lambda partial: partial.size)
        self._last: WeakKeyDictionary[Attempt, tuple[int, float]] = WeakKeyDictionary()
        self._tasks = Tasks()

    async def save_due(self) -> None:
        """Only starts the writes, so that a large one delays no other job's next."""
        now = time.monotonic()
        for attempt in self._attempts.values():
            seq, next_at = self._last.setdefault(attempt, (0, now + self._seconds / 2))
            if attempt.in_runner and attempt.row.result_seq > seq and now >= next_at:
                self._last[attempt] = (seq, math.inf)
                self._tasks.start(self._save(attempt, seq, now))

    async def _save(self, attempt: Attempt, saved_seq: int, now: float) -> None:
        next_at = now
        try:
            with contextlib.suppress(DatabaseUnavailable, RedisDown):
                partial = Partial.of(attempt.row)
                if await self._write(partial):
                    saved_seq, next_at = partial.result_seq, now + max(self._seconds, partial.size / _BYTES_PER_SECOND)
                    await trim_log(self._store, attempt, saved_seq)
        finally:
            self._last[attempt] = (saved_seq, next_at)


async def trim_log(store: Store, attempt: Attempt, saved_seq: int) -> None:
    if keep_from := attempt.log_index.trim(saved_seq):
        if attempt.log_index.uses_postgres:
            await store.large_events.delete(attempt.row.id, after=0, before=keep_from)
        await store.events.trim(attempt.row.id, keep_from)
