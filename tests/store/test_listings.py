"""Listing, filtering, counting and bulk cancel read as much of a large table as of a small one."""

import contextlib
import itertools

import pytest

from stoker_schemas.config import Settings
from stoker_schemas.requests import JobFilter, JobQuery
from stoker_store.jobs.rows import new_id
from stoker_store.jobs.transitions import NewJob
from stoker_store.store import Store
from tests.support.tables import fill_ended, reads_of, sql

FILTERS = {"status": ["failed", "queued"], "kind": ["beam"], "model": ["rare", "none"], "group": ["rare", "common"]}
COMBINATIONS = [
    {name: value for name, value in zip(FILTERS, values, strict=True) if value}
    for values in itertools.product(*([None, *values] for values in FILTERS.values()))
]


@contextlib.asynccontextmanager
async def filled(servers, jobs, analyzed):
    settings = Settings(**servers.settings())
    sql(settings.database_url, "ALTER TABLE jobs SET (autovacuum_enabled = false)")
    fill_ended(settings.database_url, jobs)
    if analyzed:
        sql(settings.database_url, "ANALYZE jobs")
    store = Store(settings, connections=1)
    try:
        yield store, settings.database_url
    finally:
        await store.close()


def calls_on(listings):
    for tenant, match in itertools.product(("default", "small", "nobody"), COMBINATIONS):
        query = JobQuery(**match, limit=10)
        yield f"{tenant} newest {match}", listings.newest(tenant, query, None)
        yield f"{tenant} finished {match}", listings.finished(tenant, query, 0)
        yield f"{tenant} cancel {match}", listings.cancellable(tenant, JobFilter(**match), None, 1000)
    yield "counts", listings.group_counts("default", "common")


@pytest.mark.parametrize("analyzed", [True, False])
@pytest.mark.slow
async def test_no_filter_reads_more_than_a_few_pages_whatever_the_statistics_say(servers, analyzed):
    async with filled(servers, 30_000, analyzed) as (store, _):
        reads = {name: await reads_of(call, store.database) for name, call in calls_on(store.queries.listings)}
        long_page = await reads_of(store.queries.listings.newest("default", JobQuery(limit=1000), None), store.database)
    assert {name: read for name, read in reads.items() if read.rows > 100 or read.pages > 150} == {}
    assert long_page.rows > 1000


@pytest.mark.slow
async def test_every_filter_gives_what_a_plain_query_does(servers):
    async with filled(servers, 200, analyzed=False) as (store, url):
        await store.transitions.submit([NewJob(new_id("job"), "default", "beam", "rare", group_name="common")])
        listings = store.queries.listings
        for match in COMBINATIONS:
            where = "".join(f" AND {name.replace('group', 'group_name')} = '{value}'" for name, value in match.items())
            expected = sql(url, f"SELECT id FROM jobs WHERE tenant = 'default' {where} ORDER BY id DESC")
            seen, has_more = [], True
            while has_more:
                entries, has_more = await listings.newest(
                    "default", JobQuery(**match, limit=7), seen[-1] if seen else None
                )
                seen += [entry.id for entry in entries]
            assert seen == [job_id for (job_id,) in expected], match


async def test_a_groups_counts_follow_endings_and_deletions(store):
    rows = await store.transitions.submit(
        [NewJob(new_id("job"), "a", "generation", "m", group_name="g") for _ in range(5)]
    )
    await store.transitions.cancel([row.id for row in rows[:3]])
    await store.transitions.delete(rows[0].id)
    assert await store.queries.listings.group_counts("a", "g") == {"cancelled": 2, "queued": 2}
    assert await store.queries.listings.group_counts("b", "g") == {}
