"""One worker process of `stoker up`, and how far it is in its turn."""

import time
from collections.abc import Sequence
from enum import Enum, auto

from stoker_cli.stack.part import ForkedPart
from stoker_cli.stack.placement import Place, Room
from stoker_cli.stack.pools import LocalPool
from stoker_cli.stack.warm import WarmProcess, on_cores
from stoker_store.fleet import WorkerRow
from stoker_workers.core.orders import GIVE_WAY, GIVE_WAY_NOW, PARKED, WAKE
from stoker_workers.core.reaper import Reaper
from stoker_workers.core.worker import new_worker_id


class Phase(Enum):
    DOWNLOADING = auto()
    STARTING = auto()
    SERVING = auto()
    LEAVING = auto()
    SLEEPING = auto()
    PARKED = auto()


class LocalWorker(ForkedPart):
    def __init__(
        self,
        pool: LocalPool,
        command: Sequence[str],
        reaper: Reaper,
        *,
        env: dict[str, str],
        place: Place | None = None,
        kept: Room | None = None,
        warm: WarmProcess | None = None,
        may_sleep: bool = False,
    ) -> None:
        """With no place, it only downloads. `kept` is what it holds without its engine."""
        self.id, pool.resumed_id = pool.resumed_id or new_worker_id(pool.name), None
        flags = ["--model", pool.name, "--worker-id", self.id]
        flags += ["--download-only"] if place is None else []
        flags += ["--budget-gib", str(place.budget_gib)] if place and place.budget_gib is not None else []
        flags += ["--may-sleep"] if may_sleep else []
        super().__init__(f"A worker for {pool.name}", [*command, *flags], reaper, env=env)
        self.pool, self.config, self.may_sleep = pool, pool.config, may_sleep
        self.place, self._kept, self._warm = place or Place(), kept or {}, warm
        self.phase = Phase.STARTING if place else Phase.DOWNLOADING
        self.phase_began = time.monotonic()
        self.load_seconds = 0.0
        self.idle_seconds: float | None = None
        """By its last report. None until it has had a job."""
        self.was_starved = False
        """Its turn was taken from higher priorities."""
        self.is_stopping = False
        self.was_drained = False

    @property
    def is_active(self) -> bool:
        return self.phase in (Phase.STARTING, Phase.SERVING)

    @property
    def held(self) -> Room:
        return self._kept if self.phase in (Phase.SLEEPING, Phase.PARKED) else self.place.held

    @property
    def seconds_in_phase(self) -> float:
        return time.monotonic() - self.phase_began

    def poll(self) -> int | None:
        """Its exit status, once it has one. It starts here, once its warm process has made its imports."""
        if self.process is None and self.is_stopping:
            return 0
        if self.process is None and not (self._warm and self._warm.importing()):
            self.forks = self._warm.server if self._warm else None
            with on_cores(self.place.cores):
                self.start()
        return self.process.poll() if self.process else None

    def observe(self, row: WorkerRow) -> None:
        if self.process is None or row.pid != self.process.pid or self.phase is Phase.DOWNLOADING:
            return
        self.idle_seconds = row.idle_seconds
        self.was_drained |= row.drain_requested
        if row.detail == PARKED:
            self._enter(Phase.PARKED)
        elif self.is_active and (row.state == "draining" or row.drain_requested):
            self._enter(Phase.LEAVING)
        elif self.phase is Phase.STARTING and row.state in ("ready", "busy"):
            self.load_seconds = self.seconds_in_phase
            self._enter(Phase.SERVING)
        elif self.phase is Phase.LEAVING and row.state == "sleeping":
            self._enter(Phase.SLEEPING)

    def give_way(self, at_once: bool) -> None:
        assert self.process
        if self.phase is Phase.SLEEPING:
            self.retire()
        elif not self.is_stopping:
            self.process.send_signal(GIVE_WAY_NOW if at_once else GIVE_WAY)
            self._enter(Phase.LEAVING)

    def wake(self) -> None:
        assert self.process
        self.process.send_signal(WAKE)
        self._enter(Phase.STARTING)

    def retire(self) -> None:
        """Once only, since a second signal would hurry it."""
        if not self.is_stopping:
            self.is_stopping = True
            self.ask_to_stop()
            if self.is_active:
                self._enter(Phase.LEAVING)

    def _enter(self, phase: Phase) -> None:
        if phase is not self.phase:
            self.phase, self.phase_began = phase, time.monotonic()
