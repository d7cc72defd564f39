"""Starts, wakes and drains local workers to follow each pool's demand, within the machine's memory."""

import logging
import os
import time
from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial

from stoker_api.models.fleet_view import FleetView
from stoker_cli.stack.part import HEALTHY_AFTER_SECONDS
from stoker_cli.stack.placement import Candidate, Machine, Place, Room
from stoker_cli.stack.pools import LocalPool
from stoker_cli.stack.turns import Turns, is_more_urgent
from stoker_cli.stack.warm import WarmProcesses
from stoker_cli.stack.workers import LocalWorker, Phase
from stoker_schemas.changes import LiveConfig, needs_restart
from stoker_schemas.config import Settings
from stoker_schemas.hardware import default_gpu_gib, use_only
from stoker_workers.core.orders import CANNOT_LOAD, RESTART
from stoker_workers.core.reaper import Reaper
from stoker_workers.memory.survey import Survey

log = logging.getLogger(__name__)

_SLEEPERS_PLANNED_FOR = 3


class Scaler:
    def __init__(
        self,
        settings: Settings,
        machine: Machine,
        surveys: Mapping[str, Survey],
        command: Sequence[str],
        reaper: Reaper,
    ) -> None:
        self._settings, self._machine, self._command, self._reaper = settings, machine, command, reaper
        self._env = dict(os.environ)
        if gib := default_gpu_gib(settings.memory_gib):
            # A worker sees only its own card, and must choose the default models that were planned for.
            self._env["STOKER_MEMORY_GIB"] = str(gib)
        self._turns = Turns(settings.turn_seconds)
        self._workers: list[LocalWorker] = []
        self._config_version = ""
        self.pools = {
            name: LocalPool(name, config, machine, settings.memory_gib, surveys[name])
            for name, config in settings.models.items()
        }
        self.waits: dict[str, str] = {}
        """The pools whose jobs wait for memory, each with what it waits for."""
        self.evictions: deque[tuple[LocalWorker, str]] = deque()
        """Those that are not recorded yet, each with the model that it gives way to."""
        self._warm = WarmProcesses(settings, self._env) if settings.fast_starts else None
        # Each model's first worker is prepared for, and those that always run come first.
        for pool in sorted(self.pools.values(), key=lambda pool: not pool.config.min_workers):
            if self._warm and pool.need and pool.config.max_workers:
                self._warm.for_worker(pool.config, self._place(pool, machine.room_beside([])) or Place())

    def keep_warm(self) -> None:
        if self._warm:
            self._warm.keep_warm()

    def follow(self, view: FleetView, priorities: Mapping[str, int]) -> None:
        """`priorities` has the highest of each pool's jobs that run or could start."""
        if view.config.version != self._config_version:
            self._take_config(view.config)
        self._observe_workers(view)
        for name, pool in self.pools.items():
            pool.observe(view, priorities.get(name), has_worker=bool(self._active(pool)))
            self._retire_unneeded(pool)
        self._turns.observe(self._workers)
        self._start_wanted()

    def drain(self) -> list[LocalWorker]:
        """Ask every worker to stop, and return them."""
        if self._warm:
            self._warm.stop()
        for worker in self._workers:
            worker.retire()
        return self._workers

    def _take_config(self, config: LiveConfig) -> None:
        self._config_version, models = config.version, config.models | config.removed
        for name, model in models.items():
            if name in self.pools:
                self.pools[name].change(model, is_removed=name in config.removed)
            else:
                self.pools[name] = LocalPool(name, model, self._machine, self._settings.memory_gib)
                self.pools[name].is_removed = name in config.removed
        for name in self.pools.keys() - models.keys():
            for worker in self._of(self.pools.pop(name)):
                worker.retire()

    def _observe_workers(self, view: FleetView) -> None:
        rows = {row.id: row for row in view.workers}
        for worker in self._workers[:]:
            if worker.id in rows:
                worker.observe(rows[worker.id])
            if (status := worker.poll()) is not None:
                self._workers.remove(worker)
                self._note_exit(worker, status)

    def _note_exit(self, worker: LocalWorker, status: int) -> None:
        pool = worker.pool
        if worker.is_stopping or needs_restart(worker.config, pool.config):
            return
        if status == 0 and worker.phase is Phase.DOWNLOADING:
            pool.note_downloaded()
        elif status in (0, RESTART):
            pool.resumed_id = worker.id if worker.was_drained and status == RESTART else None
            pool.estimate()
        else:
            # Not every driver has what sleeping needs.
            pool.may_sleep &= not (worker.may_sleep and status == CANNOT_LOAD)
            was_healthy = worker.phase is Phase.SERVING and worker.seconds_in_phase > HEALTHY_AFTER_SECONDS
            pool.note_exit(status, could_not_load=status == CANNOT_LOAD, was_healthy=was_healthy)

    def _retire_unneeded(self, pool: LocalPool) -> None:
        now, active = time.monotonic(), self._active(pool)
        if len(active) <= pool.desired:
            pool.needed_at = now
        elif len(active) == 1 and active[0].idle_seconds is not None:
            # Quick jobs come and go between two looks at the queue.
            pool.needed_at = max(pool.needed_at, now - active[0].idle_seconds - 1)
        if len(active) > pool.desired and now - pool.needed_at >= pool.idle_seconds:
            log.info("Draining an idle worker for %s", pool.name)
            active[-1].retire()
        for worker in self._of(pool):
            has_slept_enough = worker.phase is Phase.SLEEPING and worker.seconds_in_phase > pool.idle_seconds
            has_no_future = pool.is_removed and worker.phase in (Phase.PARKED, Phase.DOWNLOADING)
            if not pool.desired and (has_slept_enough or has_no_future):
                worker.retire()

    def _start_wanted(self) -> None:
        wanted = [pool for pool in self.pools.values() if self._wants_a_worker(pool)]
        for pool in [pool for pool in wanted if pool.must_download]:
            wanted.remove(pool)
            self._start(LocalWorker(pool, self._command, self._reaper, env=self._env))
        wanted = [pool for pool in wanted if pool.need]
        waiting = self._turns.in_order(pool for pool in wanted if pool.waiting_since is not None)
        # What is promised to a pool while others make room for it.
        promised: list[Room] = []
        making_room: list[LocalWorker] = []
        self.waits, is_blocked = {}, False
        for pool in waiting:
            promises = len(promised)
            if is_blocked or not self._start_or_make_room(pool, promised, making_room):
                self.waits[pool.name] = self._explain_wait(pool)
                # Or smaller models could keep taking the memory that a large one has long waited for.
                is_blocked |= self._turns.is_overdue(pool) and len(promised) == promises
        if not self.waits:
            for pool in sorted(wanted, key=lambda pool: not pool.has_queue):
                if pool not in waiting:
                    self._start_or_make_room(pool, promised, making_room)

    def _wants_a_worker(self, pool: LocalPool) -> bool:
        own = self._of(pool)
        if time.monotonic() < pool.not_before or any(worker.phase is Phase.DOWNLOADING for worker in own):
            return False
        desired = pool.desired if pool.has_queue else min(pool.desired, pool.config.min_workers)
        # One that is draining or parked keeps its place among `max_workers`.
        awake = [worker for worker in own if worker.phase is not Phase.SLEEPING]
        return len(self._active(pool)) < desired and len(awake) < pool.config.max_workers

    def _start_or_make_room(self, pool: LocalPool, promised: list[Room], making_room: list[LocalWorker]) -> bool:
        """Says whether a worker was started or woken."""
        sleeper = next((one for one in self._of(pool) if one.phase is Phase.SLEEPING and not one.is_stopping), None)
        others = [worker for worker in self._workers if worker is not sleeper]
        staying = [worker for worker in others if worker not in making_room]

        def room_without(leaving: Sequence[LocalWorker]) -> Room:
            return self._machine.room_beside([*promised, *(one.held for one in staying if one not in leaving)])

        now, later = self._machine.room_beside(worker.held for worker in others), room_without([])
        room = {name: min(now[name], later[name]) for name in now}
        if sleeper and _has_room_for(sleeper.place, room):
            log.info("Waking a worker for %s", pool.name)
            sleeper.was_starved = self._turns.is_starved(pool)
            sleeper.wake()
            return True
        if place := self._place(pool, room):
            if sleeper:
                # It slept with more than is free now, and a new one can share the card.
                sleeper.retire()
                promised.append(place.held)
                return False
            return self._start_at(pool, place)
        if pool.has_queue:
            is_enough = partial(self._would_fit, pool, sleeper)
            leaving = self._turns.to_give_way(pool, staying, lambda some: is_enough(room_without(some)))
            if leaving:
                future = sleeper.place if sleeper else self._place(pool, room_without(leaving))
                assert future
                promised.append(future.held)
                making_room += leaving
                self._make_room(pool, leaving)
        return False

    def _would_fit(self, pool: LocalPool, sleeper: LocalWorker | None, room: Room) -> bool:
        return _has_room_for(sleeper.place, room) if sleeper else self._machine.fits([pool.candidate.need], room)

    def _make_room(self, pool: LocalPool, leaving: list[LocalWorker]) -> None:
        for worker in leaving:
            if worker.phase is Phase.SERVING:
                log.info("%s gives way to %s", worker.pool.name, pool.name)
                self.evictions.append((worker, pool.name))
            if worker.phase is not Phase.LEAVING or (is_more_urgent(pool, worker) and worker.load_seconds):
                worker.give_way(at_once=is_more_urgent(pool, worker))

    def _place(self, pool: LocalPool, room: Room) -> Place | None:
        expected: list[Candidate] = []
        possible: list[Candidate] = []
        for other in sorted(self.pools.values(), key=lambda other: (not other.has_queue, -other.used_at)):
            if other.need and not (other.is_removed and not other.has_queue):
                running = len(self._active(other)) + (other is pool)
                is_recent = time.monotonic() - other.used_at < other.idle_seconds
                likely = max(other.desired, other.config.min_workers, is_recent)
                expected += [other.candidate] * (likely - running)
                possible += [other.candidate] * (other.config.max_workers - max(likely, running))
        if self._engines_may_sleep():
            # Or this one could not wake while another sleeps on its card.
            absent = [
                other for other in self.pools.values() if other.need and other is not pool and not self._of(other)
            ]
            expected += [self._machine.asleep(other.candidate) for other in absent[:_SLEEPERS_PLANNED_FOR]]
        running_places = [(worker.config, worker.place) for worker in self._workers if worker.is_active]
        return self._machine.place(pool.candidate, room, expected=expected, possible=possible, running=running_places)

    def _start_at(self, pool: LocalPool, place: Place) -> bool:
        warm = self._warm.for_worker(pool.config, place) if self._warm else None
        worker = LocalWorker(
            pool,
            self._command,
            self._reaper,
            env=warm.env if warm else self._env | use_only(place.gpus),
            place=place,
            kept=self._machine.kept_without_engine(pool.candidate.need, place),
            warm=warm,
            may_sleep=pool.may_sleep and bool(place.gpus) and self._engines_may_sleep(),
        )
        worker.was_starved = self._turns.is_starved(pool)
        self._start(worker)
        self._turns.observe([worker])
        return True

    def _start(self, worker: LocalWorker) -> None:
        self._workers.append(worker)
        worker.poll()

    def _engines_may_sleep(self) -> bool:
        """That takes another allocator, so it is turned on only where the models do not all fit together."""
        if not (self._settings.sleep_engines and self._machine.has_gpus):
            return False
        needs = [pool.need for pool in self.pools.values() if pool.need for _ in range(pool.config.max_workers)]
        return not self._machine.fits(needs, self._machine.room_beside([]))

    def _explain_wait(self, pool: LocalPool) -> str:
        device = self._machine.devices[0]
        holders = sorted({worker.pool.name for worker in self._workers if any(worker.held.values())})
        memory = "GPU memory" if device.is_gpu else "RAM"
        return f"It needs {pool.candidate.need.total(device):.1f} GiB of {memory}. In use by: {', '.join(holders)}."

    def _of(self, pool: LocalPool) -> list[LocalWorker]:
        return [worker for worker in self._workers if worker.pool is pool]

    def _active(self, pool: LocalPool) -> list[LocalWorker]:
        return [worker for worker in self._of(pool) if worker.is_active]


def _has_room_for(place: Place, room: Room) -> bool:
    return all(gib <= room[name] + 1e-6 for name, gib in place.held.items())
