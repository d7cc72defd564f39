"""Jobs whose model has been renamed or removed."""

import pytest

from stoker_api.keeper.batching import BATCH
from stoker_api.keeper.unconfigured import UnconfiguredModels
from stoker_store.fleet import WorkerRow
from stoker_store.replicas import Replicas
from tests.api.keeper.support import changed, eventually, reaches, replica, sql, stored, submit
from tests.support.cluster import scripted_model
from tests.support.scripted import script

RENAMED = {"new": scripted_model(aliases=["old"]), "other": scripted_model()}


async def run_pass(store, settings, **changes):
    settings = changed(settings, **changes)
    unconfigured = UnconfiguredModels(store, settings, Replicas(store.database, settings, "leader"))
    await unconfigured.run((await store.fleet.overview()).queued_models, await store.queries.now())


@pytest.mark.slow
async def test_jobs_of_a_renamed_model_follow_its_alias(store, settings):
    jobs = [await submit(store, "old") for _ in range(BATCH + 1)]
    async with replica(settings, models=RENAMED) as http:
        await reaches(store, jobs[-1], model="new")
        await eventually(lambda: store.tickets.waiting("new"))
        pools = (await http.get("/v1/pools")).json()["data"]
        assert [(pool["model"], pool["queued"]) for pool in pools] == [("new", BATCH + 1), ("other", 0)]
        assert len((await http.get("/v1/jobs?model=old&limit=5")).json()["data"]) == 5


async def test_an_alias_takes_no_job_of_another_task_or_of_a_tenant_that_may_not_use_its_model(store, settings):
    jobs = [await submit(store, "old", **more) for more in ({}, {"kind": "embed"}, {"tenant": "small"})]
    for _ in range(3):
        await run_pass(
            store, settings, models=RENAMED, tenants={"small": {"models": ["other"]}}, removed_model_seconds=1e-6
        )
    rows = await store.queries.get(jobs)
    assert [(row.model, row.status) for row in rows] == [("new", "queued"), ("old", "failed"), ("old", "failed")]


async def test_jobs_of_a_removed_model_are_seen_and_then_fail_with_the_reason(store, settings, caplog):
    job = await submit(store, "gone")
    body = {"kind": "generation", "input": script()}
    async with replica(settings, tenants={"default": {"max_queued": 1}}) as http:

        async def removed_pools():
            return [pool for pool in (await http.get("/v1/pools")).json()["data"] if pool["state"] == "removed"]

        (pool,) = await eventually(removed_pools)
        assert (pool["model"], pool["queued"], "its jobs fail at 20" in pool["error"]) == ("gone", 1, True)
        metrics = (await http.get("/metrics")).text.splitlines()
        assert {'stoker_pool_removed{model="gone"} 1.0', 'stoker_jobs_queued{model="gone"} 1.0'} <= set(metrics)
        assert [found["id"] for found in (await http.get("/v1/jobs?model=gone")).json()["data"]] == [job]
        assert (await http.get(f"/v1/jobs/{job}")).json()["queue"]["reason"] == "model_removed"
        assert (await http.post("/v1/jobs", json=body)).status_code == 429

        hour = "now() - interval '1 hour'"
        sql(settings, f"UPDATE removed_models SET since = {hour}; UPDATE jobs SET created_at = {hour}")
        error = (await reaches(store, job, status="failed")).error
        assert (error["code"], "removed_model_seconds" in error["message"]) == ("model_unavailable", True)
        assert (await http.post("/v1/jobs", json=body)).status_code == 202
        assert await removed_pools() == []
    assert caplog.text.count("Jobs wait for model gone") == 1


async def test_an_old_job_gets_the_whole_time_from_when_its_model_was_last_removed(store, settings):
    job = await submit(store, "gone")
    await run_pass(store, settings)
    day = "now() - interval '1 day'"
    sql(settings, f"UPDATE removed_models SET since = {day}; UPDATE jobs SET created_at = {day}")
    await run_pass(store, settings, models={"gone": scripted_model()})
    await run_pass(store, settings)
    assert (await stored(store, job)).status == "queued"


async def test_a_name_is_left_alone_while_a_worker_serves_it_or_another_replica_has_it(store, settings):
    jobs = [await submit(store, name) for name in ("served", "old", "elsewhere")]
    await store.fleet.report(WorkerRow("w", "served", "host", pid=1, slots=1, state="ready"), 600)
    other = changed(settings, models={"old": scripted_model(), "elsewhere": scripted_model()})
    await Replicas(store.database, other, "other").survey(has_redis=True, seconds=600)

    async def outcome():
        for _ in range(2):
            await run_pass(store, settings, models=RENAMED, removed_model_seconds=1e-6)
        return [(row.model, row.status) for row in await store.queries.get(jobs)]

    assert await outcome() == [("served", "queued"), ("old", "queued"), ("elsewhere", "queued")]
    for table in ("workers", "replicas"):
        sql(settings, f"UPDATE {table} SET alive_until = now() - interval '1 minute'")
    assert await outcome() == [("served", "failed"), ("new", "queued"), ("elsewhere", "failed")]


async def test_a_filter_finds_the_jobs_that_still_wait_under_an_alias(store, settings):
    await store.fleet.report(WorkerRow("w", "old", "host", pid=1, slots=1, state="busy"), 600)
    job = await submit(store, "old")
    async with replica(settings, models=RENAMED) as http:
        pool = (await http.get("/v1/pools")).json()["data"][-1]
        assert (pool["model"], pool["state"], pool["queued"], pool["desired_workers"]) == ("old", "busy", 1, 1)
        assert [found["id"] for found in (await http.get("/v1/jobs?model=old")).json()["data"]] == [job]


@pytest.mark.slow
async def test_a_restricted_tenant_sees_only_the_removed_pools_that_hold_its_jobs(store, settings):
    await submit(store, "mine")
    await submit(store, "theirs", tenant="other")
    async with replica(settings, tenants={"default": {"models": ["scripted"]}}) as http:
        assert [pool["model"] for pool in (await http.get("/v1/pools")).json()["data"]] == ["scripted", "mine"]
