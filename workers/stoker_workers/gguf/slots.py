"""Hands out the server's slots, so that its cache never overflows and tenants share no cached prompt."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from stoker_schemas.codec import Json

# A slot whose prompt starts as the job's does for this many tokens is worth choosing.
_LEAST_SHARED = 32


@dataclass(eq=False)
class _Slot:
    number: int
    owner: object = None
    prompt: list[int] = field(default_factory=list)
    reserved: int = 0


class Slots:
    def __init__(self, count: int, cache_tokens: int) -> None:
        self._slots = [_Slot(number) for number in range(count)]
        self._cache_tokens = cache_tokens
        self._line, self._freed = asyncio.Lock(), asyncio.Event()

    def gauges(self) -> dict[str, float]:
        reserved = [slot.reserved for slot in self._slots if slot.reserved]
        return {"batch": len(reserved), "kv_usage": sum(reserved) / self._cache_tokens}

    @contextlib.asynccontextmanager
    async def take(self, owner: object, prompt: list[int], new_tokens: int) -> AsyncIterator[Json]:
        """Waits in line for a slot and for room in the cache. Yields the fields of a request that uses them."""
        tokens = min(len(prompt) + new_tokens, self._cache_tokens)
        async with self._line:
            while (slot := self._choose(owner, prompt, tokens)) is None:
                self._freed.clear()
                await self._freed.wait()
        fields = {"id_slot": slot.number, "cache_prompt": slot.owner == owner, "prompt": prompt}
        if slot.owner != owner:
            # Until the request has run, the slot may still hold its last owner's prompt.
            slot.owner = None
        slot.prompt, slot.reserved = prompt, tokens
        try:
            yield fields
        finally:
            slot.reserved = 0
            self._freed.set()

    def note_started(self, fields: Json, owner: object) -> None:
        """The server has answered, so the slot holds nothing but this request."""
        self._slots[fields["id_slot"]].owner = owner

    def _choose(self, owner: object, prompt: list[int], tokens: int) -> _Slot | None:
        free = [slot for slot in self._slots if not slot.reserved]
        if not free or sum(slot.reserved for slot in self._slots) + tokens > self._cache_tokens:
            return None
        opening = prompt[:_LEAST_SHARED]
        alike = [slot for slot in free if slot.owner == owner and slot.prompt[:_LEAST_SHARED] == opening]
        return max(alike, key=lambda slot: len(os.path.commonprefix([slot.prompt, prompt])), default=free[0])
