"""Keeps large inputs and results out of the statements that handle many jobs, and moves them one job at a time.

Otherwise one tenant's large job would make every job that shares a statement with it wait, or time out.
"""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from typing import Any, Protocol
from weakref import WeakValueDictionary

from sqlalchemy import Executable, text

from stoker_schemas.codec import Json, dumps
from stoker_store.jobs.rows import FIELDS, JobRow
from stoker_store.postgres.database import Database
from stoker_store.postgres.grouping import LARGE_BYTES

# The rows of one statement share this between their inputs, and as much between their results.
_STATEMENT_BYTES = 2 * 2**20
SLOW_BYTES_PER_SECOND = 500_000.0
"""A statement that moves large values gets as much more time as they would take at this speed."""
_INPUT, _RESULT = ("input",), ("result", "checkpoint", "details")


def _size(columns: Sequence[str], measure: str = "octet_length({}::text)") -> str:
    return " + ".join(f"coalesce({measure.format(column)}, 0)" for column in columns)


def _exceeds_share(columns: Sequence[str], compression: str = "1") -> str:
    # The stored size comes first, since it is known without reading the value. But the value may be compressed.
    stored = _size(columns, "pg_column_size({})")
    return f"CASE WHEN ({stored}) * {compression} > byte_share THEN true ELSE {_size(columns)} > byte_share END"


# Megabytes of one letter are stored in 50 KB, and measuring them would slow each statement that reads their job.
_INPUT_IS_LARGE = _exceeds_share(_INPUT, "CASE WHEN pg_column_compression(input) IS NULL THEN 1 ELSE 8 END")


def _unless_omitted(column: str) -> str:
    if column in _INPUT:
        return f"CASE WHEN input_omitted THEN '{{}}' ELSE {column} END AS {column}"
    return f"CASE WHEN NOT result_omitted THEN {column} END AS {column}" if column in _RESULT else column


_ROW = ", ".join([*map(_unless_omitted, FIELDS), "input_omitted", "result_omitted"])


def without_large_values(source: str, *more: str) -> str:
    """A SELECT of the fields of `JobRow`, and then of `more`, from a CTE or a subquery that has the job's columns."""
    # OFFSET keeps the planner from measuring a value again for each column that depends on its size.
    return f"""SELECT {", ".join([_ROW, *more])} FROM (
        SELECT *, {_INPUT_IS_LARGE} AS input_omitted, {_exceeds_share(_RESULT)} AS result_omitted FROM (
            SELECT *, least({LARGE_BYTES}, {_STATEMENT_BYTES} / count(*) OVER ()) AS byte_share FROM {source} AS source
        ) AS shared OFFSET 0
    ) AS measured"""


_SIZES = text(f"SELECT {_size(_INPUT)}, {_size(_RESULT)} FROM jobs WHERE id = :id")
_LOAD = text(f"""
    SELECT {_ROW} FROM jobs, (VALUES (CAST(:omit_input AS bool), false)) AS wanted (input_omitted, result_omitted)
    WHERE id = :id
""")


class Sized(Protocol):
    @property
    def tenant(self) -> str: ...

    @property
    def size(self) -> int: ...


class LargeValues:
    """Large values use one connection at a time, so the others stay free. Tenants take turns at it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._bytes_per_second = SLOW_BYTES_PER_SECOND
        self._connection = asyncio.Lock()
        self._tenants: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def load(self, row: JobRow) -> JobRow | None:
        """The row itself if it is whole. Otherwise a whole one, as the job is now, or None if it has been deleted."""
        if row.whole:
            return row
        if not (sizes := await self._database.fetch(_SIZES, id=row.id)):
            return None
        input_bytes, result_bytes = sizes[0]
        size = result_bytes + (input_bytes if row.input_omitted else 0)
        parameters = {"id": row.id, "omit_input": not row.input_omitted}
        if size > LARGE_BYTES:
            found = await self._transfer(_LOAD, row.tenant, size, parameters)
        else:
            # It was omitted only because its statement had many rows.
            found = await self._fetch(_LOAD, size, parameters)
        if not found:
            return None
        loaded = JobRow(*found[0])
        loaded.fill_from(row)
        return loaded

    async def write(self, statement: Executable, name: str, jobs: Sequence[Sized], **parameters: Any) -> Sequence[Any]:
        """Run a statement that takes these jobs as JSON, in the parameter `name`."""
        encoded = parameters[name] = dumps(jobs)
        largest = max(jobs, key=lambda job: job.size, default=None)
        if largest and largest.size > LARGE_BYTES:
            return await self._transfer(statement, largest.tenant, len(encoded), parameters)
        return await self._fetch(statement, len(encoded), parameters)

    async def _transfer(self, statement: Executable, tenant: str, size: int, parameters: Json) -> Sequence[Any]:
        async def run(turn: contextlib.AsyncExitStack) -> Sequence[Any]:
            async with turn:
                began = time.monotonic()
                try:
                    return await self._fetch(statement, size, parameters)
                finally:
                    self._note_speed(size / max(0.001, time.monotonic() - began))

        async with contextlib.AsyncExitStack() as turn:
            # Only one of each tenant's transfers is in line for the connection, which is what makes the turns.
            await turn.enter_async_context(self._tenants.setdefault(tenant, asyncio.Lock()))
            await turn.enter_async_context(self._connection)
            # A statement outlives a caller that is cancelled, so it keeps the turn.
            running = asyncio.create_task(run(turn.pop_all()))
        running.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(running)

    async def _fetch(self, statement: Executable, size: int, parameters: Json) -> Sequence[Any]:
        # With a fixed timeout, a large enough value could never be moved.
        timeout = self._database.timeout + size / self._bytes_per_second
        return await self._database.fetch(statement, timeout=timeout, **parameters)

    def _note_speed(self, bytes_per_second: float) -> None:
        """Over a link that is slower than expected, each try gets up to twice as long as the last."""
        expected = max(bytes_per_second, self._bytes_per_second) / 2
        self._bytes_per_second = min(SLOW_BYTES_PER_SECOND, expected)
