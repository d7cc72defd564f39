"""Fair share, running limits and preemption, statement by statement."""

import asyncio
from collections import Counter

import pytest

from stoker_schemas.config import Settings
from stoker_schemas.facts import ModelFacts
from stoker_schemas.model_config import ModelConfig
from stoker_store.fleet import WorkerRow
from stoker_store.jobs.rows import new_id
from stoker_store.jobs.transitions import NewJob, Partial, Reason


@pytest.fixture
def settings(servers):
    return Settings(**servers.settings(tenants={"capped": {"max_running": 3}}))


async def submit(store, tenant, count=1, kind="generation", model="m", **more):
    jobs = [NewJob(new_id("job"), tenant, kind, model, "{}", [kind], **more) for _ in range(count)]
    return await store.transitions.submit(jobs)


async def claim(store, count=1, model="m"):
    return [claim.row for claim in await store.transitions.claim(model, "w", "r", count)]


async def tenants_served(store, claims, count=1):
    return Counter([row.tenant for _ in range(claims) for row in await claim(store, count)])


@pytest.mark.parametrize(("claims", "count"), [(40, 1), (5, 8)])
async def test_tenants_get_equal_work_and_not_equal_numbers_of_jobs(store, claims, count):
    await submit(store, "heavy", 50, cost=300)
    await submit(store, "light", 50, cost=100)
    assert await tenants_served(store, claims, count) == {"heavy": 10, "light": 30}


async def test_a_tenant_that_was_idle_has_banked_nothing(store):
    await submit(store, "early", 100)
    await tenants_served(store, 50)
    await submit(store, "late", 100)
    assert await tenants_served(store, 20) == {"early": 10, "late": 10}


async def test_priority_comes_before_turns(store):
    await submit(store, "a", 3)
    await submit(store, "b", 3, priority=1, cost=1e6)
    assert await tenants_served(store, 3) == {"b": 3}


async def test_cancelled_work_does_not_count_against_a_turn(store):
    await store.transitions.cancel([row.id for row in await submit(store, "a", 20, cost=1e6)])
    await submit(store, "a", cost=1e6)
    (huge,) = await claim(store)
    await store.transitions.settle([Partial.of(huge, Reason.CANCELLED)])
    for tenant in "ab":
        await submit(store, tenant, 20)
    assert await tenants_served(store, 10) == {"a": 5, "b": 5}


async def test_a_short_answer_does_not_refund_its_long_prompt(store):
    await submit(store, "a", cost=1200 + 4000)
    (row,) = await claim(store)
    row.result, row.progress = {"usage": {"prompt_tokens": 12_000, "output_tokens": 5}}, {"done": 5, "total": 4000}
    await store.transitions.settle([Partial.of(row, Reason.SUCCEEDED)])
    for tenant in "ab":
        await submit(store, tenant, 20, cost=100)
    assert await tenants_served(store, 14) == {"b": 13, "a": 1}


async def test_positions_are_the_order_of_the_claims(store):
    rows = [row for tenant, cost in (("a", 3), ("b", 1), ("c", 7)) for row in await submit(store, tenant, 8, cost=cost)]
    ids = [row.id for row in rows + await submit(store, "a", priority=1)]
    promised = dict(zip(await store.queries.positions("m", ids), ids, strict=True))
    assert [(await claim(store))[0].id for _ in ids] == [promised[place + 1] for place in range(len(ids))]


async def test_racing_claims_in_several_pools_never_exceed_a_running_limit(store):
    for model in "mn":
        await submit(store, "capped", 60, model=model)
    assert await store.queries.claimable("m", 100) == 3
    for _ in range(15):
        rows = [row for rows in await asyncio.gather(*(claim(store, 2, m) for m in "mnmnmnmn")) for row in rows]
        assert (len(rows), await store.queries.claimable("m", 100)) == (3, 0)
        await store.transitions.settle([Partial.of(row, Reason.CANCELLED) for row in rows])


async def full_pool(store, slots, priorities, **more):
    await store.fleet.model_loaded("m", ModelConfig(source="s"), ModelFacts(revision="r"))
    await store.fleet.report(WorkerRow("w", "m", "host", 1, slots, "ready"), 600)
    rows = [(await submit(store, "a", priority=priority, **more))[0] for priority in priorities]
    await claim(store, len(rows))
    return rows


async def displaced(store):
    by_keeper = await asyncio.gather(*(store.transitions.preempt("m", -10) for _ in range(6)))
    return sorted(job_id for attempts in by_keeper for job_id, _ in attempts)


async def test_racing_keepers_displace_one_job_for_each_urgent_one_lowest_first(store):
    rows = await full_pool(store, 5, [-3, -2, -1, 0, 0])
    await submit(store, "b", 4, priority=-3)
    assert await displaced(store) == []
    await submit(store, "b", 2, priority=1)
    assert await displaced(store) == [rows[0].id, rows[1].id]
    assert await displaced(store) == []
    (first,) = await store.queries.get([rows[0].id])
    assert await store.transitions.renew([(first.id, first.epoch)]) == {(first.id, first.epoch): Reason.PREEMPTED}
    await store.transitions.settle([Partial.of(first, Reason.PREEMPTED)])
    assert await displaced(store) == []
    await submit(store, "b", 9, priority=0)
    assert await displaced(store) == [rows[2].id]


async def test_nothing_is_displaced_for_a_free_slot_or_a_job_that_could_not_start(store):
    await full_pool(store, 9, [0] * 8)
    await submit(store, "b", priority=1)
    assert await displaced(store) == []
    await submit(store, "capped", 7, priority=1)
    assert len(await displaced(store)) == 3


async def test_a_job_that_would_lose_its_work_is_not_displaced(store):
    await full_pool(store, 1, [0], kind="embed")
    await submit(store, "b", priority=1)
    assert await displaced(store) == []
