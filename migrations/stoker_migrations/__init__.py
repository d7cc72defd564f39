"""Alembic revisions. They are numbered 1, 2, 3, and each must let the release before it keep running.

Each runs in a transaction of its own, unless it sets `transactional = False`.
"""

import contextlib
import time
from collections.abc import Iterator

from alembic import command
from alembic.config import Config
from alembic.script import Script, ScriptDirectory
from alembic.util import CommandError
from psycopg import errors
from sqlalchemy import Connection, Engine, NullPool, create_engine, exc, text

from stoker_schemas.config_loader import ConfigError
from stoker_store.postgres.database import DatabaseUnavailable, driver_url
from stoker_store.postgres.revision import VERSION_TABLE, revision_in
from stoker_store.postgres.tables import SCHEMA_REVISION

# Every release holds the first for a transaction. The second is held for a whole run.
_TRANSACTION_LOCK, _RUN_LOCK = 0x53544B4D, 0x53544B52

_NEEDS_RIGHTS = (
    "The role in database_url must own Stoker's tables, and have the CREATE right on their schema: "
    "GRANT USAGE, CREATE ON SCHEMA public TO the_role."
)
_NAME_IS_TAKEN = "Another application seems to use that name. Give Stoker a database or a schema of its own."
_ADVICE = {
    errors.InsufficientPrivilege: _NEEDS_RIGHTS,
    errors.InvalidSchemaName: _NEEDS_RIGHTS,
    errors.DuplicateTable: _NAME_IS_TAKEN,
    errors.DuplicateFunction: _NAME_IS_TAKEN,
    errors.ReadOnlySqlTransaction: "database_url must lead to the primary server.",
}


def alembic_config(connection: Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "stoker_migrations:")
    return config


def revision_of(connection: Connection) -> int:
    """0 for a database without Stoker's schema."""
    table = connection.execute(VERSION_TABLE).one()
    return int(connection.scalar(revision_in(table.name))) if table.present else 0


def migrate(database_url: str) -> tuple[int, int]:
    """Bring the schema up to date. Safe to run from many places at once. Returns the revisions before and after."""
    # A pooler may not keep prepared statements.
    url = driver_url(database_url, connect_timeout=5)
    engine = create_engine(url, poolclass=NullPool, connect_args={"prepare_threshold": None})
    try:
        with _one_run_at_a_time(engine):
            with engine.connect() as connection:
                before = revision_of(connection)
            scripts = ScriptDirectory.from_config(alembic_config())
            for revision in range(before + 1, SCHEMA_REVISION + 1):
                _upgrade(engine, scripts.get_revision(str(revision)))
            return before, max(before, SCHEMA_REVISION)
    except CommandError as error:
        raise ConfigError(f"Could not migrate: {error} in the version table. {_NAME_IS_TAKEN}") from error
    except exc.DBAPIError as error:
        message = f"Could not migrate: {str(error.orig).splitlines()[0]}"
        for cause, advice in _ADVICE.items():
            if isinstance(error.orig, cause):
                raise ConfigError(f"{message}. {advice}") from error
        if isinstance(error, exc.OperationalError):
            raise DatabaseUnavailable(message) from error
        raise


@contextlib.contextmanager
def _one_run_at_a_time(engine: Engine) -> Iterator[None]:
    """A transaction's lock works through a pooler. It is polled, since an index build waits for waiting statements."""
    # As a simple query, it leaves no snapshot open, which the build would wait for too.
    try_lock = f"SELECT pg_try_advisory_xact_lock({_RUN_LOCK})"
    while True:
        with engine.begin() as connection:
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            if connection.exec_driver_sql(try_lock).scalar():
                yield
                return
        time.sleep(0.2)


def _upgrade(engine: Engine, script: Script) -> None:
    transactional = getattr(script.module, "transactional", True)
    with (engine if transactional else engine.execution_options(isolation_level="AUTOCOMMIT")).begin() as connection:
        if transactional:
            connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _TRANSACTION_LOCK})
            # Better to fail and be run again than to queue the whole service behind a lock.
            connection.execute(text("SET LOCAL lock_timeout = '5s'"))
        command.upgrade(alembic_config(connection), script.revision)
