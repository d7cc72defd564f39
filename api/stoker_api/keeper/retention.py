"""Erases old batches, workflows and jobs, their events, and the files that no job made or names."""

import asyncio

from stoker_api.keeper.batching import BATCH
from stoker_store.store import Store


class Retention:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def run(self) -> int:
        removed = 0
        while await self._store.batches.purge(BATCH) or await self._store.workflows.purge():
            await asyncio.sleep(0.02)
        while ids := await self._store.transitions.purge(BATCH):
            await self._store.events.erase(ids)
            removed += len(ids)
            await asyncio.sleep(0.02)
        while swept := await self._store.files.sweep(BATCH):
            removed += swept
        return removed
