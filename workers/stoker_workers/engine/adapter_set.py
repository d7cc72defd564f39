"""The adapters that a loaded engine serves, which may change while jobs run. A broken one fails only its own jobs."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from stoker_schemas.codec import storable
from stoker_schemas.facts import ModelLimits
from stoker_workers.runner import RestartNeeded, Work

log = logging.getLogger(__name__)

Loaded = TypeVar("Loaded")


@dataclass(eq=False)
class _Entry(Generic[Loaded]):
    source: str
    ready: asyncio.Event = field(default_factory=asyncio.Event)
    loaded: Loaded | None = None
    error: str | None = None
    needs_restart: bool = False
    users: int = 0


class AdapterSet(Generic[Loaded]):
    def __init__(
        self,
        load: Callable[[str, str], Awaitable[Loaded]],
        unload: Callable[[Loaded], Awaitable[object]] | None = None,
    ) -> None:
        """`load` takes a name and a source, and may raise `RestartNeeded`. With no `unload`, so does a removal."""
        self._load, self._unload = load, unload
        self._entries: dict[str, _Entry[Loaded]] = {}
        self._dropping: set[asyncio.Task[None]] = set()

    async def change(self, sources: dict[str, str]) -> None:
        """Raises `RestartNeeded`."""
        old = self._entries
        kept = {name: entry for name, entry in old.items() if sources.get(name) == entry.source}
        entries = self._entries = {name: kept.get(name) or _Entry(source) for name, source in sources.items()}
        dropped = [entry for name, entry in old.items() if name not in kept and not entry.error]
        for entry in dropped if self._unload else ():
            self._dropping.add(task := asyncio.create_task(self._drop_when_unused(entry)))
            task.add_done_callback(self._dropping.discard)
        for name, entry in entries.items():
            if name not in kept:
                await self._try_to_load(name, entry)
        for entry in kept.values():
            await entry.ready.wait()
        if (dropped and not self._unload) or any(entry.needs_restart for entry in entries.values()):
            raise RestartNeeded

    def within(self, limits: ModelLimits) -> ModelLimits:
        """The limits, with the adapters as they are now."""
        errors = {name: entry.error for name, entry in self._entries.items() if entry.error}
        usable = [name for name in self._entries if name not in errors]
        return limits.model_copy(update={"adapters": usable, "adapter_errors": errors or None})

    @contextlib.asynccontextmanager
    async def using(self, name: str | None, work: Work) -> AsyncIterator[Loaded | None]:
        """Waits for it to load, and keeps it for the block. Raises `Failure` or `RestartNeeded`."""
        if name is None:
            yield None
            return
        self.within(ModelLimits()).check_adapter(name)
        entry = self._entries[name]
        entry.users += 1
        try:
            while not entry.ready.is_set():
                work.alive()
                await asyncio.sleep(0.05)
            if entry.needs_restart:
                raise RestartNeeded
            if entry.error:
                ModelLimits(adapter_errors={name: entry.error}).check_adapter(name)
            yield entry.loaded
        finally:
            entry.users -= 1

    async def _try_to_load(self, name: str, entry: _Entry[Loaded]) -> None:
        try:
            entry.loaded = await self._load(name, entry.source)
        except RestartNeeded:
            entry.needs_restart = True
        except Exception as error:
            entry.error = storable(" ".join(str(error).split()) or type(error).__name__, 400)
            log.error("Adapter %r cannot be used. %s", name, entry.error)
        finally:
            entry.ready.set()

    async def _drop_when_unused(self, entry: _Entry[Loaded]) -> None:
        await entry.ready.wait()
        while entry.users:
            await asyncio.sleep(0.1)
        if self._unload and entry.loaded is not None:
            await self._unload(entry.loaded)
