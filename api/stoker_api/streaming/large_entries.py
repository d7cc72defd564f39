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
    hold: Hold
    entry: asyncio.Task[Entry | None]
    users: int = 0


class LargeEntries:
    def __init__(self, store: Store, signer: UrlSigner) -> None:
        self._store = store
        self._signer = signer
        self._shared: dict[tuple[str, int, str], _Shared] = {}

    @contextlib.asynccontextmanager
    async def fetch(self, reference: Entry, hold: Hold, *, copies: bool) -> AsyncIterator[Entry | None]:
        """The signed event, or None if it is gone. A snapshot may be a later one.

        The shared copy counts once against the tenant. If the caller `copies` it, that counts against `hold`.
        """
        key = (reference.job_id, reference.seq, reference.type)
        if key not in self._shared:
            shared_hold = hold.another()
            self._shared[key] = _Shared(shared_hold, asyncio.create_task(self._load_within(reference, shared_hold)))
        shared, held = self._shared[key], 0
        shared.users += 1
        try:
            entry = await asyncio.shield(shared.entry)
            if entry and copies:
                await hold.reserve(len(entry.json))
                held = len(entry.json)
            yield entry
        finally:
            hold.remove(held)
            if not hold.size:
                hold.release()
            shared.users -= 1
            if not shared.users:
                del self._shared[key]
                shared.entry.cancel()
                shared.hold.release()

    async def _load_within(self, reference: Entry, hold: Hold) -> Entry | None:
        await hold.reserve(COPIES_WHILE_LOADING * await self._measure(reference))
        try:
            entry = await self._load(reference)
        finally:
            hold.release()
        hold.add(len(entry.json) if entry else 0)
        return entry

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
        if row is None:
            return None
        return self._signer.entry(status_entry(row) if reference.terminal else snapshot_entry(row))
