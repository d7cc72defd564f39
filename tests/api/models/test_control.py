"""Models, tenants, pools and workers are changed while the service runs, through any replica."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from stoker import ApiError
from tests.support.cluster import Cluster, bearer, kill, scripted_model
from tests.support.faults import reasons
from tests.support.scripted import expected_text, script
from tests.support.waiting import until

SECRET = "whsec_" + "a" * 32


@pytest.fixture(scope="module")
def cluster(servers, tmp_path_factory):
    models = {"chat": scripted_model(aliases=["main"], drain_seconds=0), "spare": {"source": "a/b", "slots": 4}}
    tenants = {"lab": {"max_queued": 50, "webhook_secret": SECRET}}
    folder = tmp_path_factory.mktemp("control")
    with Cluster(servers, folder, models=models, tenants=tenants, admin_key="the-first-admin-key") as cluster:
        yield cluster.start(apis=2)
        assert "Traceback" not in cluster.logs()


@pytest.fixture
def other(cluster):
    """A client of the replica that the changes are not sent to."""
    with cluster.client_with(cluster.settings.admin_key, cluster.apis[1]) as client:
        yield client


@pytest.fixture(autouse=True)
def back_to_the_file(cluster):
    yield
    client = cluster.client
    client.cancel_many(all=True)
    for model in client.models():
        if model.id not in cluster.settings.models:
            client.remove_model(model.id)
    for name in cluster.settings.models:
        client.reset_model(name)
        client.resume(name)
    client.put_tenant("lab")


def accepted_by(client, model):
    try:
        return client.submit("generation", script(), model=model).model
    except ApiError as error:
        return error.code


@pytest.mark.slow
def test_a_model_is_added_changed_and_removed_on_every_replica_and_that_outlasts_a_restart(cluster, client, other):
    added = client.put_model("new", source="a/c", aliases=["main"], engine={"max_model_len": 64}, min_workers=0)
    assert (added.source, added.loaded, added.config["engine"]) == ("a/c", False, {"max_model_len": 64})
    until(lambda: accepted_by(other, "main") == "new")
    assert client.model("chat").aliases == []
    assert client.update_model("new", engine={"seed": 1}).config["engine"] == {"max_model_len": 64, "seed": 1}
    client.remove_model("spare")
    until(lambda: accepted_by(other, "spare") == "model_not_found")

    fresh = cluster.start_api()
    assert [model.id for model in cluster.client_with(cluster.settings.admin_key, fresh).models()] == ["chat", "new"]
    kill(cluster.apis.pop())


def test_put_replaces_a_files_table_but_for_what_loads_code_and_reset_brings_it_back(client):
    assert client.put_model("spare", source="a/c").config == {"source": "a/c"}
    assert client.put_model("chat", slots=8, drain_seconds=0).config == scripted_model(drain_seconds=0)
    spare = client.reset_model("spare")
    assert (spare.config, spare.changed) == ({"source": "a/b", "slots": 4}, [])


def test_a_put_that_only_adds_leaves_a_model_as_it_is(client, http):
    def put(name):
        return http.put(f"/v1/models/{name}", json={"source": "a/c"}, headers={"If-None-Match": "*"}).status_code

    assert (put("spare"), put("new"), client.model("spare").source) == (412, 200, "a/b")


def test_a_new_model_wants_a_worker_so_that_it_is_tried(client):
    client.put_model("new", source="a/c", min_workers=0)
    assert {pool.model: pool.desired_workers for pool in client.pools()}["new"] == 1


def test_racing_changes_through_two_replicas_are_all_kept(client, other):
    def add(number):
        (client, other)[number % 2].update_model("spare", adapters={f"a{number}": "/a"})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(16)))
    assert len(client.model("spare").config["adapters"]) == 16


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("PUT", "models/new", {}, 422, "source: Field required"),
        ("PUT", "models/new", {"source": "a/c", "slotz": 1}, 422, "Did you mean 'slots'?"),
        ("PUT", "models/new", {"source": "a/c", "engine": {"max_model_length": 1}}, 403, "'max_model_len'?"),
        ("PUT", "models/new", {"source": "a/c", "runner": "os:system"}, 403, "only from the config file"),
        ("PUT", "models/new", {"source": "./here"}, 422, "must be absolute"),
        ("PUT", "models/new", {"source": "a\0"}, 422, "printable"),
        ("PUT", "models/new", {"source": "a/c", "engine": 3}, 422, "engine"),
        ("PUT", "models/new", {"source": "a/c", "aliases": ["chat"]}, 422, "Remove that model first"),
        ("PUT", "models/main", {"source": "a/c"}, 422, "is an alias of 'chat'"),
        ("PUT", "models/a b", {"source": "a/c"}, 422, "letters, digits"),
        ("PUT", "models/Qwen%2FQwen3-4B", {"source": "a/c"}, 422, "letters, digits"),
        ("DELETE", "models/a%2Fb", None, 404, "There is no model 'a/b'"),
        ("POST", "pools/a%2Fc/pause", None, 404, "no pool"),
        ("PUT", "tenants/a%2Fb", {}, 422, "letters, digits"),
        ("PATCH", "models/sparr", {"slots": 1}, 404, "Did you mean 'spare'?"),
        ("DELETE", "models/main", None, 404, "That is an alias of 'chat'"),
        ("POST", "models/new/reset", None, 404, "config file has no model"),
        ("POST", "pools/none/pause", None, 404, "no pool"),
        ("POST", "workers/none/resume", None, 404, "no worker"),
        ("PUT", "tenants/lab", {"max_running": 0}, 422, "max_running"),
        ("PUT", "tenants/lab", {"models": ["none"]}, 422, "There is no model 'none'"),
    ],
)
def test_a_bad_change_is_explained_and_stores_nothing(cluster, http, method, path, body, status, words):
    before = cluster.sql("TABLE config_changes")
    answer = http.request(method, f"/v1/{path}", json=body)
    assert (answer.status_code, words in answer.json()["error"]["message"]) == (status, True), answer.text
    assert cluster.sql("TABLE config_changes") == before


def test_a_models_task_stays_while_it_has_jobs(client):
    job = client.submit("generation", script(), model="spare")
    with pytest.raises(ApiError, match="task: 'spare' has 1 unfinished text jobs"):
        client.update_model("spare", task="embed")
    client.cancel(job)
    assert client.update_model("spare", task="embed").task == "embed"


@pytest.mark.slow
def test_the_history_takes_an_alias_for_its_model(client):
    client.run("generation", script(), model="main")
    assert [total.model for total in until(lambda: client.history(model="main").totals)] == ["chat"]
    assert {event.model for event in client.worker_events(model="main")} == {"chat"}


def test_only_an_admin_changes_anything_or_sees_settings(cluster):
    headers = bearer(key := cluster.new_key("lab"))
    calls = ["PUT models/a", "PATCH models/chat", "DELETE models/chat", "POST models/chat/reset", "GET tenants"]
    calls += ["PUT tenants/lab", "PATCH tenants/lab", "POST pools/chat/pause", "POST pools/chat/resume"]
    for method, path in map(str.split, [*calls, "POST workers/a/resume"]):
        assert httpx.request(method, f"{cluster.url}/v1/{path}", json={}, headers=headers).status_code == 403, path
    assert cluster.client_with(key).model("chat").config is None


@pytest.mark.slow
def test_a_tenants_new_limits_hold_on_the_other_replica_and_in_the_worker(cluster, client, http, tmp_path):
    lab = cluster.client_with(cluster.new_key("lab"), cluster.apis[1])
    client.put_tenant("lab", max_running=1)
    changed = client.update_tenant("lab", models=["chat"])
    assert (changed.max_running, changed.max_queued, changed.changed) == (1, 50, ["max_running", "models"])
    assert SECRET not in http.get("/v1/tenants").text
    until(lambda: [model.id for model in lab.models()] == ["chat"])
    # The worker reads the change with this job's claim, at the latest.
    lab.run("generation", script())

    jobs = [lab.submit("generation", script(after=str(tmp_path / "never"))) for _ in range(3)]
    until(lambda: lab.get(jobs[2]).queue.reason == "tenant_limit")
    assert [(one.queued, one.running) for one in client.tenants() if one.name == "lab"] == [(2, 1)]
    client.update_tenant("lab", max_running=None)
    until(lambda: {lab.get(job).status for job in jobs} == {"running"})
    lab.cancel_many(all=True)


@pytest.mark.slow
def test_a_paused_pool_finishes_its_running_jobs_and_starts_no_other(client, other, http, tmp_path):
    running = client.submit("generation", script(after=str(gate := tmp_path / "gate")))
    until(lambda: client.get(running).status == "running")
    assert (client.pause("main").model, other.pools()[0].state) == ("chat", "paused")
    waiting = other.submit("generation", script(), priority=5)
    assert waiting.queue.reason == "paused"
    gate.touch()
    assert reasons(client.wait(running)) == ["succeeded"]
    # Long enough for its ticket, the keeper's next one, and the worker's own look in Postgres.
    assert http.get(waiting.urls["self"], headers={"Prefer": "wait=2"}).json()["status"] == "queued"
    assert 'stoker_pool_paused{model="chat"} 1.0' in http.get("/metrics").text
    other.resume("chat")
    assert client.wait(waiting).text == expected_text(3)


@pytest.mark.slow
def test_a_drained_worker_is_resumed_under_its_id(client):
    (worker,) = client.workers()
    client.drain(worker.id)
    until(lambda: client.workers()[0].detail)
    job = client.submit("generation", script())
    assert client.resume_worker(worker.id).parked is False
    assert client.wait(job).worker == worker.id
    assert [(one.id, one.pid, one.parked) for one in client.workers()] == [(worker.id, worker.pid, False)]


@pytest.mark.slow
def test_a_worker_loads_again_for_new_settings_and_its_job_goes_on(client, tmp_path):
    (before,) = client.workers()
    client.update_model("chat", max_workers=2)
    until(lambda: client.model("chat").loaded)
    job = client.submit("generation", script(6, then="pause", at=3, until=str(gate := tmp_path / "gate")))
    until(lambda: client.get(job).text == expected_text(3))
    assert client.get(job).worker == before.id

    client.update_model("chat", slots=3)
    until(lambda: [(worker.pid, worker.slots, worker.running) for worker in client.workers()] == [(before.pid, 3, 1)])
    gate.touch()
    job = client.wait(job)
    assert (reasons(job), job.text) == (["drained", "succeeded"], expected_text(6))


@pytest.mark.slow
def test_a_job_whose_adapter_is_removed_is_not_handed_to_a_worker_that_lacks_it(client, tmp_path):
    client.update_model("chat", adapters={"legal": "someone/legal"})
    until(lambda: client.model("chat").loaded)
    paused = script(6, then="pause", at=3, until=str(gate := tmp_path / "gate"))
    adapted, plain = (client.submit("generation", paused | more) for more in ({"adapter": "legal"}, {}))
    until(lambda: client.get(adapted).text == client.get(plain).text == expected_text(3))
    client.update_model("chat", adapters={"legal": None}, slots=3)
    until(lambda: reasons(client.get(plain)) == ["drained"])
    gate.touch()
    assert [reasons(client.wait(job)) for job in (adapted, plain)] == [["succeeded"], ["drained", "succeeded"]]


@pytest.mark.slow
def test_a_removed_models_worker_finishes_its_queue(client, tmp_path):
    gate, group = tmp_path / "gate", secrets.token_hex(4)
    jobs = [client.submit("generation", script(after=str(gate)), group=group) for _ in range(12)]
    client.remove_model("chat")
    assert accepted_by(client, "chat") == "model_not_found"
    gate.touch()
    assert {client.wait(job).status for job in jobs} == {"succeeded"}
