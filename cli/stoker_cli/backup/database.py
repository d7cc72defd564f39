"""Dumps and loads a database with PostgreSQL's own programs."""

import contextlib
import functools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from stoker_cli.stack import programs
from stoker_cli.stack.servers import Postgres, free_port
from stoker_schemas.config_loader import ConfigError
from stoker_workers.core.reaper import Reaper

# These describe processes, and none of those is there after a restore.
_LEFT_EMPTY = ("workers", "replicas", "leases")
# Long enough to replay the log of a crash, or to write out a whole restore.
_START_OR_STOP_SECONDS = 1800

Connection = psycopg.Connection[Any]

# A reaper that is dropped ends every process that was started after it.
_reaper = functools.cache(Reaper)


@contextlib.contextmanager
def own_postgres(folder: Path, password: str) -> Iterator[str]:
    """Runs a data folder's server, on a port where no worker looks for it. Gives its URL."""
    server = Postgres(folder, free_port(), password, _reaper())
    server.start()
    try:
        server.await_ready(server.answers, _START_OR_STOP_SECONDS)
        yield server.url
    finally:
        server.stop(_START_OR_STOP_SECONDS)


@contextlib.contextmanager
def transaction(url: str, isolation: psycopg.IsolationLevel | None = None) -> Iterator[Connection]:
    """One that may stay open for as long as a backup takes."""
    try:
        with psycopg.connect(**_parameters(url)) as connection:
            connection.isolation_level = isolation
            connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL statement_timeout = 0")
            yield connection
    except psycopg.Error as error:
        raise ConfigError(f"Postgres failed: {str(error).strip().splitlines()[0]}") from None


def value_of(connection: Connection, query: str) -> Any:
    return connection.execute(query).fetchall()[0][0]


def major_of(connection: Connection) -> int:
    return connection.info.server_version // 10_000


def dump(url: str, snapshot: Connection, target: IO[bytes]) -> None:
    """Write the database as the transaction `snapshot` sees it."""
    flags = ["--format=custom", f"--snapshot={value_of(snapshot, 'SELECT pg_export_snapshot()')}"]
    flags += [f"--exclude-table-data={table}" for table in _LEFT_EMPTY]
    with _running("pg_dump", major_of(snapshot), url, flags, stdout=subprocess.PIPE) as process:
        assert process.stdout
        shutil.copyfileobj(process.stdout, target)


def load(url: str, major: int, source: IO[bytes]) -> None:
    """All of it or nothing."""
    flags = ["--single-transaction", "--no-owner", "--no-privileges", "--no-tablespaces"]
    with _running("pg_restore", major, url, flags, stdin=subprocess.PIPE) as process:
        assert process.stdin
        # If it has stopped reading, its exit status and its message say why.
        with contextlib.suppress(BrokenPipeError), process.stdin:
            shutil.copyfileobj(source, process.stdin)


@contextlib.contextmanager
def _running(program: str, major: int, url: str, flags: list[str], **pipes: Any) -> Iterator[subprocess.Popen[bytes]]:
    """The program is of the server's own version, since a newer one sends settings that an older server refuses."""
    parameters = _parameters(url)
    # Anyone can read a command line.
    secret = {"PGPASSWORD": parameters.pop("password")} if "password" in parameters else {}
    path = programs.postgres_folder(major) / program
    if not path.exists():
        raise ConfigError(f"There is no {path}. Install PostgreSQL {major}'s client programs.")
    command = [str(path), "--no-password", f"--dbname={make_conninfo(**parameters)}", *flags]
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        with subprocess.Popen(command, env=os.environ | secret, stderr=errors, **pipes) as process:
            try:
                yield process
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            errors.seek(0)
            raise ConfigError(errors.readline().strip() or f"{program} exited with status {process.returncode}.")


def _parameters(url: str) -> dict[str, Any]:
    try:
        return {"connect_timeout": 10} | conninfo_to_dict(url.replace("+psycopg", "", 1))
    except psycopg.Error:
        # The library's message would quote the URL, password and all.
        raise ConfigError("database_url cannot be read. Correct it, and escape its password.") from None
