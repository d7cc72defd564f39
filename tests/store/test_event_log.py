"""What the replay log keeps, and whom it believes."""

import asyncio
import math
from unittest import mock

import psycopg
import pytest
import redis

from stoker_schemas.config import Settings
from stoker_schemas.events import RULES
from stoker_store.jobs.rows import new_id
from stoker_store.jobs.transitions import NewJob, Partial, Reason
from stoker_store.redis.entries import MAX_EVENT_BYTES, Entry, first_counter, seq_of, snapshot_entry, status_entry
from stoker_store.redis.event_log import Logged
from stoker_store.store import Store
from stoker_workers.core.attempt import Attempt
from stoker_workers.core.checkpointer import trim_log
from stoker_workers.core.log_index import MAX_LOG_BYTES
from stoker_workers.core.publisher import Publisher
from tests.support.redis_server import full, own_redis
from tests.support.waiting import until


@pytest.fixture
async def publisher(store):
    publisher = Publisher(store)
    running = asyncio.create_task(publisher.run())
    yield publisher
    running.cancel()


async def claimed(store, submit=True):
    if submit:
        await store.transitions.submit([NewJob(new_id("job"), "t", "generation", "scripted", "{}", ["generation"])])
    (claim,) = await store.transitions.claim("scripted", "w", "r", 1)
    return claim


async def opened(store, publisher, submit=True):
    attempt = Attempt(await claimed(store, submit), math.inf, store.files, publisher.notice)
    attempt.open()
    await publisher.finish(attempt)
    return attempt


async def report(publisher, attempt, update, checkpoint=None):
    attempt.report(update, checkpoint)
    await publisher.finish(attempt)


def words(text):
    return {"deltas": [{"index": 0, "text": text}]}


async def rescued(store, attempt):
    """The job as a rescuer would make it from its row and its log, and whether that was all."""
    (row,) = await store.queries.get([attempt.row.id])
    return row, await store.events.catch_up(row)


async def log_bytes(store, attempt):
    return await store.redis.redis.memory_usage(f"{store.redis.prefix}:log:{attempt.row.id}", samples=0)


def sql(settings, statement):
    with psycopg.connect(settings.database_url) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def lose_the_claim(settings):
    sql(
        settings,
        "UPDATE jobs SET status = 'queued', epoch = 0, attempts = '[]', worker = NULL, lease_expires_at = NULL",
    )


