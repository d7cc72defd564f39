"""The warm processes that the workers of `stoker up` are forked from."""

import contextlib
import logging
import os
import signal
import time
from collections.abc import Iterator, Mapping, Sequence

from stoker_cli.stack.placement import Place
from stoker_schemas.config import Settings
from stoker_schemas.hardware import use_only
from stoker_schemas.model_config import ModelConfig
from stoker_workers.core.preload import preload_for
from stoker_workers.forking.client import CannotFork, ForkServer

log = logging.getLogger(__name__)

_RESTART_SECONDS = 5


@contextlib.contextmanager
def on_cores(cores: Sequence[int]) -> Iterator[None]:
    """Confines this thread, and with it the processes that it starts meanwhile. Empty for any."""
    if not cores:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


class WarmProcess:
    def __init__(self, modules: Sequence[str], env: dict[str, str], cores: Sequence[int], seconds: float) -> None:
        """Its imports may take `seconds`."""
        self.env, self._modules, self._cores, self._seconds = env, modules, cores, seconds
        self.server: ForkServer | None = None
        self._started_at = self._start_at = 0.0

    def importing(self) -> bool:
        """Starts it if that is due. Once this is false, `server` is ready, or None."""
        now = time.monotonic()
        if self.server is None and now >= self._start_at:
            with on_cores(self._cores):
                self.server, self._started_at = ForkServer.start(self._modules, self.env), now
        try:
            if self.server is None or self.server.ready():
                return False
            if now > self._started_at + self._seconds:
                raise CannotFork(f"its imports took more than {self._seconds:g} s (load_seconds)")
        except CannotFork as error:
            self._give_up(error)
            return False
        return True

    def stop(self) -> None:
        if self.server:
            self.server.close()
        self.server = None

    def _give_up(self, error: CannotFork) -> None:
        assert self.server
        # Anything else would only happen again.
        if self.server.process.poll() == -signal.SIGKILL:
            log.warning("A warm process was killed. Starting it again in %g s.", _RESTART_SECONDS)
            self._start_at = time.monotonic() + _RESTART_SECONDS
        else:
            log.warning("Some workers will start as new programs, which is slower: %s.", error)
            self._start_at = float("inf")
        self.stop()


class WarmProcesses:
    """Libraries read variables, look at cards and count cores as they are imported. So workers share a warm process
    only if they agree in all three."""

    def __init__(self, settings: Settings, env: Mapping[str, str]) -> None:
        self._settings, self._env = settings, env
        self._processes: dict[object, WarmProcess] = {}

    def for_worker(self, config: ModelConfig, place: Place) -> WarmProcess:
        with on_cores(place.cores):
            modules, variables = preload_for(config, self._settings)
        env = {**variables, **self._env, **use_only(place.gpus)}
        new = WarmProcess(("stoker_cli.main", *modules), env, place.cores, config.load_seconds)
        return self._processes.setdefault((modules, frozenset(env.items()), len(place.cores)), new)

    def keep_warm(self) -> None:
        """One at a time, so that the imports for a worker that is wanted now keep most of the machine."""
        started_first = sorted(self._processes.values(), key=lambda process: process.server is None)
        for process in started_first:
            if process.importing():
                return

    def stop(self) -> None:
        for process in self._processes.values():
            process.stop()
