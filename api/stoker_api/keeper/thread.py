"""Gives the keeper a thread, an event loop and connections of its own, so that a busy API cannot hold it up."""

import asyncio
import concurrent.futures
import logging
import threading
from collections.abc import Callable

from stoker_api.keeper.keeper import Keeper
from stoker_api.models.health import KeeperStatus
from stoker_schemas.config import Settings
from stoker_store.replicas import Survey

log = logging.getLogger(__name__)

# With Postgres out of reach, the leader's lease is left to lapse.
_STOP_SECONDS = 3


class KeeperThread:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.status = KeeperStatus()
        self._stop: concurrent.futures.Future[None] = concurrent.futures.Future()

    def start(self, on_due: Callable[[Survey], None]) -> None:
        """`on_due` is called on the caller's event loop, when batches, workflows or waiting jobs are due."""
        loop = asyncio.get_running_loop()

        def tell_api(survey: Survey) -> None:
            if not self._stop.done():
                loop.call_soon_threadsafe(on_due, survey)

        self._thread = threading.Thread(target=asyncio.run, args=[self._run(tell_api)], name="keeper", daemon=True)
        self._thread.start()

    async def stop(self) -> None:
        self._stop.set_result(None)
        await asyncio.to_thread(self._thread.join, _STOP_SECONDS)

    async def _run(self, on_due: Callable[[Survey], None]) -> None:
        try:
            async with Keeper(self._settings, self.status, on_due).running():
                await asyncio.wrap_future(self._stop)
        except Exception:
            log.exception("The keeper has stopped")
            self.status.failing_steps = ("thread",)
