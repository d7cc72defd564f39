"""Ends the leases of a worker whose connection to Redis has closed, so that its jobs need not wait for them to lapse.

Every replica watches, since the leader may have died with the worker, or lost Redis.
"""

import logging
import time
from collections.abc import Callable

from stoker_store.jobs.transitions import Transitions
from stoker_store.redis.presence import Presences, worker_of
from stoker_store.runtime.loops import every

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
# In this time a worker that lives subscribes again, or tells Postgres that it cannot.
_CONFIRM_SECONDS = 0.6


class Disconnects:
    def __init__(self, presences: Presences, transitions: Transitions, on_forfeit: Callable[[], None]) -> None:
        self._presences = presences
        self._transitions = transitions
        self._on_forfeit = on_forfeit
        self._seen: set[str] = set()
        self._missing_since: dict[str, float] = {}

    async def run(self) -> None:
        try:
            await every(_POLL_SECONDS, self.check)
        finally:
            await self._presences.close()

    async def check(self) -> None:
        asked_at = time.monotonic()
        presences = await self._presences.read()
        if presences is None:
            # Redis may have restarted, which closes the connections of the living too.
            self._seen, self._missing_since = set(), {}
            return
        self._missing_since |= dict.fromkeys(self._seen.difference(presences), time.monotonic())
        self._seen = set(presences)
        present_workers = set(map(worker_of, presences))
        gone = []
        for presence, since in list(self._missing_since.items()):
            if worker_of(presence) in present_workers:
                del self._missing_since[presence]
            elif asked_at - since >= _CONFIRM_SECONDS:
                # It is tried once. If Postgres is away, a worker that lives could not have reported either.
                del self._missing_since[presence]
                gone.append(presence)
        if gone and (workers := await self._transitions.forfeit(gone)):
            for worker in workers:
                log.warning("Worker %s has disconnected, and loses its jobs", worker, extra={"worker": worker})
            self._on_forfeit()
