"""Models, pools, workers and the health routes."""

import subprocess

import pytest

from tests.support.cluster import STOKER, scripted_model
from tests.support.scripted import script
from tests.support.waiting import until


def test_models_show_what_workers_have_learned(client):
    models = {model.id: model for model in client.models()}
    scripted = models["scripted"]
    assert (scripted.default, scripted.aliases, scripted.revision) == (True, ["alias"], "r1")
    assert (scripted.limits.context_length, scripted.kinds) == (100_000, ["generation", "beam", "inspect"])
    assert (models["unserved"].default, models["unserved"].limits, models["ears"].default) == (False, None, True)


def test_pools_and_workers_follow_the_load(cluster, client):
    jobs = [client.submit("generation", script(50_000, step=0.01), model="single") for _ in range(3)]
    for _ in range(9):
        client.submit("generation", script(), model="unserved")
    until(lambda: {pool.model: pool.state for pool in client.pools()}["single"] == "busy")
    pools = {p.model: (p.state, p.queued, p.running, p.workers, p.desired_workers) for p in client.pools()}
    assert (pools["single"], pools["unserved"]) == (("busy", 2, 1, 1, 1), ("stopped", 9, 0, 0, 2))
    worker = next(worker for worker in client.workers() if worker.model == "single")
    assert (worker.id, worker.pid, worker.running) == (client.get(jobs[0]).worker, cluster.workers[1].process.pid, 1)
    assert (client.get(jobs[2]).queue.position, client.get(jobs[2]).queue.reason) == (2, "busy")


@pytest.mark.slow
def test_the_api_is_ready_once_the_schema_is_at_least_as_new_as_its_own(deploy, servers):
    cluster = deploy(database_url=servers.new_database("template0"))
    cluster.start_api()
    for path in ("/readyz", "/v1/jobs"):
        assert cluster.http.get(path).json()["error"]["code"] == "schema_outdated"
    said = [subprocess.check_output([*STOKER, "migrate"], env=cluster.environment(), text=True) for _ in range(2)]
    assert [line.split()[0] for line in said] == ["Migrated", "Already"]
    cluster.sql("UPDATE alembic_version SET version_num = '999'; ALTER TABLE jobs ADD COLUMN from_the_future int")
    assert cluster.http.get("/readyz").status_code == 200
    assert cluster.client.submit("generation", script()).status == "queued"


@pytest.mark.slow
def test_limits_that_were_learned_under_other_settings_refuse_nothing(deploy):
    cluster = deploy(models={"m": scripted_model(engine={"context_length": 10})}).start()
    cluster.workers[0].stop()
    body = {"kind": "generation", "input": script(50)}
    assert cluster.http.post("/v1/jobs", json=body).status_code == 422
    url = cluster.start_api(models={"m": scripted_model(engine={"context_length": 100})}).url
    cluster.http.get(f"{url}/v1/models")
    assert cluster.http.post(f"{url}/v1/jobs", json=body).status_code == 202
