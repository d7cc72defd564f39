"""The connection to Redis. Once a call fails, the rest fail at once until Redis answers a ping again."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from redis import RedisError
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

log = logging.getLogger(__name__)
T = TypeVar("T")

_TIMEOUT = 1.5
_PROBE_SECONDS = 0.2
_FAILURES = (RedisError, OSError, TimeoutError)


class RedisDown(Exception):
    """Redis did not answer. The command may or may not have run."""


class RedisConnection:
    def __init__(self, url: str, prefix: str) -> None:
        self.prefix = prefix
        pool = BlockingConnectionPool.from_url(
            url,
            max_connections=16,
            timeout=None,
            socket_timeout=None,
            protocol=2,
            decode_responses=True,
            retry=Retry(NoBackoff(), 0),
        )
        self.redis = Redis.from_pool(pool)
        self._probe: asyncio.Task[None] | None = None

    @property
    def up(self) -> bool:
        return self._probe is None

    async def call(self, command: Callable[[], Awaitable[T]]) -> T:
        if not self.up:
            raise RedisDown
        try:
            async with asyncio.timeout(_TIMEOUT):
                return await command()
        except _FAILURES as error:
            self._mark_down(error)
            raise RedisDown from error

    async def listen(self, channel: str, on_message: Callable[[str], None], on_subscribed: Callable[[], None]) -> None:
        """Stay subscribed for ever. `on_subscribed` runs each time that Redis confirms, so after every gap."""
        while True:
            try:
                await self._listen(channel, on_message, on_subscribed)
            except _FAILURES as error:
                self._mark_down(error)
            while not self.up:
                await asyncio.sleep(_PROBE_SECONDS / 4)

    async def close(self) -> None:
        if self._probe:
            self._probe.cancel()
        await self.redis.aclose()

    async def _listen(self, channel: str, on_message: Callable[[str], None], on_subscribed: Callable[[], None]) -> None:
        # A bare connection, because the client's own pub/sub reconnects silently and so hides gaps.
        connection = self.redis.connection_pool.make_connection()
        try:
            async with asyncio.timeout(_TIMEOUT):
                await connection.send_command("SUBSCRIBE", channel)
                await connection.read_response()
            on_subscribed()
            pinged = False
            while True:
                reply: Any = await connection.read_response(timeout=_TIMEOUT)
                if reply is None and pinged:
                    raise TimeoutError("no answer to a ping")
                if pinged := reply is None:
                    await connection.send_command("PING")
                elif reply[0] == "message":
                    on_message(reply[2])
        finally:
            await connection.disconnect(nowait=True)

    def _mark_down(self, error: Exception) -> None:
        if self.up:
            log.warning("Redis is unavailable (%r); carrying on from Postgres", error)
            self._probe = asyncio.create_task(self._await_recovery())

    async def _await_recovery(self) -> None:
        await self.redis.connection_pool.disconnect(inuse_connections=False)
        while True:
            try:
                async with asyncio.timeout(_TIMEOUT):
                    await self.redis.ping()
            except _FAILURES:
                await asyncio.sleep(_PROBE_SECONDS)
            else:
                self._probe = None
                log.info("Redis is back")
                return
