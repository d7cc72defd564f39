"""`/readyz`, the metrics and the log all tell when Postgres, Redis or the keeper cannot do its part."""

import pytest
import redis

from tests.api.keeper.support import eventually, replica, sql
from tests.support.redis_server import full, own_redis
from tests.support.statements import data_folder

pytestmark = pytest.mark.slow


async def signals(http, metric, status):
    """What `/readyz` says, once its status or error code is this one and the metric agrees."""

    async def agreeing():
        answer = await http.get("/readyz")
        body = answer.json()
        found = body["status"] if answer.status_code == 200 else f"{answer.status_code} {body['error']['code']}"
        line = f"{metric} {float(status == 'ok')}"
        return found == status and line in (await http.get("/metrics")).text.splitlines() and answer.text

    return await eventually(agreeing)


async def test_a_read_only_postgres_takes_the_replica_out_of_service(servers, settings, caplog):
    name = settings.database_url.rpartition("/")[2]
    admin = settings.model_copy(update={"database_url": servers.postgres.url})
    sql(admin, f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    async with replica(settings) as http:
        assert "read-only" in await signals(http, "stoker_postgres_writable", "503 database_unavailable")
        await eventually(lambda: "Postgres is read-only, so" in caplog.text)
        sql(admin, f"ALTER DATABASE {name} RESET default_transaction_read_only")
        await signals(http, "stoker_postgres_writable", "ok")


async def test_a_full_disk_takes_the_replica_out_of_service(servers, settings, caplog):
    folder = data_folder(servers) / "base/pgsql_tmp"
    async with replica(settings) as http:
        await eventually(lambda: http.state.health.keeper.leads and folder.exists())
        # Postgres numbers each connection's temporary files. Writing to these fails as on a full disk.
        backends = sql(settings, "SELECT pid FROM pg_stat_activity WHERE datname = current_database()")
        links = [folder / f"pgsql_tmp{pid}.{number}" for (pid,) in backends for number in range(2, 400)]
        for link in links:
            link.symlink_to("/dev/full")
        assert "disk is full" in await signals(http, "stoker_postgres_writable", "503 database_unavailable")
        await eventually(lambda: "disk is full" in caplog.text)
        for link in links:
            link.unlink(missing_ok=True)
        await signals(http, "stoker_postgres_writable", "ok")


async def test_a_redis_that_refuses_writes_degrades_the_replica(settings, tmp_path):
    with own_redis(tmp_path) as server, redis.Redis.from_url(server.url) as admin:
        async with replica(settings, redis_url=server.url) as http:
            with full(admin):
                assert "Redis is full" in await signals(http, "stoker_redis_writable", "degraded")
                assert "stoker_redis_up 1.0" in (await http.get("/metrics")).text
            await signals(http, "stoker_redis_writable", "ok")
            server.stop()
            assert "Redis is out of reach" in await signals(http, "stoker_redis_up", "degraded")


async def test_a_keeper_that_is_not_running_degrades_the_replica(settings, caplog):
    async with replica(settings) as http:
        await eventually(lambda: http.state.health.keeper.leads)
        # A replica that the others give way to, and that never takes the lease.
        sql(settings, "INSERT INTO replicas VALUES ('newer', '{}', true, 999, now() + interval '1 hour')")
        assert "No replica runs the keeper" in await signals(http, "stoker_keeper_up", "degraded")
        await eventually(lambda: "No replica runs the keeper" in caplog.text)
        sql(settings, "DELETE FROM replicas WHERE id = 'newer'")
        assert await signals(http, "stoker_keeper_up", "ok") == '{"status":"ok"}'


async def test_a_pass_that_keeps_failing_degrades_the_replica_and_is_logged_once(settings, caplog):
    sql(settings, "ALTER TABLE file_pins RENAME TO hidden")
    async with replica(settings) as http:
        assert "keep failing: retention" in await signals(http, "stoker_keeper_up", "degraded")
        sql(settings, "ALTER TABLE hidden RENAME TO file_pins")
        await signals(http, "stoker_keeper_up", "ok")
    assert caplog.text.count("The keeper's retention pass") == 1
