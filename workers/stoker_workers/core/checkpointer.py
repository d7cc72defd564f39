"""Writes partial results to Postgres, so that a job survives losing its worker and Redis together."""

import asyncio
import time
from weakref import WeakKeyDictionary

from stoker_schemas.config import Settings
from stoker_store.jobs.transitions import Partial
from stoker_store.postgres.grouping import Grouper
from stoker_store.store import Store
from stoker_workers.core.attempt import Attempt

# A result is written whole, so a large one is written less often.
_BYTES_PER_SECOND = 100_000
# Events kept behind the checkpoint, for clients that reconnect.
_REPLAY_EVENTS = 2048


class Checkpointer:
    def __init__(self, store: Store, settings: Settings, attempts: dict[str, Attempt]) -> None:
        self._store, self._seconds, self._attempts = store, settings.checkpoint_seconds, attempts
        self._write = Grouper(store.transitions.checkpoint, lambda partial: partial.size)
        self._last: WeakKeyDictionary[Attempt, tuple[int, float]] = WeakKeyDictionary()

    async def save_due(self) -> None:
        now, due = time.monotonic(), []
        for attempt in self._attempts.values():
            seq, next_at = self._last.setdefault(attempt, (0, now + self._seconds / 2))
            if attempt.in_runner and attempt.row.result_seq > seq and now >= next_at:
                due.append(self._save(attempt, now))
        await asyncio.gather(*due)

    async def _save(self, attempt: Attempt, now: float) -> None:
        partial = Partial.of(attempt.row)
        if await self._write(partial):
            self._last[attempt] = (partial.result_seq, now + max(self._seconds, partial.size / _BYTES_PER_SECOND))
            if partial.result_seq & 0xFFFFFFFF > _REPLAY_EVENTS:
                await self._store.events.trim(partial.id, partial.result_seq - _REPLAY_EVENTS)
