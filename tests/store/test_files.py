"""Erasing files, and what the queries of files and batches read."""

import psycopg
import pytest

from stoker_api.jobs.service import JobService
from stoker_schemas.config import Settings
from stoker_store.files.erasure import AT_ONCE, PAUSE_LOCK
from stoker_store.jobs.rows import new_id
from stoker_store.runtime.loops import Tasks
from tests.support.explain import record_plans, rows_read


@pytest.fixture
def settings(servers, tmp_path):
    return Settings(**servers.settings(files_url=str(tmp_path)))


@pytest.fixture
def sql(settings):
    with psycopg.connect(settings.database_url, autocommit=True) as connection:
        yield connection.execute


async def upload(store, tenant="lab", purpose="user_data"):
    return (await store.files.publish(await store.files.write(tenant, b"bytes"), "a", "text/plain", purpose)).id


def on_disk(folder):
    return {path.name for path in folder.rglob("file_*")}


async def test_deleting_a_job_erases_its_own_outputs_and_no_other_file(store, sql, tmp_path):
    output, others, job = await upload(store), await upload(store, "other"), new_id("job")
    sql(
        """INSERT INTO jobs (id, tenant, kind, model, input, needs, metadata, priority, status,
                             finished_at, finish_number, retained_until)
           VALUES (%s, 'lab', 'generation', 'scripted', '{}', '{}', '{}', 0, 'cancelled', now(), 1, now())""",
        [job],
    )
    sql("UPDATE files SET retained_until = now(), job_id = CASE WHEN id = %s THEN %s END", [output, job])
    await JobService(store=store, positions=None, signer=None, tasks=Tasks()).delete("lab", job)
    assert (on_disk(tmp_path), sql("SELECT live_id FROM files").fetchall()) == ({others}, [(others,)])


async def test_blobs_that_cannot_be_erased_are_reported_and_block_no_sweep(store, sql, tmp_path, caplog):
    ids = [await upload(store) for _ in range(AT_ONCE + 3)]
    stuck = [tmp_path / id[-2:] / id for id in ids[: AT_ONCE + 1]]
    for path in stuck:
        path.unlink()
        path.mkdir()
    sql("UPDATE files SET retained_until = created_at")
    assert await store.files.sweep(AT_ONCE) + await store.files.sweep(AT_ONCE) == 2
    assert (on_disk(tmp_path), await store.files.count_unerasable()) == ({path.name for path in stuck}, len(stuck))
    assert f"Could not erase {ids[0]}" in caplog.text
    for path in stuck:
        path.rmdir()
    sql("UPDATE files SET retained_until = now()")
    assert (await store.files.sweep(100), await store.files.count_unerasable()) == (len(stuck), 0)


async def test_during_a_backup_deleted_files_keep_their_bytes(store, sql, tmp_path):
    deleted, expired = await upload(store), await upload(store)
    sql("UPDATE files SET retained_until = now() WHERE id = %s", [expired])
    sql("SELECT pg_advisory_lock(%s)", [PAUSE_LOCK])
    await store.files.delete(deleted)
    assert (await store.files.sweep(10), on_disk(tmp_path)) == (0, {deleted, expired})
    assert await store.files.page("lab", None, None, 10, ascending=True) == []
    sql("SELECT pg_advisory_unlock(%s)", [PAUSE_LOCK])
    assert (await store.files.sweep(10), on_disk(tmp_path)) == (2, set())


async def test_no_query_reads_a_tenants_other_files_or_batches(store, settings, sql, monkeypatch):
    sql("""
        INSERT INTO files (id, live_id, tenant, purpose, retained_until)
        SELECT 'file_' || n, 'file_' || n, 'lab', 'old', now() + interval '1 day' FROM generate_series(1, 2000) AS n;
        INSERT INTO batches (id, tenant, request, stage, finished_at)
        SELECT 'batch_' || n, 'lab', '{}', 'completed', now() FROM generate_series(1, 2000) AS n;
        ANALYZE files, batches
    """)
    files, batches = store.files, store.batches
    recorded = [record_plans(part, settings.database_url, monkeypatch) for part in (files, files._eraser, batches)]
    file = await upload(store, purpose="rare")
    batch = await batches.create("lab", {"input_file_id": file}, "key")
    for purpose in (None, "rare", "old"):
        for ascending in (True, False):
            await files.page("lab", purpose, None, 5, ascending)
    await files.find("lab", file)
    await files.made_by(new_id("job"))
    await files.delete_unused([file])
    await files.delete(await upload(store))
    await files.sweep(10)
    await files.count_unerasable()
    await batches.by_key("lab", "key")
    await batches.find("lab", batch.id)
    await batches.newest("lab", None, 5)
    await batches.request_cancel("lab", batch.id)
    await batches.request_cancel("lab", None)
    await batches.renew(taken := await batches.take(["busy"]))
    await batches.release(taken, 1)
    await batches.purge(10)
    plans = [plan for plans in recorded for plan in plans]
    assert len(plans) > 25
    assert [plan["SQL"] for plan in plans if rows_read(plan, "files", "batches") > 10] == []
