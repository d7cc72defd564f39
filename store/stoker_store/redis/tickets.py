"""Tickets: Celery messages that each tell a pool's workers to claim one job.

A ticket names no job, so a lost, late or doubled one does no harm. The keeper tops them up every second.
"""

import logging
import math
import queue
import threading
import time
from collections import Counter
from typing import TYPE_CHECKING, Any

from stoker_store.redis.connection import RedisConnection
from stoker_store.redis.url import RedisUrl

if TYPE_CHECKING:
    from celery import Celery

log = logging.getLogger(__name__)

TASK = "stoker.claim"
MAX_WAITING = 5000
_OWN_QUEUE_SECONDS = 60
# By then `RedisConnection` has noticed any fault that is not Celery's alone.
_WARN_AFTER_SECONDS = 5
# Celery replaces its own module as it is imported, and a thread that waited for that import would get the old one.
_importing = threading.Lock()


def queue_name(prefix: str, model: str) -> str:
    return f"{prefix}:tickets:{model}"


def own_queue_name(prefix: str, worker: str) -> str:
    return f"{prefix}:tickets-for:{worker}"


def celery_app(redis_url: str) -> "Celery":
    # Late, so that an API process answers before this is imported. It sends its first ticket from a thread.
    with _importing:
        from celery import Celery

    url = RedisUrl.parse(redis_url)
    app = Celery("stoker", set_as_current=False, fixups=[])
    app.conf.update(
        # In parts, since Celery would read a URL by rules of its own.
        broker_transport="redis",
        broker_read_url=url.host,
        broker_write_url=url.host,
        broker_port=url.port,
        broker_vhost=str(url.db),
        broker_user=url.username,
        broker_password=url.password,
        broker_use_ssl=url.tls,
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
            **url.tuning,
        },
    )
    return app


class Tickets:
    def __init__(self, redis_url: str, connection: RedisConnection) -> None:
        self._url = redis_url
        self._connection = connection
        self._wanted: queue.SimpleQueue[tuple[str, int] | None] = queue.SimpleQueue()
        self._failing_since: float | None = None
        # Publishing blocks, and on a frozen Redis it blocks for seconds.
        self._thread = threading.Thread(target=self._send_for_ever, name="tickets", daemon=True)
        self._thread.start()

    def send(self, model: str, count: int = 1) -> None:
        """Returns at once, and never fails."""
        if self._connection.up:
            self._wanted.put((queue_name(self._connection.prefix, model), count))

    def send_to(self, worker: str) -> None:
        """One for that worker alone."""
        if self._connection.up:
            self._wanted.put((own_queue_name(self._connection.prefix, worker), 1))

    async def waiting(self, model: str) -> int:
        name = queue_name(self._connection.prefix, model)
        return await self._connection.call(lambda: self._connection.redis.llen(name))

    async def top_up(self, model: str, claimable: int) -> int:
        """Make the waiting tickets as many as the claimable jobs. Returns how many were missing."""
        waiting = await self.waiting(model) if claimable else 0
        if missing := max(0, min(claimable, MAX_WAITING) - waiting):
            self.send(model, missing)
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
            for name, count in filter(None, wanted):
                counts[name] += count
            # The second try is for a connection that Redis closed while it was idle.
            for _ in range(2 if counts else 0):
                try:
                    producer = producer or self._connect(app)
                    self._publish(producer, counts)
                    self._failing_since = None
                    break
                except Exception as error:
                    self._note_failure(error)
                    if producer:
                        producer.connection.collect(socket_timeout=0.1)
                    producer = None
            if None in wanted:
                if producer:
                    producer.connection.release()
                return

    def _note_failure(self, error: Exception) -> None:
        self._failing_since = self._failing_since or time.monotonic()
        if self._connection.up and time.monotonic() > self._failing_since + _WARN_AFTER_SECONDS:
            log.warning("Celery cannot send tickets (%s), so jobs start late", self._connection.url.explain(error))
            # Once, until it has worked again.
            self._failing_since = math.inf

    def _connect(self, app: "Celery") -> Any:
        connection: Any = app.connection_for_write()
        connection.ensure_connection(max_retries=0)
        return connection.Producer(auto_declare=False)

    def _publish(self, producer: Any, counts: Counter[str]) -> None:
        redis = producer.channel.client
        # The keeper feeds a queue that is at its cap, so Redis does not grow with the backlog.
        room = {name: MAX_WAITING - redis.llen(name) for name in counts}
        with producer.batch():
            for name, count in counts.items():
                for _ in range(min(count, room[name])):
                    # Celery's message protocol 2, with nothing but what a ticket needs.
                    producer.publish(
                        "[[],{},{}]",
                        routing_key=name,
                        headers={"task": TASK, "id": f"{time.time_ns():x}-{id(self):x}"},
                        content_type="application/json",
                        content_encoding="utf-8",
                    )
        for name in counts:
            if name.startswith(own_queue_name(self._connection.prefix, "")):
                # Its worker may be gone.
                redis.expire(name, _OWN_QUEUE_SECONDS)
