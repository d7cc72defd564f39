"""The Celery worker. Each ticket holds one of its threads while the event loop runs the job."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from celery.app.trace import setup_worker_optimizations
from celery.worker.consumer import Consumer

from stoker_schemas.config import Settings
from stoker_store.redis.tickets import TASK, celery_app, queue_name
from stoker_store.store import Store, required_url

log = logging.getLogger(__name__)

_DEAF_AFTER_TICKS = 5


class TicketConsumer:
    def __init__(
        self, store: Store, settings: Settings, model: str, serve: Callable[[], Coroutine[Any, Any, None]]
    ) -> None:
        self._store, self._model, self._serve = store, model, serve
        self._slots, self._queue = settings.models[model].slots, queue_name(settings.redis_prefix, model)
        self._loop = asyncio.get_running_loop()
        self._held = self._ignored_ticks = 0
        self._closed = False
        app = celery_app(required_url(settings, "redis_url"))

        @app.task(name=TASK, shared=False)
        def claim() -> None:
            asyncio.run_coroutine_threadsafe(self._hold(), self._loop).result()

        # As the `celery worker` command does. Without it, the pool's threads cannot find the task.
        setup_worker_optimizations(app)
        self._celery: Any = app.WorkController(
            pool_cls="threads",
            concurrency=self._slots,
            queues=[self._queue],
            consumer_cls=_EagerlyReconnecting,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        self._thread = threading.Thread(target=self._celery.start, name="celery", daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        """Take no more tickets. Those already in hand are kept."""
        self._closed = True
        self._celery.consumer.call_soon(self._celery.consumer.cancel_task_queue, self._queue)

    async def check_hearing(self) -> None:
        """Reconnect if tickets wait while slots are free. Celery has been seen to go deaf after Redis restarts."""
        ignored = not self._closed and self._held < self._slots and await self._store.tickets.waiting(self._model)
        self._ignored_ticks = self._ignored_ticks + 1 if ignored else 0
        if self._ignored_ticks >= _DEAF_AFTER_TICKS:
            log.warning("Tickets are waiting and none arrive. Reconnecting to Redis.")
            self._ignored_ticks = 0
            self._celery.consumer.call_soon(_drop_connection)

    async def _hold(self) -> None:
        self._held += 1
        self._ignored_ticks = 0
        try:
            await self._serve()
            if self._closed:
                # A thread that never comes free takes no more tickets from the other workers.
                await asyncio.Event().wait()
        finally:
            self._held -= 1


def _drop_connection() -> None:
    raise ConnectionResetError("deaf")


class _EagerlyReconnecting(Consumer):
    """Celery's own backoff grows to 30 s."""

    def ensure_connected(self, conn: Any) -> Any:
        quick = {"interval_start": 0.2, "interval_step": 0, "interval_max": 0.2}
        return conn.ensure_connection(max_retries=None, **quick)
