"""Replaces lost tickets, so that each pool has one for every job that it could claim."""

from stoker_schemas.config import Settings
from stoker_store.redis.tickets import MAX_WAITING
from stoker_store.store import Store


class TicketTopUp:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings

    async def run(self) -> int:
        sent = 0
        for model in self._settings.models:
            sent += await self._store.tickets.top_up(model, await self._store.queries.claimable(model, MAX_WAITING))
        return sent
