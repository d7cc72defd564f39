"""Shows at once that a worker's process is gone: the kernel closes its sockets, and Redis drops its subscription.

A presence is the name of one such subscription: the worker's id, and a number that each new connection raises.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Callable
from typing import Any, NoReturn

from redis import RedisError, ResponseError

from stoker_store.redis.connection import RedisConnection

log = logging.getLogger(__name__)

_TIMEOUT = 1.5
# Often, so that the worker learns of a connection that only Redis's end has closed before a keeper acts on it.
_PING_SECONDS = 0.25
_RETRY_SECONDS = 0.25
_FAILURES = (RedisError, OSError, TimeoutError)


def worker_of(presence: str) -> str:
    return presence.rpartition(":")[0]


class Presences:
    """Uses bare connections, because the client's own reconnect silently and so hide gaps."""

    def __init__(self, connection: RedisConnection) -> None:
        self._pool = connection.redis.connection_pool
        # Channels ignore the database number, so they carry it.
        self._prefix = f"{connection.prefix}:{connection.url.db}:present:"
        self._watching: Any = None

    async def hold(self, worker_id: str, on_change: Callable[[str | None], None]) -> None:
        """Stay subscribed for ever. `on_change` gets each new presence, and None when it is lost."""
        connection: Any = None
        try:
            for number in itertools.count(1):
                presence = f"{worker_id}:{number}"
                failed, connection = connection, self._pool.make_connection()
                try:
                    subscribed = await _subscribe(connection, self._prefix + presence)
                finally:
                    # Only now: a connection that timed out because this process was busy still shows that it lives.
                    await _close(failed)
                if subscribed:
                    on_change(presence)
                    with contextlib.suppress(*_FAILURES):
                        await _ping_for_ever(connection)
                    on_change(None)
                else:
                    await asyncio.sleep(_RETRY_SECONDS)
        finally:
            await _close(connection)

    async def read(self) -> list[str] | None:
        """Every worker's presence, or None after a gap. Two lists with no None between come from one connection."""
        self._watching = self._watching or self._pool.make_connection()
        try:
            channels = await _ask(self._watching, "PUBSUB", "CHANNELS", f"{self._prefix}*")
        except _FAILURES as error:
            if isinstance(error, ResponseError) and self._watching.is_connected:
                # Not every Redis allows the command. Leases then find the dead.
                log.debug("Redis does not list its channels: %s", error)
                return []
            await self.close()
            return None
        return [channel.removeprefix(self._prefix) for channel in channels]

    async def close(self) -> None:
        connection, self._watching = self._watching, None
        await _close(connection)


async def _ask(connection: Any, *command: str) -> Any:
    async with asyncio.timeout(_TIMEOUT):
        await connection.send_command(*command, check_health=False)
        return await connection.read_response(disconnect_on_error=False)


async def _subscribe(connection: Any, channel: str) -> bool:
    try:
        await _ask(connection, "SUBSCRIBE", channel)
    except _FAILURES:
        return False
    return True


async def _ping_for_ever(connection: Any) -> NoReturn:
    while True:
        # Nothing is published here, so this only waits for the connection to close.
        await connection.read_response(timeout=_PING_SECONDS)
        await _ask(connection, "PING")


async def _close(connection: Any) -> None:
    if connection:
        with contextlib.suppress(*_FAILURES):
            await connection.disconnect(nowait=True)
