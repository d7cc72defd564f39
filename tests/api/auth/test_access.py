"""Keys, roles, browser tokens, and the walls between tenants."""

import re

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from stoker import ApiError
from stoker_schemas.access import Role
from tests.support import command
from tests.support.cluster import bearer
from tests.support.events import ask, receive, socket
from tests.support.scripted import script
from tests.support.waiting import until

HEALTH = {"/healthz", "/readyz", "/health", "/tgi/{model}/health"}
ENDLESS = script(50_000, step=0.01)


@pytest.fixture
def cluster(keyed):
    return keyed


def routes(cluster, **values):
    """Every operation in the OpenAPI file, with its path filled in."""
    return [
        (method.upper(), path, re.sub(r"\{(\w+)\}", lambda name: values.get(name[1], "x"), path))
        for path, operations in cluster.http.get("/openapi.json").json()["paths"].items()
        for method in operations
    ]


def call(cluster, method, path, key=None, **options):
    # The URL is plain HTTP, and loading the certificates would take most of each call's time.
    with httpx.stream(method, cluster.url + path, headers=bearer(key), timeout=30, verify=False, **options) as answer:
        return answer.status_code


def refused_socket(cluster, path, key=None):
    with pytest.raises(InvalidStatus) as refused:
        socket(cluster.url, path, additional_headers=bearer(key))
    return refused.value.response.status_code


@pytest.mark.parametrize("key", [None, "stk_wrong", "stt_wrong.token"])
@pytest.mark.slow
def test_without_a_key_only_the_health_routes_answer(cluster, key):
    assert len(routes(cluster)) > 20
    answered = {path for method, path, url in routes(cluster) if call(cluster, method, url, key) != 401}
    assert answered == HEALTH
    assert {refused_socket(cluster, path, key) for path in ("/v1/ws", "/v1/jobs/x/ws")} == {401}


@pytest.mark.slow
def test_another_tenants_key_reaches_nothing_on_any_route_or_socket(cluster, tenant):
    owner, other = tenant("owner"), tenant("other")
    hidden, file = owner.run("generation", script()), owner.upload(b"sound")
    job = owner.submit("whisper", {"file_id": file.id}, group="theirs", idempotency_key="same")
    worker = cluster.client.workers()[0]
    ids = {"job_id": job.id, "file_id": file.id, "batch_id": owner.create_batch(file).id, "worker_id": worker.id}
    bodies = {"/v1/jobs/cancel": {"all": True}, "/v1/batches": {"input_file_id": file.id}}
    for method, path, url in routes(cluster, name="theirs", **ids):
        body = bodies.get(path, {"job_ids": [job.id]})
        answer = httpx.request(method, cluster.url + url, headers=bearer(other.key), json=body)
        if re.search("job_id|file_id|batch_id|response_id|/tokens", path) or (method, path) == ("POST", "/v1/batches"):
            assert answer.status_code == 404, path
        elif re.search("workers|metrics", path):
            assert answer.status_code == 403, path
        else:
            assert not re.search(f"{job.id}|{file.id}|owner", answer.text.replace(f"['{job.id}']", "")), path
    assert other.group("theirs").total == 0
    assert other.submit("generation", script(), idempotency_key="same").id != job.id
    with pytest.raises(ApiError, match="no file"):
        other.submit("whisper", job.input)
    assert refused_socket(cluster, f"/v1/jobs/{job.id}/ws", other.key) == 404
    with socket(cluster.url, "/v1/ws", additional_headers=bearer(other.key)) as theirs:
        assert {ask(theirs, op=op, job_id=job.id)["error"]["code"] for op in ("subscribe", "cancel")} == {
            "job_not_found"
        }
        ask(theirs, op="watch")
        hidden, own = owner.wait(owner.retry(hidden)), other.submit("generation", script())
        while (message := receive(theirs)).get("job_id") != own.id:
            assert message.get("job_id") != hidden.id
    assert (owner.get(job).status, owner.download(file)) == ("queued", b"sound")
    assert httpx.get(file.url).content == b"sound"


