"""A worker process: load one model, serve its pool, and leave without costing a job anything."""

import asyncio
import contextlib
import logging
import os
import secrets
import socket
import sys
import time
from concurrent.futures import Future
from functools import partial
from typing import NoReturn

import psutil
import uvloop

from stoker_schemas.changes import LiveConfig
from stoker_schemas.codec import storable
from stoker_schemas.config import Settings
from stoker_schemas.config_loader import ConfigError
from stoker_store.fleet import Instructions, WorkerRow
from stoker_store.runtime.loops import Tasks, until_stored
from stoker_store.runtime.process import listen
from stoker_store.store import Store
from stoker_workers.core.attempt import Attempt
from stoker_workers.core.config_watch import ConfigWatch, read_config
from stoker_workers.core.health import serving_health
from stoker_workers.core.heartbeat import Heartbeat
from stoker_workers.core.orders import CANNOT_LOAD, RESTART, Launch, Orders, first
from stoker_workers.core.preflight import Preflight, before_download, preflight, with_sleep_mode
from stoker_workers.core.preload import forks_its_engine, is_warm, warm_up
from stoker_workers.core.reaper import Reaper
from stoker_workers.core.serving import Serving
from stoker_workers.forking import children
from stoker_workers.memory import measured
from stoker_workers.memory.locks import turn_to_load
from stoker_workers.registry import runner_class
from stoker_workers.runner import Runner, Setup

log = logging.getLogger(__name__)

_RESUMED_ID = "STOKER_RESUMED_WORKER"
# Asleep, weights are in pinned RAM, of which PyTorch rounds each piece up to a power of two.
_PINNED_PER_GIB = 1.5


def new_worker_id(model: str) -> str:
    return f"{model}-{secrets.token_hex(4)}"


def serve(settings: Settings, model: str, health_port: int | None, launch: Launch) -> None:
    worker_id = os.environ.pop(_RESUMED_ID, None) or launch.id or new_worker_id(model)
    environment, began = dict(os.environ), time.monotonic()
    live = asyncio.run(read_config(settings, model))
    me = WorkerRow(worker_id, model, socket.gethostname(), os.getpid(), settings.models[model].slots)
    listener = listen(settings.health_host, health_port, "--health-port") if health_port else None

    def health() -> contextlib.AbstractContextManager[None]:
        return serving_health(listener, me) if listener else contextlib.nullcontext()

    checked = None
    if forks_its_engine(settings, model) and not launch.download_only:
        if not is_warm(settings, model):
            log.info("Model %s: importing the engine", model)
            with health():
                checked = uvloop.run(warm_up(settings, me, launch.budget_gib))
        children.keep_a_copy()

    async def main() -> NoReturn:
        worker, code = _Worker(settings, live, me, launch, checked, began), 1
        try:
            code = await worker.run()
        except Exception:
            log.exception("Worker %s failed", me.id)
        logging.shutdown()
        if code == RESTART and not launch.supervised:
            _start_again(environment | ({_RESUMED_ID: me.id} if worker.orders.resume.is_set() else {}))
        # Celery's threads and an engine that is still loading cannot be joined. The reaper clears up.
        os._exit(code)

    with health():
        uvloop.run(main())


def _start_again(environment: dict[str, str]) -> NoReturn:
    """In place of this process, so that whatever runs it sees no exit."""
    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with contextlib.suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(descendants, timeout=5)
    os.execve(sys.executable, sys.orig_argv, environment)


