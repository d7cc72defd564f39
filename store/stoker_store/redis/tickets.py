"""Tickets: Celery messages that each tell a pool's workers to claim one job.

A ticket names no job, so a lost, late or doubled one does no harm. The keeper tops them up every second.
"""

import logging
import queue
import threading
import time
from collections import Counter
from typing import TYPE_CHECKING, Any

from stoker_store.redis.connection import RedisConnection

if TYPE_CHECKING:
    from celery import Celery

log = logging.getLogger(__name__)

TASK = "stoker.claim"
MAX_WAITING = 5000


def queue_name(prefix: str, model: str) -> str:
    return f"{prefix}:tickets:{model}"


def celery_app(redis_url: str) -> "Celery":
    # Late, so that an API process answers before this is imported. It sends its first ticket from a thread.
    from celery import Celery

    app = Celery("stoker", broker=redis_url, set_as_current=False, fixups=[])
    app.conf.update(
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        task_acks_late=True,
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_remote_control=False,
        worker_disable_rate_limits=True,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        broker_transport_options={
            # The keeper replaces lost tickets, so Redis need not track unacknowledged ones or redeliver them.
            "ack_emulation": False,
            "priority_steps": [0],
            "socket_timeout": 3,
            "socket_connect_timeout": 2,
            "health_check_interval": 3,
        },
    )
    return app


class Tickets:
    def __init__(self, redis_url: str, connection: RedisConnection) -> None:
        self._url, self._connection = redis_url, connection
        self._wanted: queue.SimpleQueue[tuple[str, int] | None] = queue.SimpleQueue()
        self._full: set[str] = set()
        # Publishing blocks, and on a frozen Redis it blocks for seconds.
        self._thread = threading.Thread(target=self._send_for_ever, name="tickets", daemon=True)
        self._thread.start()

    def send(self, model: str, count: int = 1) -> None:
        """Returns at once, and never fails."""
        if self._connection.up and model not in self._full:
            self._wanted.put((model, count))

    async def waiting(self, model: str) -> int:
        name = queue_name(self._connection.prefix, model)
        return await self._connection.call(lambda: self._connection.redis.llen(name))

    async def top_up(self, model: str, claimable: int) -> int:
        """Make the waiting tickets as many as the claimable jobs. Returns how many were missing."""
        waiting = await self.waiting(model) if claimable else 0
        # While the queue is past the cap, this pass alone feeds it, so Redis does not grow with the backlog.
        (self._full.add if claimable >= MAX_WAITING else self._full.discard)(model)
        if missing := max(0, min(claimable, MAX_WAITING) - waiting):
            self._wanted.put((model, missing))
        return missing

    def close(self) -> None:
        self._wanted.put(None)
        self._thread.join(timeout=1)

    def _send_for_ever(self) -> None:
        app = celery_app(self._url)
        producer: Any = None
        while True:
            wanted = [self._wanted.get()]
            wanted += [self._wanted.get() for _ in range(self._wanted.qsize())]
            counts: Counter[str] = Counter()
            for model, count in filter(None, wanted):
                counts[model] += count
            # The second try is for a connection that Redis closed while it was idle.
            for _ in range(2 if counts else 0):
                try:
                    producer = producer or self._connect(app)
                    self._publish(producer, counts)
                    break
                except Exception as error:
                    log.debug("Tickets were not sent: %r", error)
                    if producer:
                        producer.connection.collect(socket_timeout=0.1)
                    producer = None
            if None in wanted:
                if producer:
                    producer.connection.release()
                return

    def _connect(self, app: "Celery") -> Any:
        connection: Any = app.connection_for_write()
        connection.ensure_connection(max_retries=0)
        return connection.Producer(auto_declare=False)

    def _publish(self, producer: Any, counts: Counter[str]) -> None:
        with producer.batch():
            for model, count in counts.items():
                for _ in range(min(count, MAX_WAITING)):
                    # Celery's message protocol 2, with nothing but what a ticket needs.
                    producer.publish(
                        "[[],{},{}]",
                        routing_key=queue_name(self._connection.prefix, model),
                        headers={"task": TASK, "id": f"{time.time_ns():x}-{id(self):x}"},
                        content_type="application/json",
                        content_encoding="utf-8",
                    )
