"""Replaces lost tickets, so that each pool has one for every job that it could claim."""

from stoker_store.redis.tickets import MAX_WAITING
from stoker_store.store import Store


class TicketTopUp:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def run(self, models: list[str]) -> int:
        sent = 0
        for model in models:
            sent += await self._store.tickets.top_up(model, await self._store.queries.claimable(model, MAX_WAITING))
        return sent
