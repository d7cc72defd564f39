"""One replica at a time runs the passes, for every replica's models, and an idle one asks little of Postgres."""

import asyncio
import time

import pytest

from stoker_cli.stack.servers import free_port
from stoker_store.fleet import WorkerRow
from stoker_store.replicas import Replicas
from tests.api.keeper.support import eventually, keeper, reaches, replica, sql, submit
from tests.support.cluster import scripted_model
from tests.support.statements import StatementLog
from tests.support.waiting import until


@pytest.fixture
def leads(store, settings):
    async def survey(name, has_redis=True, seconds=600):
        found = await Replicas(store.database, settings, name).survey(has_redis=has_redis, seconds=seconds)
        return found.work is not None

    return survey


async def test_of_racing_replicas_one_leads_until_it_leaves(leads, store, settings):
    names = list("abcdef")
    results = await asyncio.gather(*map(leads, names))
    assert results.count(True) == 1
    assert await asyncio.gather(*map(leads, names)) == results
    await Replicas(store.database, settings, names[results.index(True)]).leave()
    assert await leads(names[results.index(False)])


async def test_a_silent_leader_is_replaced_and_does_not_lead_when_it_wakes(leads):
    assert await leads("frozen", seconds=0.2)
    await eventually(lambda: leads("other"))
    assert not await leads("frozen")


async def test_a_replica_without_redis_leads_only_while_none_has_it(leads):
    assert [await leads("a", has_redis=False), await leads("b", has_redis=False)] == [True, False]
    assert [await leads("b"), await leads("a", has_redis=False), await leads("b")] == [False, False, True]


async def test_a_leader_gives_way_to_a_newer_release(leads, settings):
    assert [await leads("old"), await leads("new")] == [True, False]
    sql(settings, "UPDATE replicas SET schema_revision = schema_revision + 1 WHERE id = 'new'")
    assert [await leads("old"), await leads("new")] == [False, True]


async def test_a_leader_that_has_lost_only_redis_does_not_stall_work(store, settings):
    await submit(store)
    async with keeper(settings, redis_url=f"redis://127.0.0.1:{free_port()}") as cut_off:
        await eventually(lambda: cut_off.leads)
        async with keeper(settings) as other:
            await eventually(lambda: store.tickets.waiting("scripted"))
            assert (cut_off.leads, other.leads) == (False, True)


async def test_a_stopping_leader_gives_up_its_lease(settings):
    async with keeper(settings, lease_seconds=6) as status:
        await eventually(lambda: status.leads)
    assert sql(settings, "SELECT expires_at <= now() FROM leases") == [(True,)]


async def test_the_leader_serves_a_model_that_is_only_in_another_replicas_config(store, settings):
    other = settings.model_copy(update={"models": {"new": settings.models["scripted"]}})
    await Replicas(store.database, other, "other").survey(has_redis=True, seconds=600)
    sql(settings, "DELETE FROM leases; INSERT INTO models (name, source) VALUES ('new', 's')")
    await store.fleet.report(WorkerRow("w", "new", "host", pid=1, slots=1, state="busy"), 600)
    await submit(store, "new")
    await store.transitions.claim("new", "w", "r", 1)
    await submit(store, "new", priority=5)
    async with keeper(settings):
        await eventually(lambda: sql(settings, "SELECT FROM jobs WHERE displaced"))
        await eventually(lambda: store.tickets.waiting("new"))


@pytest.mark.slow
async def test_a_job_is_rescued_while_the_apis_event_loop_is_blocked(store, settings):
    job = await submit(store)
    await store.transitions.claim("scripted", "dead", "r", 1)
    sql(settings, "UPDATE jobs SET lease_expires_at = now()")
    async with replica(settings):
        # This is the API's loop, and it does not run until the job is queued again.
        until(lambda: sql(settings, "SELECT FROM jobs WHERE status = 'queued'"))
    assert (await reaches(store, job, status="queued")).attempts[0]["reason"] == "lost"


@pytest.mark.slow
async def test_an_idle_replica_makes_at_most_five_statements_a_second(servers, settings):
    log = StatementLog(servers, settings.database_url)
    models = {f"model-{number}": scripted_model() for number in range(50)}
    async with replica(settings, models=models, lease_seconds=6) as http:
        await eventually(lambda: http.state.health.keeper.leads)
        # Past the first run of each pass.
        await asyncio.sleep(2)
        began, before = time.monotonic(), log.count()
        await asyncio.sleep(6)
        assert 0 < log.count() - before <= 5 * (time.monotonic() - began)
