"""A worker process: load one model, serve its pool, and leave without costing a job anything."""

import asyncio
import contextlib
import gc
import logging
import os
import secrets
import signal
import socket
import time
from concurrent.futures import Future
from typing import Any, NoReturn

import uvloop

from stoker_schemas.base import suggestion
from stoker_schemas.codec import storable
from stoker_schemas.config import Settings
from stoker_schemas.config_loader import ConfigError
from stoker_store.fleet import WorkerRow
from stoker_store.runtime.loops import Tasks, every, until_stored
from stoker_store.runtime.process import listen
from stoker_store.store import Store
from stoker_workers.core.attempt import Attempt
from stoker_workers.core.checkpointer import Checkpointer
from stoker_workers.core.consumer import TicketConsumer
from stoker_workers.core.health import serving_health
from stoker_workers.core.heartbeat import Heartbeat
from stoker_workers.core.lifecycle import Lifecycle
from stoker_workers.core.preflight import Preflight, preflight
from stoker_workers.core.preload import forks_its_engine, is_warm, warm_up
from stoker_workers.core.reaper import Reaper
from stoker_workers.forking import children
from stoker_workers.memory import measured
from stoker_workers.memory.locks import turn_to_load
from stoker_workers.registry import runner_class
from stoker_workers.runner import EngineDead, Runner, Setup

log = logging.getLogger(__name__)

CANNOT_LOAD = 3
"""The exit status of a worker whose model did not load."""

# After this, what could not be handed back is left to the keeper.
_HAND_BACK_SECONDS = 30
_CLOSE_SECONDS = 5


def serve(settings: Settings, model: str, health_port: int | None = None, budget_gib: float | None = None) -> None:
    if model not in settings.models:
        known = f"Configured: {', '.join(settings.models)}.{suggestion(model, settings.models)}"
        raise ConfigError(f"There is no model {model!r}. {known}")
    host = socket.gethostname()
    me = WorkerRow(f"{model}-{secrets.token_hex(4)}", model, host, os.getpid(), settings.models[model].slots)
    listener = listen(settings.health_host, health_port, "--health-port") if health_port else None
    began, checked = time.monotonic(), None

    def health() -> contextlib.AbstractContextManager[None]:
        return serving_health(listener, me) if listener else contextlib.nullcontext()

    if forks_its_engine(settings, model):
        if not is_warm(settings, model):
            log.info("Model %s: importing the engine", model)
            with health():
                checked = uvloop.run(warm_up(settings, me, budget_gib))
        children.keep_a_copy()

    async def main() -> NoReturn:
        worker, code = _Worker(settings, me, budget_gib, checked, began), 1
        try:
            code = await worker.run()
        except Exception:
            log.exception("Worker %s failed", me.id)
        logging.shutdown()
        # Celery's threads and an engine that is still loading cannot be joined. The reaper clears up.
        os._exit(code)

    with health():
        uvloop.run(main())


