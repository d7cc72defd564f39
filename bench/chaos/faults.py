"""The faults. Each breaks one process, or one link to a server, and brings it back."""

import contextlib
import signal
import threading
import time
from collections import Counter

import redis

from tests.support.cluster import answers, frozen, kill
from tests.support.faults import down

KINDS = [
    *[("worker", fault) for fault in ("freeze", "kill", "drain", "freeze", "kill")],
    *[("API", fault) for fault in ("kill", "freeze")],
    *[("Redis", fault) for fault in ("kill", "freeze", "wipe", "fill")],
    *[("Postgres", fault) for fault in ("kill", "freeze")],
    *[("link", fault) for fault in ("cut to server", "cut from server", "slow")],
]
SLOW_BYTES_PER_SECOND = 200_000


class Faults:
    """Faults on different processes overlap."""

    def __init__(self, cluster, cables, rng, count):
        self.done, self._running = Counter(), {}
        servers = cluster.servers
        parts = {
            "worker": cluster.workers,
            "API": cluster.apis,
            "Redis": [servers.redis],
            "Postgres": [servers.postgres],
            "link": cables,
        }
        chosen = rng.sample([KINDS[index % len(KINDS)] for index in range(count)], count)
        # Some pauses are shorter than a lease, and most are longer.
        longest = 2.5 * cluster.settings.lease_seconds
        self.plan = [
            (kind, how, rng.choice(parts[kind]), rng.triangular(0.2, longest, longest)) for kind, how in chosen
        ]

    def start(self, kind, how, part, seconds):
        if earlier := self._running.get(part):
            earlier.join()
        self._running[part] = threading.Thread(target=self._inflict, args=(kind, how, part, seconds))
        self._running[part].start()

    def finish(self):
        for thread in self._running.values():
            thread.join()

    def _inflict(self, kind, how, part, seconds):
        if how == "freeze":
            with frozen(part):
                time.sleep(seconds)
        elif how == "wipe":
            with contextlib.closing(redis.Redis.from_url(part.url)) as connection:
                connection.flushall()
        elif how == "fill":
            with _full(part):
                time.sleep(seconds)
        elif how == "slow":
            part.limit(SLOW_BYTES_PER_SECOND)
            time.sleep(2 * seconds)
            part.limit(None)
        elif kind == "link":
            direction = part.to_server if how == "cut to server" else part.from_server
            direction.open.clear()
            time.sleep(seconds)
            direction.open.set()
        elif kind in ("Redis", "Postgres"):
            with down(part):
                time.sleep(seconds / 2)
        else:
            part.process.send_signal(signal.SIGTERM) if how == "drain" else kill(part)
            part.process.wait()
            part.start()
            part.await_ready(lambda: answers(f"{part.url}/healthz"))
        self.done[f"{kind} {how}"] += 1


@contextlib.contextmanager
def _full(server):
    with contextlib.closing(redis.Redis.from_url(server.url)) as connection:
        limit = connection.config_get("maxmemory")["maxmemory"]
        connection.config_set("maxmemory", 1)
        try:
            yield
        finally:
            connection.config_set("maxmemory", limit)