def test_a_metrics_key_reads_metrics_and_pools_alone(cluster):
    key = cluster.new_key("prometheus", Role.METRICS)
    allowed = {path for method, path, url in routes(cluster) if call(cluster, method, url, key, json={}) != 403}
    assert allowed == HEALTH | {"/metrics", "/v1/pools"}


@pytest.mark.slow
def test_a_browser_token_follows_and_cancels_its_own_job_and_nothing_else(cluster, tenant):
    backend = tenant("shop")
    own, other = (backend.submit("generation", ENDLESS, model="second") for _ in range(2))
    reader, token = backend.token(own).token, backend.token(own, scopes=["read", "cancel", "upload"]).token

    def allowed(job, token):
        walked = routes(cluster, job_id=job.id)
        found = {(m, path) for m, path, url in walked if call(cluster, m, f"{url}?token={token}", json={}) != 403}
        return {f"{method} {path}" for method, path in found if path not in HEALTH}

    reads = {"GET /v1/jobs/{job_id}", "GET /v1/jobs/{job_id}/events", "GET /v1/jobs/{job_id}/transcript"}
    assert (allowed(own, reader), allowed(other, token)) == (reads, {"POST /v1/files"})
    with socket(cluster.url, f"/v1/jobs/{own.id}/ws?token={reader}") as page:
        assert ask(page, op="cancel")["error"]["code"] == "forbidden"
    with socket(cluster.url, f"/v1/ws?token={token}") as page:
        ops = [{"op": "watch"}, {"op": "watch", "job_id": own.id}, {"op": "subscribe", "job_id": other.id}]
        assert {ask(page, **op)["type"] for op in [*ops, {"op": "cancel", "job_id": other.id}]} == {"rejected"}
        assert ask(page, op="cancel", job_id=own.id)["type"] == "ok"
    assert (backend.wait(own).status, backend.get(other).cancel_requested) == ("cancelled", False)
    assert backend.download(cluster.client_with(token).upload(b"from the page")) == b"from the page"


@pytest.mark.slow
def test_a_token_expires_and_a_key_is_no_token(cluster, tenant):
    backend = tenant("shop")
    brief = backend.token(all_jobs=True, ttl_seconds=2).token
    assert call(cluster, "GET", "/v1/jobs", brief) == 200
    until(lambda: call(cluster, "GET", "/v1/jobs", brief) == 401)
    assert call(cluster, "GET", f"/v1/jobs?token={backend.key}") == 401


def test_only_listed_origins_pass_cors(cluster):
    def preflight(origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        return httpx.options(f"{cluster.url}/v1/files", headers=headers).headers.get("access-control-allow-origin")

    assert (preflight("https://app.example"), preflight("https://other.example")) == ("https://app.example", None)
    assert cluster.http.get("/v1/jobs", headers={"Host": "stoker.example"}).status_code == 200


@pytest.mark.slow
def test_the_first_key_closes_the_api_and_revoking_it_does_not_open_it(deploy):
    cluster = deploy().start(workers=[])

    def keys(*arguments):
        return command.output("keys", *arguments, env=cluster.environment())

    assert call(cluster, "GET", "/v1/workers") == 200
    (key,) = keys("create", "--tenant", "search").splitlines()
    job = (client := cluster.client_with(key)).submit("generation", script())
    assert call(cluster, "GET", "/v1/jobs") == 401
    assert key[-20:] not in str(cluster.sql("SELECT * FROM api_keys"))
    key_id, *described = keys("list").splitlines()[1].split()[:3]
    assert (key.startswith(key_id), described) == (True, ["search", "tenant"])
    token, stream = client.token(job).token, client.stream(job)
    assert next(stream).type == "queued"
    with socket(cluster.url, f"/v1/ws?token={token}") as page:
        keys("revoke", key_id)
        with pytest.raises(ConnectionClosed, match="4401"):
            receive(page)
    with pytest.raises(ApiError, match="revoked"):
        next(stream)
    assert {call(cluster, "GET", f"/v1/jobs/{job.id}", sent) for sent in (key, token, None)} == {401}
