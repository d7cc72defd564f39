"""Ends queued jobs that are past their deadline. Workers stop the running ones."""

from stoker_api.keeper.batching import BATCH, in_batches
from stoker_store.store import Store


class Expiry:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def run(self) -> int:
        return await in_batches(self._store, lambda: self._store.transitions.expire(BATCH))
