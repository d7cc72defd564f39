"""A Redis of a test's own, and a way to fill it."""

import contextlib

from stoker_cli.stack.servers import Redis, free_port
from tests.support.cluster import reaper, revive


@contextlib.contextmanager
def own_redis(folder):
    server = Redis(folder, free_port(), "secret", reaper())
    revive(server)
    try:
        yield server
    finally:
        server.stop()


@contextlib.contextmanager
def full(admin, room=None, policy="noeviction"):
    """Leave Redis this many more bytes, which may be negative, or else none whatever it deletes."""
    limit = 1 if room is None else admin.info("memory")["used_memory"] + room
    admin.config_set("maxmemory-policy", policy, "maxmemory", limit)
    try:
        yield
    finally:
        admin.config_set("maxmemory", 0)
