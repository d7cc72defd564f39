"""The Celery worker. Each ticket holds one of its threads while the event loop runs the job.

Tickets make jobs start at once. Where none comes, as while Redis is down or full here or for the API, the worker finds
its jobs by looking in Postgres.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any

from celery.app.trace import setup_worker_optimizations
from celery.worker.consumer import Consumer
from kombu import Queue

from stoker_schemas.config import Settings
from stoker_store.fleet import WorkerRow
from stoker_store.redis.connection import RedisConnection
from stoker_store.redis.tickets import TASK, celery_app, own_queue_name, queue_name
from stoker_store.runtime.loops import Tasks, every
from stoker_store.store import Store, required_url

log = logging.getLogger(__name__)

_DEAF_AFTER_TICKS = 5
_LOOKS_PER_TICK = 4
_RECONNECT_SECONDS = 0.25


class TicketConsumer:
    def __init__(
        self, store: Store, settings: Settings, me: WorkerRow, serve: Callable[[], Coroutine[Any, Any, bool]]
    ) -> None:
        """`serve` claims one job, runs it, and says whether there was one."""
        self._store, self._model, self._serve = store, me.model, serve
        self._slots = settings.models[me.model].slots
        self._queues = [own_queue_name(settings.redis_prefix, me.id), queue_name(settings.redis_prefix, me.model)]
        self._loop = asyncio.get_running_loop()
        self._room = asyncio.Semaphore(self._slots)
        self._tickets = self._without_ticket = 0
        self._ignored_ticks = self._looks = 0
        self._warned = False
        self._open = asyncio.Event()
        self._open.set()
        app = celery_app(required_url(settings, "redis_url"))
        # A declared queue leaves a key in Redis for ever, and each worker's has a new name.
        app.conf.task_queues = [Queue(name, no_declare=True) for name in self._queues]

        @app.task(name=TASK, shared=False)
        def claim() -> None:
            asyncio.run_coroutine_threadsafe(self._hold(), self._loop).result()

        # As the `celery worker` command does. Without it, the pool's threads cannot find the task.
        setup_worker_optimizations(app)
        controller: Any
        controller = app.WorkController(
            pool_cls="threads",
            concurrency=self._slots,
            queues=self._queues,
            consumer_cls=_Reconnecting,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        self._consumer: Any = controller.consumer
        self._consumer.redis = store.redis
        self._thread = threading.Thread(target=controller.start, name="celery", daemon=True)
        self._thread.start()
        self._tasks = Tasks()
        self._tasks.start(every(settings.tick_seconds / _LOOKS_PER_TICK, self._look_in_postgres))

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        """Take no more tickets. Those already in hand are kept."""
        self._open.clear()
        for name in self._queues:
            self._consumer.call_soon(self._consumer.cancel_task_queue, name)

    def reopen(self) -> None:
        self._open.set()
        for name in self._queues:
            self._consumer.call_soon(self._consumer.add_task_queue, name)

    async def check_hearing(self) -> None:
        """Reconnect if tickets wait while threads are free. Celery has been seen to go deaf after Redis restarts."""
        listening = self._open.is_set() and self._tickets < self._slots and self._store.redis.up
        ignored = listening and await self._store.tickets.waiting(self._model)
        self._ignored_ticks = self._ignored_ticks + 1 if ignored else 0
        if self._ignored_ticks >= _DEAF_AFTER_TICKS:
            if not self._warned:
                log.warning("Tickets are waiting and none arrive (%s). Reconnecting.", self._consumer.last_error)
            self._ignored_ticks, self._warned = 0, True
            self._consumer.call_soon(_drop_connection)

    @property
    def _free_slots(self) -> int:
        """Below zero while tickets wait for slots that were filled without them."""
        return self._slots - self._tickets - self._without_ticket

    async def _hold(self) -> None:
        self._tickets += 1
        self._ignored_ticks, self._warned = 0, False
        try:
            async with self._room:
                await self._serve()
            # A thread that does not come free takes no more tickets from the other workers.
            await self._open.wait()
        finally:
            self._tickets -= 1

    async def _look_in_postgres(self) -> None:
        # Once a tick even while Redis is well here, since that says nothing of the API.
        self._looks += 1
        is_due = not self._store.redis.up or self._looks % _LOOKS_PER_TICK == 0
        if is_due and self._open.is_set() and self._free_slots > 0:
            waiting = await self._store.queries.claimable(self._model, self._free_slots)
            for _ in range(min(waiting, self._free_slots)):
                self._without_ticket += 1
                self._tasks.start(self._serve_without_ticket())

    async def _serve_without_ticket(self) -> None:
        """Keep one slot busy, until there are no more jobs or a ticket wants the slot."""
        try:
            async with self._room:
                while self._open.is_set() and self._free_slots >= 0 and await self._serve():
                    pass
        finally:
            self._without_ticket -= 1


def _drop_connection() -> None:
    raise ConnectionResetError("no error from Celery")


class _Reconnecting(Consumer):
    """Celery's own backoff grows to 30 s, and it has none for a Redis that answers and then refuses."""

    redis: RedisConnection
    last_error = "no error from Celery"

    def ensure_connected(self, conn: Any) -> Any:
        pause = {"interval_start": _RECONNECT_SECONDS, "interval_step": 0, "interval_max": _RECONNECT_SECONDS}
        return conn.ensure_connection(self._note_error, max_retries=None, **pause)

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        super().on_connection_error_after_connected(exc)
        self._await_redis(exc)

    def on_connection_error_before_connected(self, exc: Exception) -> None:
        self._await_redis(exc)

    def _await_redis(self, error: BaseException) -> None:
        self._note_error(error)
        time.sleep(_RECONNECT_SECONDS)
        while not self.redis.up:
            time.sleep(_RECONNECT_SECONDS / 4)

    def _note_error(self, error: BaseException, _interval: float = 0) -> None:
        self.last_error = self.redis.url.explain(error)
