"""Connections: several hosts, closed ones, time limits, and how many a process holds."""

import asyncio
import contextlib
from urllib.parse import urlsplit

import psutil
import psycopg
import pytest
from sqlalchemy import text

from stoker_cli.stack.servers import Postgres, free_port
from stoker_migrations import migrate
from stoker_schemas.config_loader import ConfigError
from stoker_store.jobs.rows import new_id
from stoker_store.jobs.transitions import NewJob
from stoker_store.postgres.database import Database, DatabaseUnavailable, driver_url
from tests.support.cluster import reaper, revive, scripted_model
from tests.support.scripted import script
from tests.support.tables import sql
from tests.support.waiting import until

OTHER_SESSIONS = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"


def opened(url, **options):
    return contextlib.aclosing(Database(url, **options))


async def value_of(database, expression, **options):
    return (await database.fetch(text(f"SELECT {expression}"), **options))[0][0]


@pytest.mark.parametrize(
    ("url", "hosts", "ports", "password"),
    [
        ("postgresql://me:secret@a:1,b/jobs", "a,b", "1,5432", "secret"),
        ("postgres://me:x,y%40z@[::1]:1,b:2/jobs?sslmode=require", "::1,b", "1,2", "x,y@z"),
        ("postgresql://a,b", "a,b", "5432,5432", None),
        ("postgresql://me:x,y@a/jobs", None, None, "x,y"),
    ],
)
def test_a_url_may_name_several_hosts(url, hosts, ports, password):
    parsed = driver_url(url)
    assert (parsed.query.get("host"), parsed.query.get("port"), parsed.password) == (hosts, ports, password)


@pytest.mark.parametrize("servers_part", ["a:port", "a:1,b:port", "a:1,[::1"])
def test_a_url_that_cannot_be_read_is_refused_without_showing_its_password(servers_part):
    with pytest.raises(ConfigError, match="database_url cannot be read") as refusal:
        driver_url(f"postgresql://me:secret@{servers_part}/jobs")
    assert "secret" not in str(refusal.value)


@pytest.fixture
def second_server(tmp_path):
    server = Postgres(tmp_path, free_port(), "secret", reaper(), fsync="off")
    revive(server)
    yield server
    server.stop()


@pytest.mark.slow
async def test_of_several_hosts_the_one_that_takes_writes_is_used_and_followed(servers, second_server):
    def set_read_only(server, value):
        sql(server.url, f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")

    name = servers.new_database("template0").rpartition("/")[2]
    sql(second_server.url, f"CREATE DATABASE {name}")
    first, second = (urlsplit(server.url).port for server in (servers.postgres, second_server))
    url = f"postgresql://stoker:secret@127.0.0.1:{first},127.0.0.1:{second}/{name}"
    set_read_only(servers.postgres, "on")
    migrate(url)
    async with opened(url) as database:
        assert await value_of(database, "inet_server_port()") == second

        # A server that is demoted keeps its connections.
        set_read_only(servers.postgres, "off")
        sql(second_server.url, "ALTER SYSTEM SET default_transaction_read_only = on")
        sql(second_server.url, "SELECT pg_reload_conf()")
        while await value_of(database, "current_setting('transaction_read_only')") == "off":
            await asyncio.sleep(0.02)
        with pytest.raises(DatabaseUnavailable, match="read-only"):
            await database.fetch(text("DELETE FROM jobs"))
        assert await value_of(database, "inet_server_port()") == first

    second_server.stop()
    async with opened(f"postgresql://stoker:secret@127.0.0.1:{second},127.0.0.1:{first}/{name}") as database:
        assert await value_of(database, "inet_server_port()") == first


@pytest.mark.slow
async def test_connections_that_the_server_closed_do_not_fail_the_next_submits(store, settings):
    def submit():
        return store.transitions.submit([NewJob(new_id("job"), "t", "generation", "scripted")])

    await asyncio.gather(*(submit() for _ in range(8)))
    closed = sql(settings.database_url, f"SELECT pg_terminate_backend(pid, 30000) {OTHER_SESSIONS}")
    assert len(closed) > 1
    assert [(await submit())[0].status for _ in closed] == ["queued"] * len(closed)


@pytest.mark.slow
async def test_the_server_stops_a_statement_whose_caller_has_given_up(settings, route):
    async with opened(route(settings.database_url), connections=1) as database:
        with pytest.raises(DatabaseUnavailable, match=r"no answer within 0\.5 s"):
            await value_of(database, "pg_sleep(100)", timeout=0.5)
        until(lambda: not sql(settings.database_url, f"SELECT {OTHER_SESSIONS} AND wait_event = 'PgSleep'"))
        limits = [await value_of(database, "current_setting('statement_timeout')", timeout=t) for t in (None, 30, None)]
    assert limits == ["5s", "31s", "5s"]


async def test_the_servers_own_defaults_do_not_change_what_a_statement_sees(settings, route):
    name = settings.database_url.rpartition("/")[2]
    for default in ("default_transaction_isolation = serializable", "timezone = 'Asia/Tokyo'"):
        sql(settings.database_url, f"ALTER DATABASE {name} SET {default}")
    async with opened(route(settings.database_url)) as database:
        assert await value_of(database, "current_setting('transaction_isolation')") == "read committed"
        moment = await value_of(database, "to_timestamp(0.5)")
    assert moment.isoformat() == "1970-01-01T00:00:00.500000+00:00"


async def test_slow_listings_leave_connections_for_other_tenants_and_for_submits(settings):
    def waiting():
        return len(sql(settings.database_url, f"SELECT {OTHER_SESSIONS} AND wait_event = 'advisory'"))

    def list_slowly(tenant):
        return [asyncio.create_task(value_of(database, "pg_advisory_xact_lock(1)", reader=tenant)) for _ in range(16)]

    async with opened(settings.database_url, timeout=60) as database:
        with psycopg.connect(settings.database_url) as holder:
            holder.execute("SELECT pg_advisory_xact_lock(1)")
            listings = list_slowly("a")
            await asyncio.to_thread(until, waiting)
            assert await value_of(database, "1", reader="b") == 1
            listings += list_slowly("b") + list_slowly("c") + list_slowly("d")
            await asyncio.to_thread(until, lambda: waiting() >= 4)
            assert (await value_of(database, "1"), waiting()) == (1, 4)
        await asyncio.gather(*listings)


@pytest.mark.slow
def test_a_busy_worker_holds_three_connections_and_the_settings_change_that(deploy, servers):
    def held_by(part):
        port = urlsplit(servers.postgres.url).port
        sockets = psutil.Process(part.process.pid).net_connections()
        return sum(socket.raddr.port == port for socket in sockets if socket.raddr)

    cluster = deploy(models={"scripted": scripted_model(slots=32)}, checkpoint_seconds=0.05, api_connections=2)
    cluster.start_worker(wait=False, worker_connections=2)
    cluster.start()

    async def submit_all():
        given = [script(20, step=0.01, text="x" * (20_000 if n % 20 == 0 else 1)) for n in range(100)]
        return await asyncio.gather(*(asyncio.to_thread(cluster.client.submit, "generation", one) for one in given))

    assert {cluster.client.wait(job).status for job in asyncio.run(submit_all())} == {"succeeded"}
    # A pool closes no connection that it has opened, so these are the most that each ever held.
    assert [held_by(worker) for worker in cluster.workers] == [2, 3]
    keepers = 3
    assert held_by(cluster.apis[0]) <= 2 + keepers
