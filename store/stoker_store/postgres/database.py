"""Runs single statements on Postgres, and never waits long for a server that has gone quiet.

There are no open transactions: a frozen process can then hold no lock.
"""

import asyncio
import contextlib
import os
import re
import socket
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit
from weakref import WeakValueDictionary

from psycopg import errors
from sqlalchemy import URL, Executable, event, exc, make_url
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.pool import ConnectionPoolEntry

from stoker_schemas.codec import dumps, loads
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.errors import Code, Failure
from stoker_store.postgres.sessions import Session

_HOST_LIST = re.compile(r"[^:]+://(?:[^:/]*(?::[^@]*)?@)?(?P<hosts>[^/?@]*,[^/?@]*)(?=[/?]|$)")
# Keepalives stop a firewall from forgetting an idle connection, and close one whose server has vanished.
_DEFAULTS = {"application_name": "stoker", "keepalives_idle": "30", "keepalives_interval": "5", "keepalives_count": "3"}


class DatabaseUnavailable(Failure):
    """The statement may or may not have run."""

    def __init__(self, message: str, code: Code = Code.DATABASE_UNAVAILABLE) -> None:
        super().__init__(code, message)


def driver_url(url: str, connect_timeout: int = 2) -> URL:
    """The URL's own parameters come before the defaults."""
    try:
        return _parse(url, _DEFAULTS | {"connect_timeout": str(connect_timeout)})
    except (ValueError, exc.ArgumentError):
        # The parsers' own messages may quote the password.
        form = "postgresql://user:password@host:5432/database, where several hosts have commas between them"
        raise ConfigError(f"database_url cannot be read. Its form is {form}.") from None


def _parse(url: str, defaults: dict[str, str]) -> URL:
    if several := _HOST_LIST.match(url):
        # SQLAlchemy takes several hosts only as parameters.
        servers = [urlsplit(f"//{server}") for server in several["hosts"].split(",")]
        defaults["host"] = ",".join(unquote(server.hostname or "") for server in servers)
        defaults["port"] = ",".join(str(server.port or 5432) for server in servers)
        defaults["target_session_attrs"] = "read-write"
        url = url[: several.start("hosts")] + url[several.end("hosts") :]
    parsed = make_url(url)
    return parsed.set(drivername="postgresql+psycopg", query=defaults | dict(parsed.query))


class Database:
    def __init__(self, url: str, connections: int = 8, timeout: float = 4) -> None:
        self.timeout = timeout
        self._engine = create_async_engine(
            driver_url(url),
            isolation_level="AUTOCOMMIT",
            pool_size=connections,
            max_overflow=0,
            pool_timeout=timeout,
            pool_use_lifo=True,
            pool_reset_on_return=None,
            skip_autocommit_rollback=True,
            hide_parameters=True,
            json_serializer=dumps,
            json_deserializer=loads,
            connect_args={"autocommit": True},
        )
        # Before SQLAlchemy's own first statements, which have no time limit.
        event.listen(self._engine.sync_engine, "connect", self._start_session, insert=True)
        event.listen(self._engine.sync_engine, "checkout", _replace_if_closed)
        self._running: set[asyncio.Task[Any]] = set()
        self._all_readers = asyncio.Semaphore(max(1, connections // 2))
        self._per_reader = max(1, connections // 4)
        self._readers: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def fetch(
        self, statement: Executable, /, *, timeout: float | None = None, reader: str | None = None, **parameters: Any
    ) -> Sequence[Any]:
        """`reader` is the tenant that asked for a listing. Those get half of the connections, and each a quarter."""
        async with contextlib.AsyncExitStack() as turn:
            if reader is not None:
                await self._await_turn(reader, turn)
            # Cancelling a query costs its connection, so a caller that leaves lets it run out.
            task = asyncio.create_task(self._fetch(statement, parameters, timeout or self.timeout, turn.pop_all()))
        self._running.add(task)
        task.add_done_callback(self._forget)
        return await asyncio.shield(task)

    async def aclose(self) -> None:
        await asyncio.gather(*self._running, return_exceptions=True)
        await self._engine.dispose()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            task.exception()

    async def _await_turn(self, reader: str, turn: contextlib.AsyncExitStack) -> None:
        own = self._readers.setdefault(reader, asyncio.Semaphore(self._per_reader))
        try:
            async with asyncio.timeout(self.timeout):
                await turn.enter_async_context(own)
                await turn.enter_async_context(self._all_readers)
        except TimeoutError:
            raise DatabaseUnavailable("Postgres is unavailable: too many listings are waiting for it.") from None

    def _start_session(self, connection: Any, entry: ConnectionPoolEntry) -> None:
        session = entry.info["session"] = Session(connection.driver_connection)
        with _time_limit(connection.driver_connection, self.timeout):
            connection.run_async(lambda _: session.start(self.timeout))

    async def _fetch(
        self, statement: Executable, parameters: dict[str, Any], timeout: float, turn: contextlib.AsyncExitStack
    ) -> Sequence[Any]:
        try:
            async with turn, self._engine.connect() as connection:
                raw = await connection.get_raw_connection()
                try:
                    with _time_limit(raw.driver_connection, timeout):
                        await raw.info["session"].limit_time(timeout)
                        result = await connection.execute(statement, parameters)
                except errors.OperationalError as error:
                    await connection.invalidate()
                    raise exc.OperationalError(None, None, error) from error
                except exc.InternalError as error:
                    if not isinstance(error.orig, errors.ReadOnlySqlTransaction):
                        raise
                    # After a failover this connection leads to a standby, and a new one may not.
                    await connection.invalidate()
                    raise DatabaseUnavailable("Postgres is unavailable: it is read-only.") from error
                return result.all() if result.returns_rows else ()
        except (exc.OperationalError, exc.InterfaceError, exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", None) or "no connection came free").partition("\n")[0]
            raise DatabaseUnavailable(f"Postgres is unavailable: {cause}") from error
        except exc.ProgrammingError as error:
            if isinstance(error.orig, errors.UndefinedTable | errors.UndefinedColumn | errors.UndefinedFunction):
                message = "The database's schema is older than this release. Run `stoker migrate`."
                raise DatabaseUnavailable(message, Code.SCHEMA_OUTDATED) from error
            if isinstance(error.orig, errors.InsufficientPrivilege):
                cause = str(error.orig).partition("\n")[0]
                raise DatabaseUnavailable(f"The role in database_url lacks a right: {cause}.") from error
            raise


def _replace_if_closed(_connection: object, entry: ConnectionPoolEntry, _proxy: object) -> None:
    if entry.info["session"].was_closed():
        raise exc.DisconnectionError


@contextlib.contextmanager
def _time_limit(driver: Any, seconds: float) -> Iterator[None]:
    expired = False

    def expire() -> None:
        nonlocal expired
        expired = True
        _shut_down_socket(driver)

    timer = asyncio.get_running_loop().call_later(seconds, expire)
    try:
        yield
    except (errors.OperationalError, exc.OperationalError) as error:
        if expired:
            raise errors.OperationalError(f"it gave no answer within {seconds:g} s.") from error
        raise
    finally:
        timer.cancel()


def _shut_down_socket(driver: Any) -> None:
    """Fail the statement in flight. The driver's own cancel would wait for the same frozen server."""
    with contextlib.suppress(OSError, errors.Error), socket.socket(fileno=os.dup(driver.fileno())) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)