class _Worker:
    def __init__(
        self,
        settings: Settings,
        me: WorkerRow,
        budget_gib: float | None,
        checked: Future[Preflight] | None,
        began: float,
    ) -> None:
        """`checked` is the outcome of a preflight that has been run already."""
        self._settings, self._me, self._config = settings, me, settings.models[me.model]
        self._budget_gib, self._checked, self._began = budget_gib, checked, began
        # The heartbeat opens the other one.
        self._store = Store(settings, connections=settings.worker_connections - 1)
        self._tasks = Tasks()
        self._attempts: dict[str, Attempt] = {}
        self._stop, self._hurry = asyncio.Event(), asyncio.Event()
        self._said_at = self._moved_at = time.monotonic()
        self._reaper = Reaper()

    async def run(self) -> int:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal)
        heartbeat = Heartbeat(self._settings, self._me, self._attempts)
        try:
            loading = self._tasks.start(self._load())
            while not (loading.done() or self._stop.is_set()):
                await _first(loading, self._stop.wait(), timeout=1)
                if self._me.detail and time.monotonic() > self._said_at + 15:
                    self._say(self._me.detail)
                if time.monotonic() > self._moved_at + (limit := self._config.load_seconds):
                    await self._cannot_load(
                        f"It made no progress for {limit:g} s (load_seconds) at: {self._me.detail}."
                    )
                    return CANNOT_LOAD
            if not loading.done():
                return 0
            return await self._serve(runner, heartbeat.drain_requested) if (runner := loading.result()) else CANNOT_LOAD
        finally:
            # Or the keeper would take a worker that gave its reason for one that died loading.
            self._me.state = "draining"
            await asyncio.to_thread(heartbeat.leave)
            await asyncio.to_thread(self._store.tickets.close)
            await asyncio.to_thread(self._store.tracer.close)

    def _on_signal(self) -> None:
        (self._hurry if self._stop.is_set() else self._stop).set()
        self._me.state = "draining"

    async def _load(self) -> Runner | None:
        me, fleet = self._me, self._store.fleet
        try:
            self._say("checking the machine")
            if self._checked:
                checked = self._checked.result()
            else:
                checked = await asyncio.to_thread(preflight, self._settings, me.model, self._budget_gib)
            config, budget = checked.config, checked.budget
            self._say("importing the engine")
            runner_type = await asyncio.to_thread(runner_class, config)
            debug = self._settings.log_level == "debug"
            runner = runner_type(
                Setup(me.model, config, self._say, debug, memory_gib=budget.own_gib if budget else None)
            )
            await runner.prefetch_weights()
            async with turn_to_load(self._say):
                facts = await runner.load()
        except Exception as error:
            reason = str(error) if isinstance(error, ConfigError) else f"{type(error).__name__}: {error}"
            await self._cannot_load(reason, traceback=not isinstance(error, ConfigError))
            return None
        if budget:
            measured.remember(checked.survey, budget, facts.limits)
        await until_stored(lambda: fleet.model_loaded(me.model, self._config, facts, config.source))
        me.model_revision, me.detail = facts.revision, None
        log.info("Worker %s has loaded %s in %.0f s", me.id, config.source, time.monotonic() - self._began)
        return runner

    async def _cannot_load(self, reason: str, traceback: bool = False) -> None:
        log.error("Model %s cannot be loaded: %s", self._me.model, reason, exc_info=traceback)
        await until_stored(lambda: self._store.fleet.model_failed(self._me.model, self._config.source, reason))

    def _say(self, detail: str) -> None:
        if storable(detail, 200) != self._me.detail:
            self._moved_at = time.monotonic()
        step_changed = detail.split()[:1] != (self._me.detail or "").split()[:1]
        self._me.detail = storable(detail, 200)
        if step_changed or time.monotonic() > self._said_at + 5:
            self._said_at = time.monotonic()
            log.info("Model %s: %s (%.0f s)", self._me.model, self._me.detail, self._said_at - self._began)

    async def _serve(self, runner: Runner, park: asyncio.Event) -> int:
        store, settings, tick = self._store, self._settings, self._settings.tick_seconds
        jobs = Lifecycle(store, settings, self._me, runner, self._attempts)
        consumer = TicketConsumer(store, settings, self._me.model, jobs.serve_ticket)

        async def check_engine() -> None:
            jobs.telemetry.share()
            try:
                self._me.engine = runner.check()
                jobs.check_for_stall()
            except EngineDead as error:
                jobs.crash(str(error))
            if not consumer.alive:
                self._stop.set()

        self._tasks.start(jobs.publisher.run())
        self._tasks.start(store.events.listen_for_nudges(jobs.on_nudge))
        self._tasks.start(every(tick, check_engine))
        self._tasks.start(every(tick, consumer.check_hearing))
        self._tasks.start(
            every(settings.checkpoint_seconds / 4, Checkpointer(store, settings, self._attempts).save_due)
        )
        gc.freeze()
        self._me.state = "ready"

        await _first(self._stop.wait(), jobs.crashed.wait(), park.wait())
        self._me.state, jobs.closed = "draining", True
        consumer.close()
        if jobs.crashed.is_set():
            log.error("Worker %s is handing its jobs back: %s", self._me.id, jobs.crash_cause)
        elif self._attempts:
            log.info("Draining for up to %g s. Jobs left: %d", self._config.drain_seconds, len(self._attempts))
        await _first(jobs.idle(), self._hurry.wait(), timeout=self._config.drain_seconds)
        jobs.hand_back()
        await _first(jobs.idle(), timeout=_HAND_BACK_SECONDS)
        await _first(runner.close(), timeout=_CLOSE_SECONDS)
        jobs.telemetry.share()
        if park.is_set() and not self._stop.is_set():
            # If it exited, whatever runs it would start it again.
            log.info("Worker %s is drained, and parked until it is stopped", self._me.id)
            await self._stop.wait()
            return 0
        return 1 if jobs.crashed.is_set() or not consumer.alive else 0


async def _first(*waits: Any, timeout: float | None = None) -> None:
    """Wait for one of these. Coroutines are then cancelled; tasks go on."""
    futures = [asyncio.ensure_future(wait) for wait in waits]
    await asyncio.wait(futures, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    for wait, future in zip(waits, futures, strict=True):
        if wait is not future:
            future.cancel()
