"""A worker imports its engine once: in the warm process that it is forked from, or else before it does anything."""

import asyncio
import contextlib
import os
import pkgutil
import signal
import sys
import threading
from concurrent.futures import Future

from stoker_schemas.config import Settings
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.model_config import ModelConfig
from stoker_store.fleet import WorkerRow
from stoker_workers.checks.packages import lacks_engine
from stoker_workers.core.heartbeat import Heartbeat
from stoker_workers.core.preflight import Preflight, preflight
from stoker_workers.forking.preload import Preload
from stoker_workers.forking.server import import_for_good
from stoker_workers.forking.variables import set_defaults_late

_WORKER_MODULES = ("stoker_workers.core.worker", "celery.apps.worker")


def preload_for(config: ModelConfig, settings: Settings) -> Preload:
    """On the cores that this thread may use. An operator's own code is never imported, nor any library for it."""
    if config.runs_own_code or lacks_engine(config) or not (function := config.spec.preload):
        return Preload(_WORKER_MODULES)
    modules, variables = pkgutil.resolve_name(function)(config, settings.log_level == "debug")
    return Preload((*_WORKER_MODULES, *modules), variables)


def forks_its_engine(settings: Settings, model: str) -> bool:
    config = settings.models[model]
    return settings.fast_starts and sys.platform == "linux" and config.spec.uses_vllm and not config.runner


def is_warm(settings: Settings, model: str) -> bool:
    return all(name in sys.modules for name in preload_for(settings.models[model], settings).modules)


async def warm_up(settings: Settings, me: WorkerRow, budget_gib: float | None) -> Future[Preflight]:
    """Checks the machine and imports, with a heartbeat. It then has no thread left, so that the process can fork."""
    checked: Future[Preflight] = Future()
    stop, limit = asyncio.Event(), settings.models[me.model].load_seconds
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    heartbeat = Heartbeat(settings, me, {})
    thread = threading.Thread(target=_check_and_import, args=(settings, me, budget_gib, checked), daemon=True)
    thread.start()
    try:
        async with asyncio.timeout(limit):
            while thread.is_alive() and not stop.is_set():
                await asyncio.sleep(0.05)
    except TimeoutError:
        checked = Future()
        checked.set_exception(ConfigError(f"It made no progress for {limit:g} s (load_seconds) at: {me.detail}."))
    await asyncio.to_thread(heartbeat.leave)
    if stop.is_set():
        os._exit(0)
    return checked


def _check_and_import(settings: Settings, me: WorkerRow, budget_gib: float | None, checked: Future[Preflight]) -> None:
    try:
        me.detail = "checking the machine"
        checked.set_result(found := preflight(settings, me.model, budget_gib))
    except Exception as error:
        checked.set_exception(error)
        return
    # The load meets any error again and reports it, for a bad source without this wait.
    if not found.survey.error:
        me.detail = "importing the engine"
        modules, variables = preload_for(settings.models[me.model], settings)
        set_defaults_late(variables)
        with contextlib.suppress(Exception):
            import_for_good(modules)
