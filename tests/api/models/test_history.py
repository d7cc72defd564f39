"""What an operator and a tenant may see of the fleet's past and of its failures."""

import pytest

from stoker import ApiError
from stoker_schemas.access import Role
from tests.api.keeper.support import eventually, replica, sql, submit
from tests.support.cluster import bearer, kill, scripted_model
from tests.support.scripted import script
from tests.support.waiting import until


@pytest.mark.slow
def test_a_tenant_sees_its_own_history_and_an_admin_anyones(keyed, tenant):
    own, other = tenant("historian"), tenant("stranger")
    own.run("generation", script(then="fail"))
    [total] = until(lambda: own.history().totals)
    assert (total.tenant, total.model, total.succeeded, total.failed) == ("historian", "scripted", 0, 1)
    assert other.history().totals == []
    assert keyed.client.history(1440, tenant="historian").totals == [total]
    assert total in keyed.client.history(all_tenants=True).totals
    for refused in (lambda: other.history(tenant="historian"), lambda: other.history(all_tenants=True)):
        with pytest.raises(ApiError, match="Needs a key with role admin"):
            refused()
    with pytest.raises(ApiError, match="Cannot be combined"):
        keyed.client.history(tenant="historian", all_tenants=True)
    with pytest.raises(ApiError, match="needs a key with role admin"):
        other.worker_events()


def test_watching_the_fleet_spends_none_of_a_tenants_requests(keyed):
    keyed.client.put_tenant("watcher", requests_per_second=0.01)
    headers = bearer(keyed.new_key("watcher"))
    paths = ["me", "pools", "history", "pools", "jobs", "jobs"]
    assert [keyed.http.get(f"/v1/{path}", headers=headers).status_code for path in paths] == [200] * 5 + [429]


@pytest.mark.slow
async def test_a_tenant_is_told_that_a_pool_fails_and_since_when_but_not_why_nor_for_ever(store, settings):
    key = bearer(await store.keys.create("lab", Role.TENANT))
    await store.fleet.model_failed("scripted", "source", "No file /srv/models/secret.")
    async with replica(
        settings, models={"scripted": scripted_model(min_workers=0)}, admin_key="the-first-admin-key"
    ) as http:

        async def pool(headers):
            return (await http.get("/v1/pools", headers=headers)).json()["data"][0]

        seen = await pool(key)
        assert (seen["state"], seen["error"]) == ("failing", "The model fails to load. An admin can see why.")
        assert seen["failing_since"]

        sql(settings, "UPDATE models SET failed_at = now() - interval '11 minutes', failing_since = now()")
        seen = await pool(key)
        assert (seen["state"], seen["error"], seen["failing_since"]) == ("stopped", None, None)
        assert (await pool(bearer("the-first-admin-key")))["error"] == "No file /srv/models/secret."

        await submit(store)

        async def is_failing():
            return (await pool(key))["state"] == "failing"

        await eventually(is_failing)


async def test_only_an_admin_is_told_which_models_hold_the_memory(store, settings):
    keys = [await store.keys.create("lab", role) for role in (Role.ADMIN, Role.TENANT)]
    await store.fleet.note_waits_for_memory({"scripted": "In use by: secret."}, seconds=600)
    async with replica(settings, models={"scripted": scripted_model()}) as http:
        pools = [(await http.get("/v1/pools", headers=bearer(key))).json()["data"][0] for key in keys]
    assert [pool["detail"] for pool in pools] == ["In use by: secret.", "Other models hold the memory that it needs."]


@pytest.mark.slow
def test_each_workers_start_failure_and_end_is_recorded(deploy, tmp_path):
    (gate := tmp_path / "gate").write_text("No weights.")
    models = {"scripted": scripted_model(), "broken": scripted_model(engine={"fail_while_exists": str(gate)})}
    cluster = deploy(models=models).start()
    cluster.start_worker("broken", wait=False)

    def events(model):
        return [event.event for event in reversed(cluster.client.worker_events(model=model))]

    until(lambda: events("broken") == ["started", "failed", "stopped"])
    assert "No weights." in cluster.client.worker_events(model="broken")[1].detail
    until(lambda: events("scripted") == ["started", "loaded"] and cluster.client.pools()[0].state == "ready")
    kill(cluster.workers[0])
    until(lambda: events("scripted") == ["started", "loaded", "lost"])