@pytest.mark.parametrize("size", [10_000, MAX_EVENT_BYTES])
async def test_only_the_latest_of_an_event_that_replaces_is_kept(store, settings, publisher, size):
    attempt = await opened(store, publisher)
    for step in range(12):
        await report(publisher, attempt, {"beams": [{"text": str(step) * (size // 2)}]}, {"state": "s" * size})
        await report(publisher, attempt, {"progress": {"done": step, "unit": "tokens"}})
    log, _ = await store.events.read(attempt.row.id, 0)
    assert [logged.entry.type for logged in log] == ["started", "progress", "progress", "progress"]
    assert sql(settings, "SELECT count(*) FROM large_events") == [(2 if size == MAX_EVENT_BYTES else 0,)]
    row, whole = await rescued(store, attempt)
    assert (whole, row.result, row.checkpoint) == (True, attempt.row.result, attempt.row.checkpoint)


async def test_a_log_stays_within_its_bytes_and_loses_nothing(store, settings, publisher):
    attempt = await opened(store, publisher)
    for _ in range(40):
        await report(publisher, attempt, words("x" * 100_000))
    assert await log_bytes(store, attempt) < 1.25 * MAX_LOG_BYTES
    row, whole = await rescued(store, attempt)
    assert (whole, len(row.result["outputs"][0]["text"])) == (True, 4_000_000)
    await store.transitions.checkpoint([Partial.of(attempt.row)])
    await trim_log(store, attempt, attempt.row.result_seq)
    assert await log_bytes(store, attempt) < 10_000
    assert sql(settings, "SELECT count(*) FROM large_events") == [(10,)]


async def test_a_large_snapshot_goes_by_the_row(store, publisher):
    attempt = await opened(store, publisher)
    attempt.replace_result({"text": "x" * MAX_EVENT_BYTES})
    while not (log := (await store.events.read(attempt.row.id, seq_of(1, 1)))[0]):
        await asyncio.sleep(0.01)
    assert [(logged.entry.type, logged.entry.is_reference) for logged in log] == [("snapshot", True)]
    row, whole = await rescued(store, attempt)
    assert (whole, row.result, row.result_seq) == (True, attempt.row.result, log[0].entry.seq)


async def test_a_log_from_lost_epochs_is_not_read_and_fences_nobody_out(store, settings, publisher):
    lost = await opened(store, publisher)
    await report(publisher, lost, words("old"))
    lost.row.epoch = 5
    await store.events.append([Logged(status_entry(lost.row))])
    lose_the_claim(settings)
    claim = await claimed(store, submit=False)
    assert await store.events.read_known(claim.row, 0) == ([], False)
    attempt = Attempt(claim, math.inf, store.files, publisher.notice)
    attempt.open()
    await report(publisher, attempt, words("new"))
    await report(publisher, attempt, words(" text"))
    row, whole = await rescued(store, attempt)
    assert (whole, row.result["outputs"][0]["text"], attempt.stop_reason) == (True, "new text", None)


async def test_a_worker_whose_claim_was_lost_can_store_and_log_nothing_in_the_same_epoch(store, settings, publisher):
    lost = await opened(store, publisher)
    lose_the_claim(settings)
    attempt = await opened(store, publisher, submit=False)
    await report(publisher, attempt, words("new"))
    assert first_counter(attempt.row) > first_counter(lost.row) + 1
    await report(publisher, lost, words("old"))
    assert (lost.row.epoch, lost.stop_reason) == (attempt.row.epoch, Reason.LOST)
    assert await store.transitions.checkpoint([Partial.of(lost.row)]) == [False]
    assert await store.transitions.settle([Partial.of(lost.row, Reason.SUCCEEDED)]) == [None]
    assert (await rescued(store, attempt))[0].result == attempt.row.result


async def test_a_log_from_an_old_dump_of_redis_is_mended_by_a_snapshot(store, publisher):
    attempt = await opened(store, publisher)
    await report(publisher, attempt, words("a"))
    await report(publisher, attempt, words("b"))
    key = f"{store.redis.prefix}:log:{attempt.row.id}"
    with redis.Redis(**store.redis.url.arguments) as raw:
        dump = raw.dump(key)
        await report(publisher, attempt, words("c"))
        raw.restore(key, 0, dump, replace=True)
    for text in "de":
        await report(publisher, attempt, words(text))
    row, whole = await rescued(store, attempt)
    assert (whole, row.result["outputs"][0]["text"]) == (True, "abcde")


async def test_a_reference_keeps_its_meaning_in_a_line(store):
    reference = snapshot_entry((await claimed(store)).row)._replace(type="done", needs=7, seq=9, claim="").reference()
    assert Entry.parse(reference.line) == reference


@pytest.mark.slow
async def test_a_full_redis_loses_the_logs_of_ended_jobs_first_and_nothing_of_others(servers, tmp_path):
    with own_redis(tmp_path) as server, redis.Redis.from_url(server.url, decode_responses=True) as admin:
        store = Store(Settings(**servers.settings(redis_url=server.url)))
        running, ended = (await claimed(store)).row, (await claimed(store)).row
        big = [Logged(Entry.of(running, seq_of(1, 2 + n), 0, "snapshot", {"x": "x" * 100_000})) for n in range(60)]
        await store.events.append([*big, Logged(status_entry(ended))])
        ended.result, ended.result_seq = {}, seq_of(1, 1)
        await store.announce(await store.transitions.settle([Partial.of(ended, Reason.SUCCEEDED)]))
        admin.set("other:log:kept", "", ex=100)
        with full(admin, room=-2_000_000):
            await store.redis.check()
            await store.events.make_room()
            assert [key.rpartition(":")[2] for key in admin.keys("*:log:job*")] == [running.id]
            await store.events.make_room()
            assert admin.keys("*:log:*") == ["other:log:kept"]
            await asyncio.to_thread(until, lambda: store.redis.up)
        await store.close()


async def test_an_event_that_only_a_newer_release_can_fold_is_left_for_its_worker(store, publisher):
    attempt = await opened(store, publisher)
    await report(publisher, attempt, words("kept "))
    await report(publisher, attempt, words("new ") | {"logs": "A key of a newer release"})
    # Unlike monkeypatch, this restores the order, in which rules are applied.
    with mock.patch.dict(RULES):
        del RULES["logs"]
        row, was_all = await rescued(store, attempt)
    assert (row.result["outputs"][0]["text"], was_all) == ("kept ", False)
