"""Alembic revisions. They are numbered 1, 2, 3, and each must let the release before it keep running."""

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection, NullPool, create_engine, exc, text

from stoker_store.postgres.database import DatabaseUnavailable, driver_url
from stoker_store.postgres.tables import SCHEMA_REVISION

_MIGRATION_LOCK = 0x53544B4D


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "stoker_migrations:")
    return config


def migrate(database_url: str) -> tuple[int, int]:
    """Bring the schema up to date. Safe to run from many places at once. Returns the revisions before and after."""
    engine = create_engine(driver_url(database_url), poolclass=NullPool, connect_args={"connect_timeout": 5})
    try:
        with engine.begin() as connection:
            connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
            before = _revision(connection)
            if before < SCHEMA_REVISION:
                # Better to fail and be run again than to queue the whole service behind a lock.
                connection.execute(text("SET LOCAL lock_timeout = '5s'"))
                command.upgrade(alembic_config(connection), "head")
            return before, _revision(connection)
    except exc.OperationalError as error:
        raise DatabaseUnavailable(f"Could not migrate: {str(error.orig).splitlines()[0]}") from error


def _revision(connection: Connection) -> int:
    if not connection.scalar(text("SELECT to_regclass('alembic_version')")):
        return 0
    return int(connection.scalar(text("SELECT version_num FROM alembic_version")) or 0)
