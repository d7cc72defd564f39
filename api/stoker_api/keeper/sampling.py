"""Adds a sample to the queues' history."""

import time

from stoker_api.models.fleet_view import COUNT_DUTY
from stoker_store.jobs.queries import Band
from stoker_store.replicas import Work
from stoker_store.store import Store

# Under the shortest step, so that each step gets a sample.
SAMPLE_SECONDS = 8


class Sampling:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._backlog: list[Band] = []
        self._count_due = 0.0

    async def run(self, work: Work) -> None:
        if not work.queued_models:
            self._backlog = []
        elif (began := time.monotonic()) > self._count_due:
            self._backlog = await self._store.queries.backlog()
            self._count_due = began + COUNT_DUTY * (time.monotonic() - began)
        await self._store.history.sample(self._backlog, work.jobs_ended)