class _Worker:
    def __init__(
        self,
        settings: Settings,
        live: LiveConfig,
        me: WorkerRow,
        launch: Launch,
        checked: Future[Preflight] | None,
        began: float,
    ) -> None:
        """`checked` is the outcome of a preflight that has been run already."""
        self._settings, self._me, self._config = settings, me, settings.models[me.model]
        self._launch, self._checked, self._began = launch, checked, began
        # The heartbeat opens the other one.
        self._store = Store(settings, connections=settings.worker_connections - 1)
        self._changes = ConfigWatch(self._store, settings, live, me.model)
        self.orders = Orders()
        self._tasks = Tasks()
        self._attempts: dict[str, Attempt] = {}
        self._sleep_gib: float | None = None
        self._said_at = self._moved_at = time.monotonic()
        # Only held: a reaper that is dropped ends the worker's children.
        self._reaper = Reaper()
        self._heartbeat = Heartbeat(settings, me, self._attempts, self._on_instructions)

    async def run(self) -> int:
        purpose = ", to download the model" if self._launch.download_only else ""
        self._heartbeat.note("started", f"On {self._me.host}{purpose}.")
        stop, outdated = self.orders.stop, self._changes.outdated
        try:
            loading = self._tasks.start(self._load())
            while not (loading.done() or stop.is_set() or outdated.is_set()):
                await first(loading, stop.wait(), outdated.wait(), timeout=1)
                if self._me.detail and time.monotonic() > self._said_at + 15:
                    self._say(self._me.detail)
                if time.monotonic() > self._moved_at + (limit := self._changes.config.load_seconds):
                    await self._cannot_load(
                        f"It made no progress for {limit:g} s (load_seconds) at: {self._me.detail}."
                    )
                    return CANNOT_LOAD
            if not loading.done():
                return 0 if stop.is_set() else RESTART
            if (runner := loading.result()) is None:
                return CANNOT_LOAD
            return 0 if self._launch.download_only else await self._serve(runner)
        finally:
            self._heartbeat.note("stopped", "Its model's settings have changed." if outdated.is_set() else None)
            await asyncio.to_thread(self._heartbeat.leave)
            await asyncio.to_thread(self._store.tickets.close)
            await asyncio.to_thread(self._store.tracer.close)

    def _on_instructions(self, instructions: Instructions) -> None:
        self.orders.note_drain(instructions.drain_requested)
        self._changes.notice(instructions.config_version)

    async def _load(self) -> Runner | None:
        me, fleet, launch = self._me, self._store.fleet, self._launch
        try:
            self._say("checking the machine")
            if self._checked:
                checked = self._checked.result()
            else:
                check = before_download if launch.download_only else partial(preflight, budget_gib=launch.budget_gib)
                checked = await asyncio.to_thread(check, self._settings, me.model)
            config, budget = checked.config, checked.budget
            me.memory = [] if launch.download_only else [held.model_dump() for held in checked.memory()]
            if launch.may_sleep:
                self._sleep_gib = _PINNED_PER_GIB * checked.survey.need.weights * checked.survey.need.cards
                config = with_sleep_mode(config) if checked.survey.need.uses_vllm else config
            self._say("importing the engine")
            runner_type = await asyncio.to_thread(runner_class, config, checked.survey.need.is_encoder_decoder)
            setup = Setup(
                name=me.model,
                config=config,
                say=self._say,
                debug=self._settings.log_level == "debug",
                memory_gib=budget.own_gib if budget else None,
                llama_server=self._settings.llama_server,
            )
            runner = runner_type(setup)
            await runner.prefetch_weights()
            if launch.download_only:
                return runner
            async with turn_to_load(self._say):
                facts = await runner.load()
        except Exception as error:
            reason = str(error) if isinstance(error, ConfigError) else f"{type(error).__name__}: {error}"
            await self._cannot_load(reason, traceback=not isinstance(error, ConfigError))
            return None
        if budget:
            measured.remember(checked.survey, budget, facts.limits)
        await until_stored(lambda: fleet.model_loaded(me.model, self._config, facts, config.source))
        self._changes.follow_with(runner, facts.limits)
        me.model_revision, me.detail = facts.revision, None
        seconds = time.monotonic() - self._began
        log.info("Worker %s has loaded %s in %.0f s", me.id, config.source, seconds)
        self._heartbeat.note("loaded", f"In {seconds:.0f} s.")
        return runner

    async def _cannot_load(self, reason: str, traceback: bool = False) -> None:
        log.error("Model %s cannot be loaded: %s", self._me.model, reason, exc_info=traceback)
        self._heartbeat.note("failed", reason)
        await until_stored(lambda: self._store.fleet.model_failed(self._me.model, self._config.source, reason))

    def _say(self, detail: str) -> None:
        if self._me.state != "loading":
            # As when an adapter is downloaded beside running jobs.
            return
        if storable(detail, 200) != self._me.detail:
            self._moved_at = time.monotonic()
        step_changed = detail.split()[:1] != (self._me.detail or "").split()[:1]
        self._me.detail = storable(detail, 200)
        if step_changed or time.monotonic() > self._said_at + 5:
            self._said_at = time.monotonic()
            log.info("Model %s: %s (%.0f s)", self._me.model, self._me.detail, self._said_at - self._began)

    async def _serve(self, runner: Runner) -> int:
        serving = Serving(
            store=self._store,
            settings=self._settings,
            me=self._me,
            runner=runner,
            attempts=self._attempts,
            changes=self._changes,
            orders=self.orders,
            heartbeat=self._heartbeat,
            sleep_gib=self._sleep_gib,
        )
        return await serving.run()
