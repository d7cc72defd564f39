"""Races, the database's own refusals, and the keeper's single passes."""

import asyncio
from datetime import timedelta

import psycopg
import pytest
from alembic import command
from sqlalchemy import create_engine

from stoker_api.keeper.batching import BATCH
from stoker_api.keeper.expiry import Expiry
from stoker_api.keeper.rescue import Rescue
from stoker_api.keeper.retention import Retention
from stoker_api.keeper.tickets import TicketTopUp
from stoker_migrations import alembic_config, migrate
from stoker_schemas.errors import Failure
from stoker_store.jobs.rows import new_id
from stoker_store.jobs.transitions import NewJob, Partial, Reason
from stoker_store.postgres.database import driver_url
from stoker_store.postgres.tables import SCHEMA_REVISION
from stoker_store.redis.entries import Entry, seq_of
from stoker_store.redis.event_log import Logged


async def submit(store, count=1, needs=("generation",), **more):
    jobs = [NewJob(new_id("job"), "t", "generation", "scripted", "{}", list(needs), **more) for _ in range(count)]
    return await store.transitions.submit(jobs)


async def claim(store, count=1):
    return [claim.row for claim in await store.transitions.claim("scripted", "w", "r", count)]


async def later(store):
    return await store.queries.now() + timedelta(hours=1)


async def test_racing_claims_never_share_a_job(store):
    jobs = await submit(store, 200)
    claimed = [row.id for rows in await asyncio.gather(*(claim(store, 5) for _ in range(60))) for row in rows]
    assert sorted(claimed) == [job.id for job in jobs]


async def test_a_job_with_an_option_from_a_newer_release_is_left_for_a_newer_worker(store):
    await submit(store, needs=["generation", "generation.telepathy"])
    assert await claim(store) == []


@pytest.mark.parametrize(
    "change",
    ["status = 'paused'", "status = 'running'", "status = 'succeeded'", "cancel_requested = true", "priority = 11"],
)
async def test_the_database_refuses_an_impossible_row(store, settings, change):
    await submit(store)
    with psycopg.connect(settings.database_url) as connection, pytest.raises(psycopg.errors.CheckViolation):
        connection.execute(f"UPDATE jobs SET {change}")


async def test_the_database_refuses_a_second_ending(store, settings):
    await store.transitions.cancel([job.id for job in await submit(store)])
    with psycopg.connect(settings.database_url) as connection, pytest.raises(psycopg.Error, match="already ended"):
        connection.execute("UPDATE jobs SET status = 'expired'")


async def test_racing_keepers_rescue_each_job_once(store, settings):
    await submit(store, BATCH + 50)
    rows, when = await claim(store, BATCH + 50), await store.queries.now()
    assert await Rescue(store, settings).rescue_lapsed(when) == 0
    with psycopg.connect(settings.database_url) as connection:
        connection.execute("UPDATE jobs SET lease_expires_at = now() - interval '1 s'")
    assert sum(await asyncio.gather(*(Rescue(store, settings).rescue_lapsed(when) for _ in range(3)))) == len(rows)
    assert {(row.status, len(row.attempts)) for row in await store.queries.get([r.id for r in rows])} == {("queued", 1)}


async def test_a_rescued_attempt_can_store_log_and_save_nothing(store, settings):
    await submit(store)
    (row,) = await claim(store)
    await Rescue(store, settings).rescue_lapsed(await later(store))
    row.result = {"late": True}
    assert await store.transitions.settle([Partial.of(row, Reason.SUCCEEDED)]) == [None]
    await store.events.append([Logged(Entry.of(row, seq_of(row.epoch, 2), 0, "progress", {"result": row.result}))])
    assert [logged.entry.type for logged in (await store.events.read(row.id, 0))[0]] == ["queued"]
    with pytest.raises(Failure, match="moved on"):
        await store.files.publish(await store.files.write("t", b"late"), "late", "text/plain", "output", row)
    assert await store.files.page("t", None, None, 9, ascending=True) == []


async def test_the_keeper_tops_tickets_up_to_the_claimable_jobs_and_no_further(store, settings):
    await submit(store, 7)
    top_up = TicketTopUp(store)
    assert await top_up.run(["scripted"]) == 7
    while await store.tickets.waiting("scripted") < 7:
        await asyncio.sleep(0.01)
    assert await top_up.run(["scripted"]) == 0


async def test_expiry_and_retention_work_through_more_than_one_batch(store, settings):
    await submit(store, 2 * BATCH + 1, deadline_seconds=1e-6)
    (kept,) = await submit(store)
    assert (await Expiry(store).run(), await Retention(store).run()) == (2 * BATCH + 1, 0)
    with psycopg.connect(settings.database_url) as connection:
        connection.execute("UPDATE jobs SET retained_until = now() WHERE status = 'expired'")
    assert await Retention(store).run() == 2 * BATCH + 1
    assert await store.queries.get([kept.id]) == [kept]


@pytest.mark.slow
async def test_racing_migrations_build_the_schema_that_the_tables_describe(servers):
    url = servers.new_database("template0")
    done = await asyncio.gather(*(asyncio.to_thread(migrate, url) for _ in range(3)))
    assert sorted(before for before, _ in done) == [0, SCHEMA_REVISION, SCHEMA_REVISION]
    with (engine := create_engine(driver_url(url))).connect() as connection:
        command.check(alembic_config(connection))
    engine.dispose()
