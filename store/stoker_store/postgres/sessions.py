"""Gives each statement its settings, on a connection of its own to Postgres or through a pooler."""

import select
from datetime import UTC, datetime
from typing import Any, Self

from psycopg import AsyncClientCursor, AsyncConnection
from psycopg.abc import Buffer
from psycopg.rows import TupleRow
from psycopg.types.datetime import TimestamptzLoader

_SETTINGS = {
    # A queue's size swings faster than its statistics, and a plan made for an empty table must still use the indexes.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
    "timezone": "'UTC'",
    # Planning takes longer than running most statements, and no parameter would change a plan.
    "plan_cache_mode": "force_generic_plan",
}

# Whatever the server's default is. At a stricter level, a statement that waits for a row fails instead of rereading it.
_ISOLATION = "'read committed'"


class Session:
    """One connection. Behind a pooler, each statement may run in another server session, which others share."""

    def __init__(self, connection: AsyncConnection[Any]) -> None:
        self._connection = connection
        self._limits: dict[str, str] = {}
        self._pooled = False

    async def start(self, timeout: float) -> None:
        # A pooler greets its client with a process id of its own making.
        cursor = await self._connection.execute("SELECT pg_backend_pid()")
        self._pooled = await cursor.fetchone() != (self._connection.info.backend_pid,)
        if self._pooled:
            self._connection.prepare_threshold = None
            self._connection.adapters.register_loader("timestamptz", _UtcLoader)
        else:
            await self._connection.execute(_set("SESSION", _SETTINGS | {"default_transaction_isolation": _ISOLATION}))
        await self.limit_time(timeout)

    async def limit_time(self, timeout: float) -> None:
        """Have the server stop the next statements just after their caller would give up."""
        duration = f"'{int(timeout) + 1}s'"
        # The second ends a statement whose client has stopped reading, which would otherwise keep its locks.
        limits = {"statement_timeout": duration, "tcp_user_timeout": duration}
        if limits == self._limits:
            return
        if self._pooled:
            settings = {"transaction_isolation": _ISOLATION} | _SETTINGS | limits
            self._connection.cursor_factory = _cursor_with(_set("LOCAL", settings))
        else:
            await self._connection.execute(_set("SESSION", limits), prepare=False)
        self._limits = limits

    def was_closed(self) -> bool:
        """A server says nothing on an idle connection but goodbye. Looking costs no round trip."""
        poll = select.poll()
        poll.register(self._connection.fileno(), select.POLLIN)
        return bool(poll.poll(0))


class _UtcLoader(TimestamptzLoader):
    """The driver would give times in the zone of the server's session, which a pooler's other clients share."""

    def load(self, data: Buffer) -> datetime:
        return super().load(data).astimezone(UTC)


def _set(scope: str, settings: dict[str, str]) -> bytes:
    return "".join(f"SET {scope} {name} = {value}; " for name, value in settings.items()).encode()


def _cursor_with(settings: bytes) -> type[AsyncClientCursor[TupleRow]]:
    class Cursor(AsyncClientCursor[TupleRow]):
        """Sends the settings and the statement as one message, which the server runs as one transaction."""

        async def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
            await super().execute(settings + query.encode(), params, **options)
            return await self.set_result(-1)

    return Cursor
