"""Fetches the events that Redis only refers to. Followers that want the same one at once share one copy."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from stoker_api.auth.signed_urls import UrlSigner
from stoker_api.http.memory import COPIES_WHILE_LOADING, Hold
from stoker_store.redis.entries import Entry, snapshot_entry, status_entry
from stoker_store.store import Store


@dataclass(slots=True)
class _Shared:
    size: asyncio.Task[int]
    entry: asyncio.Task[Entry | None] | None = None
    users: int = 0


class LargeEntries:
    def __init__(self, store: Store, signer: UrlSigner) -> None:
        self._store = store
        self._signer = signer
        self._shared: dict[tuple[str, int, str], _Shared] = {}

    @contextlib.asynccontextmanager
    async def fetch(self, reference: Entry, hold: Hold) -> AsyncIterator[Entry | None]:
        """The signed event, or None if it is gone. A snapshot may be a later one. It counts against `hold`."""
        key = (reference.job_id, reference.seq, reference.type)
        if key not in self._shared:
            self._shared[key] = _Shared(asyncio.create_task(self._measure(reference)))
        shared, held = self._shared[key], 0
        shared.users += 1
        try:
            size = await asyncio.shield(shared.size)
            wanted = size if shared.entry else size * COPIES_WHILE_LOADING
            await hold.reserve(wanted)
            held = wanted
            shared.entry = shared.entry or asyncio.create_task(self._load(reference))
            entry = await asyncio.shield(shared.entry)
            hold.remove(held - size)
            held = size
            yield entry
        finally:
            hold.remove(held)
            if not hold.size:
                hold.release()
            shared.users -= 1
            if not shared.users:
                del self._shared[key]
                for task in filter(None, (shared.size, shared.entry)):
                    task.cancel()

    async def _measure(self, reference: Entry) -> int:
        if reference.type == "progress":
            return await self._store.large_events.size(reference.job_id, reference.seq)
        return await self._store.outlines.size(reference.job_id)

    async def _load(self, reference: Entry) -> Entry | None:
        if reference.type == "progress":
            logged = await self._store.events.resolve(reference)
            return logged and self._signer.entry(logged.entry)
        outline = await self._store.outlines.get(reference.job_id)
        row = outline and await self._store.transitions.large_values.load(outline)
        return row and self._signer.entry(status_entry(row) if reference.terminal else snapshot_entry(row))
