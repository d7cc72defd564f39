"""Runs single statements on Postgres, and never waits long for a server that has gone quiet.

There are no open transactions: a frozen process can then hold no lock.
"""

import asyncio
import contextlib
import os
import socket
from collections.abc import Sequence
from typing import Any

from psycopg import errors
from sqlalchemy import URL, Executable, event, exc, make_url
from sqlalchemy.ext.asyncio import create_async_engine

from stoker_schemas.codec import dumps, loads
from stoker_schemas.errors import Code, Failure

# A queue's size swings faster than its statistics, and a plan made for an empty table must still use the indexes.
_SESSION = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; SET timezone = 'UTC'"
# Planning a claim takes longer than running it, and no parameter would change its plan.
_SESSION += "; SET plan_cache_mode = force_generic_plan"


class DatabaseUnavailable(Failure):
    """The statement may or may not have run."""

    def __init__(self, message: str, code: Code = Code.DATABASE_UNAVAILABLE) -> None:
        super().__init__(code, message)


def driver_url(url: str) -> URL:
    return make_url(url).set(drivername="postgresql+psycopg")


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
            connect_args={"connect_timeout": 2, "application_name": "stoker"},
        )
        event.listen(self._engine.sync_engine, "connect", _prepare_session)
        self._running: set[asyncio.Task[Any]] = set()

    async def fetch(
        self, statement: Executable, /, *, timeout: float | None = None, **parameters: Any
    ) -> Sequence[Any]:
        # Cancelling a query costs its connection, so a caller that leaves lets it run out.
        task = asyncio.create_task(self._fetch(statement, parameters, timeout or self.timeout))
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

    async def _fetch(self, statement: Executable, parameters: dict[str, Any], timeout: float) -> Sequence[Any]:
        try:
            async with self._engine.connect() as connection:
                driver: Any = (await connection.get_raw_connection()).driver_connection
                timer = asyncio.get_running_loop().call_later(timeout, _shut_down_socket, driver)
                try:
                    result = await connection.execute(statement, parameters)
                except exc.InternalError as error:
                    if not isinstance(error.orig, errors.ReadOnlySqlTransaction):
                        raise
                    # After a failover this connection leads to a standby, and a new one may not.
                    await connection.invalidate()
                    raise DatabaseUnavailable("Postgres is unavailable: it is read-only.") from error
                finally:
                    timer.cancel()
                return result.all() if result.returns_rows else ()
        except (exc.OperationalError, exc.InterfaceError, exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", None) or "no connection came free").partition("\n")[0]
            raise DatabaseUnavailable(f"Postgres is unavailable: {cause}") from error
        except exc.ProgrammingError as error:
            if isinstance(error.orig, errors.UndefinedTable | errors.UndefinedColumn):
                message = "The database's schema is older than this release. Run `stoker migrate`."
                raise DatabaseUnavailable(message, Code.SCHEMA_OUTDATED) from error
            raise


def _prepare_session(connection: Any, _: object) -> None:
    cursor = connection.cursor()
    cursor.execute(_SESSION)
    cursor.close()


def _shut_down_socket(driver: Any) -> None:
    """Fail the statement in flight. The driver's own cancel would wait for the same frozen server."""
    with contextlib.suppress(OSError, errors.Error), socket.socket(fileno=os.dup(driver.fileno())) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)
