"""The connection to Redis. Once a call fails, others like it fail at once, until a probe finds Redis well again."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

from redis import OutOfMemoryError, ReadOnlyError, RedisError, ResponseError
from redis.asyncio import BlockingConnectionPool, Connection, Redis, SSLConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from stoker_store.redis.url import RedisUrl

log = logging.getLogger(__name__)
T = TypeVar("T")

_TIMEOUT = 1.5
_PROBE_SECONDS = 0.2
_CHECK_SECONDS = 1
# A fault that returns within this time is the same one, and is not logged again.
_CALM_SECONDS = 10
_EVICTING_SECONDS = 60
# A full Redis counts as well again once it has this much room, or the next event would fill it.
_HEADROOM_BYTES = 2**20
_FAILURES = (RedisError, OSError, TimeoutError)


class RedisDown(Exception):
    """Redis did not answer, or refused. The command may or may not have run."""


class Cause(StrEnum):
    DOWN = "down"
    FULL = "full"
    READ_ONLY = "read_only"
    REFUSING = "refusing"
    """For another reason, such as a failing disk or a missing permission."""
    EVICTING = "evicting"
    """Full, but it makes room by dropping keys, so it is still used."""


_WORDS = {
    Cause.DOWN: "unavailable",
    Cause.FULL: "full",
    Cause.READ_ONLY: "read-only",
    Cause.REFUSING: "refusing commands",
    Cause.EVICTING: "full, and evicts keys",
}


class Fault(NamedTuple):
    cause: Cause
    message: str
    """Redis's own, or the network's. It may name the host, and never holds the password."""

    def __str__(self) -> str:
        return f"Redis is {_WORDS[self.cause]} ({self.message})"


class RedisConnection:
    def __init__(self, url: str, prefix: str) -> None:
        self.prefix = prefix
        self.url = RedisUrl.parse(url)
        defaults: dict[str, Any] = {"max_connections": 16, "socket_timeout": None}
        pool = BlockingConnectionPool(
            connection_class=SSLConnection if self.url.tls else Connection,
            timeout=None,
            protocol=2,
            decode_responses=True,
            retry=Retry(NoBackoff(), 0),
            **defaults | self.url.arguments,
        )
        self.redis = Redis.from_pool(pool)
        self._check_key = f"{prefix}:check"
        self._failure: Fault | None = None
        self._probe: asyncio.Task[None] | None = None
        self._logged: set[Cause] = set()
        self._evicted_keys: int | None = None
        self._evicting: Fault | None = None
        self._evicting_until = 0.0

    @property
    def up(self) -> bool:
        """Redis takes writes."""
        return self._failure is None

    @property
    def reachable(self) -> bool:
        return self._failure is None or self._failure.cause is not Cause.DOWN

    @property
    def fault(self) -> Fault | None:
        return self._failure or self._evicting

    async def write(self, command: Callable[[], Awaitable[T]]) -> T:
        if not self.up:
            raise RedisDown
        return await self.call(command)

    async def call(self, command: Callable[[], Awaitable[T]]) -> T:
        """For a command that a full Redis still runs: one that reads, publishes or deletes."""
        if not self.reachable:
            raise RedisDown
        try:
            async with asyncio.timeout(_TIMEOUT):
                return await command()
        except _FAILURES as error:
            self._note_failure(error)
            raise RedisDown from error

    async def listen(self, channel: str, on_message: Callable[[str], None], on_subscribed: Callable[[], None]) -> None:
        """Stay subscribed for ever. `on_subscribed` runs each time that Redis confirms, so after every gap.

        Meanwhile `fault` is kept true, even in a process that has nothing to write.
        """
        checking = asyncio.create_task(self._check_for_ever())
        try:
            while True:
                try:
                    await self._listen(channel, on_message, on_subscribed)
                except _FAILURES as error:
                    self._note_failure(error)
                await asyncio.sleep(_PROBE_SECONDS / 4 if self.up else _PROBE_SECONDS)
                while not self.reachable:
                    await asyncio.sleep(_PROBE_SECONDS / 4)
        finally:
            checking.cancel()

    async def check(self) -> None:
        """Find out whether Redis takes writes, and whether it keeps them."""
        with contextlib.suppress(RedisDown):
            await self.write(lambda: self.redis.set(self._check_key, "", px=5000))
            self._note_evictions(await self.call(self._statistics))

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
                    raise TimeoutError("No answer to a ping")
                if pinged := reply is None:
                    await connection.send_command("PING", check_health=False)
                elif reply[0] == "message":
                    on_message(reply[2])
        finally:
            await connection.disconnect(nowait=True)

    async def _check_for_ever(self) -> None:
        while True:
            await self.check()
            await asyncio.sleep(_CHECK_SECONDS)

    async def _statistics(self) -> dict[str, Any]:
        try:
            statistics: dict[str, Any] = await self.redis.info("stats")
        except ResponseError:
            # Some managed servers keep INFO from their users.
            return {}
        return statistics

    def _note_evictions(self, statistics: dict[str, Any]) -> None:
        before, self._evicted_keys = self._evicted_keys, statistics.get("evicted_keys")
        if before is not None and (self._evicted_keys or 0) > before:
            known, self._evicting = self._evicting, Fault(Cause.EVICTING, f"evicted_keys:{self._evicted_keys}")
            self._evicting_until = time.monotonic() + _EVICTING_SECONDS
            if not known:
                log.warning("%s. No job is lost, but streams may go on by snapshots. Raise maxmemory.", self._evicting)
        elif self._evicting and time.monotonic() > self._evicting_until:
            self._evicting = None
            log.info("Redis has stopped evicting keys")

    def _note_failure(self, error: Exception) -> None:
        was_up, self._failure = self.up, Fault(_cause_of(error), self.url.explain(error))
        if self._failure.cause not in self._logged:
            self._logged.add(self._failure.cause)
            log.warning("%s; carrying on from Postgres", self._failure)
        if was_up:
            if self._probe:
                self._probe.cancel()
            self._probe = asyncio.create_task(self._await_recovery())

    async def _await_recovery(self) -> None:
        while not self.up:
            if self.reachable:
                await asyncio.sleep(_CHECK_SECONDS)
            try:
                async with asyncio.timeout(_TIMEOUT):
                    # After a failover the host's name leads to another server, but open connections do not.
                    await self.redis.connection_pool.disconnect(inuse_connections=False)
                    await self._write_with_headroom()
                self._failure = None
            except _FAILURES as error:
                self._note_failure(error)
                await asyncio.sleep(_PROBE_SECONDS)
        await asyncio.sleep(_CALM_SECONDS)
        self._logged.clear()
        log.info("Redis has been well again for %d s", _CALM_SECONDS)

    async def _write_with_headroom(self) -> None:
        # Redis refuses a write only if it is over its limit already, so the second one tells.
        key, pipeline = self._check_key, self.redis.pipeline(transaction=False)
        pipeline.setrange(key, _HEADROOM_BYTES, "x")
        pipeline.set(key, "", px=5000)
        pipeline.delete(key)
        for reply in await pipeline.execute(raise_on_error=False):
            if isinstance(reply, Exception):
                raise reply


def _cause_of(error: Exception) -> Cause:
    if not isinstance(error, ResponseError):
        return Cause.DOWN
    # Before Redis 7, an error inside a script has only its text to tell it by.
    if isinstance(error, OutOfMemoryError) or "OOM command" in str(error):
        return Cause.FULL
    return Cause.READ_ONLY if isinstance(error, ReadOnlyError) or "READONLY" in str(error) else Cause.REFUSING
