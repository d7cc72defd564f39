"""Starts and drains local workers to follow each pool's `desired_workers`."""

import contextlib
import itertools
import logging
import os
import time
from collections import Counter
from collections.abc import Sequence

from stoker import Pool
from stoker_cli.stack.part import Part
from stoker_cli.stack.placement import Place
from stoker_schemas.config import Settings
from stoker_schemas.hardware import default_gpu_gib, use_only
from stoker_workers.core.reaper import Reaper
from stoker_workers.core.worker import CANNOT_LOAD

log = logging.getLogger(__name__)


class _Worker(Part):
    def __init__(self, model: str, command: Sequence[str], place: Place, reaper: Reaper, env: dict[str, str]) -> None:
        budget = [] if place.budget_gib is None else ["--budget-gib", str(place.budget_gib)]
        env = env | use_only(place.gpus)
        super().__init__(f"A worker for {model}", [*command, "--model", model, *budget], reaper, env=env)
        self.place = place

    def start(self) -> None:
        super().start()
        if self.process and self.place.cores:
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(self.process.pid, self.place.cores)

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
            serving.append(_Worker(model, self._command, place, self._reaper, self._env))
            serving[-1].start()
        if len(serving) <= pool.desired_workers:
            self._needed_at[model] = now
        elif now - self._needed_at[model] >= config.idle_seconds:
            log.info("Draining an idle worker for %s", model)
            leaving.append(serving.pop())
            leaving[-1].ask_to_stop()

    def drain(self) -> list[Part]:
        """Ask every worker to stop, and return them."""
        workers = [*self.parts, *itertools.chain(*self._leaving.values())]
        for worker in workers:
            worker.ask_to_stop()
        return workers
