"""Starts and drains local workers to follow each pool's `desired_workers`."""

import itertools
import logging
import os
import sys
import time
from collections import Counter
from collections.abc import Sequence

from stoker import Pool
from stoker_cli.stack.part import ForkedPart, Part
from stoker_cli.stack.placement import Place
from stoker_cli.stack.warm import WarmProcess, WarmProcesses, on_cores
from stoker_schemas.config import Settings
from stoker_schemas.hardware import default_gpu_gib, use_only
from stoker_workers.core.reaper import Reaper
from stoker_workers.core.worker import CANNOT_LOAD

log = logging.getLogger(__name__)


class _Worker(ForkedPart):
    def __init__(
        self,
        model: str,
        command: Sequence[str],
        place: Place,
        reaper: Reaper,
        env: dict[str, str],
        warm: WarmProcess | None,
    ) -> None:
        budget = [] if place.budget_gib is None else ["--budget-gib", str(place.budget_gib)]
        env = warm.env if warm else env | use_only(place.gpus)
        super().__init__(f"A worker for {model}", [*command, "--model", model, *budget], reaper, env=env)
        self.place, self._warm = place, warm

    def start(self) -> None:
        """Does nothing while its warm process imports. `keep_alive` tries again."""
        if self._warm:
            if self._warm.importing():
                return
            self.forks = self._warm.server
        with on_cores(self.place.cores):
            super().start()

    def keep_alive(self) -> None:
        if self.process is None:
            self.start()
        super().keep_alive()

    def pause_before_restart(self, status: int, failures: int) -> float:
        if status == CANNOT_LOAD:
            # What keeps a model from loading rarely passes in seconds.
            return min(300, 30 * max(1, failures))
        return super().pause_before_restart(status, failures)


class Scaler:
    def __init__(
        self, settings: Settings, places: dict[str, list[Place]], command: Sequence[str], reaper: Reaper
    ) -> None:
        self._models, self._command, self._reaper = settings.models, command, reaper
        self._places, self._env = places, dict(os.environ)
        if gib := default_gpu_gib(settings.memory_gib):
            # A worker sees only its own card, and must choose the default models that were planned for.
            self._env["STOKER_MEMORY_GIB"] = str(gib)
        self._serving: dict[str, list[_Worker]] = {name: [] for name in settings.models}
        # Draining or parked. Each keeps its place until it exits, and is not started again.
        self._leaving: dict[str, list[_Worker]] = {name: [] for name in settings.models}
        self._needed_at = dict.fromkeys(settings.models, 0.0)
        self._warm = WarmProcesses(settings, self._env) if settings.fast_starts and sys.platform == "linux" else None
        # Each model's first worker is prepared for, and those that always run come first.
        for name in sorted(settings.models, key=lambda name: not settings.models[name].min_workers):
            if self._warm and places[name]:
                self._warm.for_worker(name, places[name][0])

    def keep_warm(self) -> None:
        if self._warm:
            self._warm.keep_warm()

    @property
    def parts(self) -> list[Part]:
        return [part for parts in self._serving.values() for part in parts]

    def follow(self, pool: Pool, parked_pids: set[int]) -> None:
        model, config, now = pool.model, self._models[pool.model], time.monotonic()
        serving, leaving = self._serving[model], self._leaving[model]
        leaving += [worker for worker in serving if worker.process and worker.process.pid in parked_pids]
        serving[:] = [worker for worker in serving if worker not in leaving]
        leaving[:] = [worker for worker in leaving if worker.alive]
        free = Counter(self._places[model]) - Counter(worker.place for worker in (*serving, *leaving))
        for place in itertools.islice(free.elements(), max(0, pool.desired_workers - len(serving))):
            warm = self._warm.for_worker(model, place) if self._warm else None
            serving.append(_Worker(model, self._command, place, self._reaper, self._env, warm))
            serving[-1].start()
        if len(serving) <= pool.desired_workers:
            self._needed_at[model] = now
        elif now - self._needed_at[model] >= config.idle_seconds:
            log.info("Draining an idle worker for %s", model)
            leaving.append(serving.pop())
            leaving[-1].ask_to_stop()

    def drain(self) -> list[Part]:
        """Ask every worker to stop, and return them."""
        if self._warm:
            self._warm.stop()
        workers = [*self.parts, *itertools.chain(*self._leaving.values())]
        for worker in workers:
            worker.ask_to_stop()
        return workers
