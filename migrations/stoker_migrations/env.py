"""Alembic's entry point. `stoker migrate` lends its connection; the `alembic` command reads STOKER_DATABASE_URL."""

import os

from alembic import context
from sqlalchemy import Connection, create_engine

from stoker_store.postgres.database import driver_url
from stoker_store.postgres.revision import VERSION_TABLE
from stoker_store.postgres.tables import metadata


def _run(connection: Connection) -> None:
    context.configure(
        connection=connection,
        target_metadata=metadata,
        compare_server_default=True,
        version_table=connection.execute(VERSION_TABLE).one().name,
    )
    with context.begin_transaction():
        context.run_migrations()


if lent := context.config.attributes.get("connection"):
    _run(lent)
else:
    with create_engine(driver_url(os.environ["STOKER_DATABASE_URL"]), isolation_level="AUTOCOMMIT").connect() as own:
        _run(own)
