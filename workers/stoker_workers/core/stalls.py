"""Tells a hung engine, and a hung job, from a job that only waits its turn."""

from collections.abc import Collection
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from stoker_workers.core.attempt import Attempt


@dataclass(slots=True)
class _Times:
    started: float
    moved: float


class Stalls:
    """Its clock runs by ticks, not seconds: time that the process spent frozen is nobody's fault."""

    def __init__(self, stall_seconds: float, tick_seconds: float) -> None:
        self._limit, self._tick = stall_seconds, tick_seconds
        self._times: WeakKeyDictionary[Attempt, _Times] = WeakKeyDictionary()
        self._now = 0.0
        self._engine_moved = 0.0
        self._engine_had_queue = 0.0
        self._latest_success_started = 0.0

    def started(self, attempt: Attempt) -> None:
        self._times[attempt] = _Times(started=self._now, moved=self._now)

    def succeeded(self, attempt: Attempt) -> None:
        self._engine_moved = self._now
        self._latest_success_started = max(self._latest_success_started, self._times[attempt].started)

    def tick(self, running: Collection[Attempt], gauges: dict[str, float]) -> list[Attempt]:
        """Returns the jobs that hang while the engine works."""
        self._now += self._tick
        for attempt in running:
            if attempt.moved:
                attempt.moved = False
                self._times[attempt].moved = self._engine_moved = self._now
        if not running:
            self._engine_moved = self._now
        # A runner with no such gauge may have a queue too.
        if gauges.get("waiting") != 0:
            self._engine_had_queue = self._now
        return [attempt for attempt in running if self._hangs(attempt)]

    @property
    def engine_hangs(self) -> bool:
        return self._now - self._engine_moved > self._limit

    def _hangs(self, attempt: Attempt) -> bool:
        moved = self._times[attempt].moved
        # By the engine's last movement, or the first job to fall silent would be blamed for an engine that hangs.
        nothing_to_wait_for = self._engine_moved - max(moved, self._engine_had_queue) > self._limit
        # A queue would have kept a much later job behind it.
        overtaken = self._latest_success_started > moved + self._limit / 2
        return nothing_to_wait_for or (overtaken and self._engine_moved - moved > self._limit)
