"""A claim reads and locks only what it takes, however many tenants wait, and racing claims keep the exact order."""

import asyncio

import psycopg
import pytest

from stoker_store.jobs.rows import new_id
from stoker_store.jobs.transitions import NewJob, Partial, Reason
from stoker_store.store import Store
from tests.support.tables import claim_uncommitted, fill_waiting, locked_by_a_claim, reads_of, sql


async def claimed(store, count=1):
    return [claim.row for claim in await store.transitions.claim("scripted", "w", "r", count)]


def oldest(url, count):
    return [job_id for (job_id,) in sql(url, "SELECT id FROM jobs ORDER BY created_at LIMIT %s", count)]


@pytest.mark.parametrize("count", [1, 32])
async def test_with_a_thousand_tenants_a_claim_locks_what_it_takes_and_reads_little_more(settings, count):
    fill_waiting(settings.database_url, jobs=20_000, tenants=1000)
    assert locked_by_a_claim(settings.database_url, count) == count
    store = Store(settings, connections=1)
    reads = await reads_of(claimed(store, count), store.database)
    await store.close()
    assert count <= reads.rows <= 12 * count


async def test_a_second_worker_gets_the_very_next_jobs(store, settings):
    url = settings.database_url
    fill_waiting(url, jobs=200, tenants=50)
    with psycopg.connect(url) as first_worker:
        first = claim_uncommitted(first_worker, 8)
        second = asyncio.create_task(claimed(store, 8))
        while not sql(url, "SELECT FROM pg_locks WHERE NOT granted"):
            await asyncio.sleep(0.01)
    assert sorted(first) + [row.id for row in await second] == oldest(url, 16)


@pytest.mark.slow
async def test_no_job_is_missed_when_submits_cancels_requeues_and_claims_race(store, settings):
    async def submit(tenant):
        for number in range(60):
            (row,) = await store.transitions.submit([NewJob(new_id("job"), tenant, "generation", "scripted")])
            if number % 5 == 0:
                await store.transitions.cancel([row.id])

    async def work():
        rows = await claimed(store, 3)
        reasons = [Reason.DRAINED if len(row.attempts) == 1 else Reason.CANCELLED for row in rows]
        await store.transitions.settle(list(map(Partial.of, rows, reasons)))
        return rows

    submits = asyncio.gather(*map(submit, "aabc"))
    while not submits.done():
        await asyncio.gather(work(), work())
    await submits
    while await work():
        pass
    assert sql(settings.database_url, "SELECT count(finished_at), count(*) FROM jobs") == [(240, 240)]


async def test_a_job_that_is_older_than_the_head_of_its_line_is_still_first(store, settings):
    fill_waiting(settings.database_url, jobs=10, tenants=1)
    first, _ = await claimed(store, 2)
    await store.transitions.settle([Partial.of(first, Reason.DRAINED)])
    assert [row.id for row in await claimed(store)] == [first.id]
