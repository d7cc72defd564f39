"""What a worker is told: at its start, by signals, and through Postgres. And what its exit status says."""

import asyncio
import signal
from dataclasses import dataclass
from typing import Any

CANNOT_LOAD = 3
"""The exit status of a worker whose model did not load."""
RESTART = 4
"""That of one that should be started again at once: it has new settings, or was resumed."""

# For `stoker up`, whose models take turns at the memory.
GIVE_WAY = signal.SIGUSR1
GIVE_WAY_NOW = signal.SIGUSR2
WAKE = signal.SIGRTMIN

PARKED = "its engine is stopped"
"""The `detail` of a drained worker that has given its memory back."""


@dataclass(frozen=True)
class Launch:
    id: str | None = None
    budget_gib: float | None = None
    """What `stoker up` has set aside for it."""
    supervised: bool = False
    """It exits with `RESTART`, where another would replace its own process."""
    may_sleep: bool = False
    download_only: bool = False


class Orders:
    def __init__(self) -> None:
        self.stop = asyncio.Event()
        self.hurry = asyncio.Event()
        """A second stop: hand every job back now."""
        self.park = asyncio.Event()
        self.resume = asyncio.Event()
        self.give_way = asyncio.Event()
        self.give_way_now = asyncio.Event()
        self.wake = asyncio.Event()
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._on_stop)
        # uvloop may deliver a signal twice if another's handler raised it, which would make a hangup a second stop.
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            loop.add_signal_handler(signal.SIGHUP, self.stop.set)
        loop.add_signal_handler(GIVE_WAY, self.give_way.set)
        loop.add_signal_handler(GIVE_WAY_NOW, self._on_give_way_now)
        loop.add_signal_handler(WAKE, self.wake.set)

    def note_drain(self, requested: bool) -> None:
        if requested:
            self.park.set()
            self.resume.clear()
        elif self.park.is_set():
            self.resume.set()

    def _on_stop(self) -> None:
        (self.hurry if self.stop.is_set() else self.stop).set()

    def _on_give_way_now(self) -> None:
        self.give_way.set()
        self.give_way_now.set()


async def first(*waits: Any, timeout: float | None = None) -> None:
    """Wait for one of these. Coroutines are then cancelled; tasks go on."""
    futures = [asyncio.ensure_future(wait) for wait in waits]
    await asyncio.wait(futures, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    for wait, future in zip(waits, futures, strict=True):
        if wait is not future:
            future.cancel()
