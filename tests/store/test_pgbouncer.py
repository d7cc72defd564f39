"""The whole service runs through PgBouncer in transaction mode, and leaves its other clients alone."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest

from stoker_migrations import migrate
from stoker_store.postgres.tables import SCHEMA_REVISION
from tests.support.cluster import kill
from tests.support.events import check_stream
from tests.support.faults import reasons
from tests.support.scripted import expected_text, script
from tests.support.tables import sql
from tests.support.waiting import until

pytestmark = pytest.mark.slow

SERVER_SESSIONS = 4
SESSION_STATE = """
    SELECT pg_backend_pid(),
        ARRAY(SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val
            AND name <> 'application_name')
        || ARRAY(SELECT name FROM pg_prepared_statements)
        || ARRAY(SELECT locktype FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory')
"""
ODD_TEXT = "'; -- %s %(a)s :id $1 \\ \" é \U0001f600"


def state_of_each_server_session(url):
    with contextlib.ExitStack() as transactions:
        clients = [transactions.enter_context(psycopg.connect(url)) for _ in range(SERVER_SESSIONS)]
        return dict(client.execute(SESSION_STATE).fetchone() for client in clients)


def test_the_whole_service_runs_through_pgbouncer(deploy, servers, pgbouncer, tmp_path):
    direct = servers.new_database("template0")
    sql(direct, f"ALTER DATABASE {direct.rpartition('/')[2]} SET timezone = 'Asia/Tokyo'")
    url = pgbouncer.url_for(direct)
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(migrate, [url, url])) == [(0, SCHEMA_REVISION), (SCHEMA_REVISION, SCHEMA_REVISION)]
    cluster = deploy(database_url=url, admin_key="the-first-admin-key", checkpoint_seconds=0.1).start()
    client = cluster.client_with(cluster.new_key("lab"))

    jobs = [client.submit("generation", script(text=ODD_TEXT), group=ODD_TEXT, metadata={"n": n}) for n in range(20)]
    assert {client.wait(job).text for job in jobs} == {ODD_TEXT * 3}
    assert client.get(jobs[0]).created_at.utcoffset() == timedelta(0)
    assert [job.id for job in client.jobs(group=ODD_TEXT)] == [job.id for job in reversed(jobs)]
    assert {job.id for job in client.jobs(order="finished")} == {job.id for job in jobs}
    assert client.group(ODD_TEXT).counts["succeeded"] == len(jobs)
    client.delete(jobs[0])

    assert client.run("generation", script(2, text="x" * 300_000)).text == "x" * 600_000
    saved = client.run("generation", script(then="save"))
    assert client.download(saved.result.images[0]["file_id"]) == b"output"
    line = {"url": "/v1/jobs", "body": {"kind": "generation", "input": script()}}
    batch = client.create_batch(client.upload(json.dumps(line).encode()))
    assert until(lambda: (now := client.batch(batch)).ended and now).request_counts.completed == 1

    held = client.submit("generation", script(after=str(tmp_path / "never")), group="held")
    client.cancel_many(group="held")
    assert client.wait(held).status == "cancelled"

    rescued = client.submit("generation", script(6, then="pause", at=3, until=str(tmp_path / "go on")))
    until(lambda: client.get(rescued).text == expected_text(3))
    kill(cluster.workers[0])
    (tmp_path / "go on").touch()
    cluster.start_worker()
    ended = check_stream(list(client.stream(rescued)))
    assert (ended.text, reasons(ended)) == (expected_text(6), ["lost", "succeeded"])
    assert sum(day.jobs for day in client.usage()) >= 24
    for path in ("/metrics", "/v1/workers", "/v1/models", "/v1/files", "/v1/batches"):
        assert cluster.http.get(path).status_code == 200

    assert list(state_of_each_server_session(url).values()) == [[]] * SERVER_SESSIONS
    assert "Traceback" not in cluster.logs()
