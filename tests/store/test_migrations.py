"""Migrations on a database that is shared, that grants too little, or whose last migration was cut short."""

import secrets

import pytest

from stoker_migrations import migrate
from stoker_schemas.config import Settings
from stoker_schemas.config_loader import ConfigError
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.postgres.tables import SCHEMA_REVISION
from stoker_store.store import Store
from tests.support.tables import fill_ended, sql


@pytest.fixture
def empty(servers):
    return servers.new_database("template0")


@pytest.fixture
async def store_at(servers):
    stores = []

    def make(url):
        stores.append(Store(Settings(**servers.settings(database_url=url))))
        return stores[-1]

    yield make
    for store in stores:
        await store.close()


def new_role(url):
    """Its name, and the URL by which it logs in."""
    role = f"role_{secrets.token_hex(4)}"
    sql(url, f"CREATE ROLE {role} LOGIN PASSWORD 'secret'")
    return role, url.replace("//stoker:", f"//{role}:")


@pytest.mark.parametrize("theirs", ["ae1027a6acf", "3", "999"])
async def test_another_applications_revision_is_neither_taken_for_ours_nor_changed(empty, store_at, theirs):
    sql(empty, f"CREATE TABLE alembic_version AS SELECT '{theirs}'::varchar(32) AS version_num")
    queries = store_at(empty).queries
    assert await queries.schema_revision() == 0
    assert [migrate(empty), migrate(empty)] == [(0, SCHEMA_REVISION), (SCHEMA_REVISION, SCHEMA_REVISION)]
    assert await queries.schema_revision() == SCHEMA_REVISION
    assert sql(empty, "TABLE alembic_version") == [(theirs,)]


def test_another_applications_row_in_our_version_table_is_named(servers):
    url = servers.new_database()
    sql(url, "UPDATE alembic_version SET version_num = '7'; INSERT INTO alembic_version VALUES ('ae1027a6acf')")
    with pytest.raises(ConfigError, match=r"ae1027a6acf.*Another application"):
        migrate(url)


def test_another_applications_table_is_named_and_a_schema_of_our_own_avoids_it(empty):
    sql(empty, "CREATE TABLE jobs (title text)")
    with pytest.raises(ConfigError, match=r'"jobs" already exists.*a schema of its own'):
        migrate(empty)
    role, url = new_role(empty)
    sql(empty, f"CREATE SCHEMA {role} AUTHORIZATION {role}")
    assert migrate(url) == (0, SCHEMA_REVISION)
    assert sql(empty, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("jobs",)]


@pytest.mark.slow
def test_a_missing_right_is_named_with_the_grant_that_gives_it(empty):
    role, url = new_role(empty)
    with pytest.raises(ConfigError, match="permission denied for schema public") as refusal:
        migrate(url)
    sql(empty, "GRANT" + str(refusal.value).partition("GRANT")[2].rstrip(".").replace("the_role", role))
    assert migrate(url) == (0, SCHEMA_REVISION)


async def test_a_role_that_may_not_read_the_tables_is_told_so(servers, store_at):
    _, url = new_role(servers.new_database())
    with pytest.raises(DatabaseUnavailable, match="lacks a right: permission denied for table jobs"):
        await store_at(url).queries.running()


def test_the_migration_that_builds_indexes_can_be_cut_short_and_run_again(servers, monkeypatch):
    monkeypatch.setattr("stoker_migrations.SCHEMA_REVISION", 8)
    migrate(url := servers.new_database("template0"))
    fill_ended(url, 100)
    sql(url, "UPDATE alembic_version SET version_num = '7'")
    sql(url, "UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'jobs_ended'::regclass")
    assert migrate(url) == (7, 8)
    assert sql(url, "SELECT FROM pg_index WHERE NOT indisvalid") == []
    assert sql(url, "SELECT sum(jobs) FROM group_counts") == sql(url, "SELECT count(group_name) FROM jobs")
