"""A browser token with the scope `submit` makes so many jobs on its models, and reaches nothing but its own."""

import asyncio
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from stoker import ApiError
from stoker_schemas.access import SubmitGrant
from stoker_schemas.errors import Failure
from stoker_store.jobs.rows import new_id
from stoker_store.jobs.transitions import NewJob
from tests.api.auth.test_access import ENDLESS, HEALTH, routes
from tests.support.cluster import bearer, scripted_model
from tests.support.events import ask, socket
from tests.support.scripted import expected_text, script
from tests.support.waiting import until


@pytest.fixture
def cluster(keyed):
    return keyed


@pytest.fixture
def backend(tenant):
    return tenant("shop")


@pytest.fixture
def visitor(cluster, backend):
    """Makes a client that has only a new token, which is its `token_sent`."""
    made = []

    def make(issuer=backend, scopes=("submit", "upload"), models=("second", "ears"), max_jobs=5, **limits):
        token = issuer.token(scopes=scopes, models=models, max_jobs=max_jobs, **limits).token
        made.append(cluster.client_with(token))
        made[-1].token_sent = token
        return made[-1]

    yield make
    for client in made:
        client.close()


def refusal(action, *arguments, **options):
    with pytest.raises(ApiError) as refused:
        action(*arguments, **options)
    return refused.value.code, refused.value.param


@pytest.mark.slow
def test_it_submits_follows_and_cancels_its_own_jobs_and_no_others(cluster, backend, visitor):
    page, neighbour = visitor(scopes=["submit"]), visitor()
    done = page.run("generation", script())
    assert (done.model, done.text) == ("second", expected_text(3))
    own, others = page.submit("generation", ENDLESS), [neighbour.submit("generation", ENDLESS)]
    others.append(backend.submit("generation", ENDLESS, model="second"))

    def allowed(job):
        walked, headers = routes(cluster, job_id=job.id), bearer(page.token_sent)
        statuses = {
            (m, path): cluster.http.request(m, url, json={}, headers=headers).status_code for m, path, url in walked
        }
        found = {route for route, status in statuses.items() if status != 403}
        return {f"{method} {path}".replace("/v1/jobs/{job_id}", "job") for method, path in found if path not in HEALTH}

    assert allowed(done) == {"POST /v1/jobs", "GET job", "GET job/events", "GET job/transcript", "POST job/cancel"}
    assert allowed(others[0]) == {"POST /v1/jobs"}
    with socket(cluster.apis[1].url, f"/v1/ws?token={page.token_sent}") as opened:
        ops = [{"op": op, "job_id": job.id} for op in ("subscribe", "cancel") for job in others]
        ops += [{"op": "watch"}, {"op": "watch", "job_id": own.id}]
        assert {ask(opened, **op)["error"]["code"] for op in ops} == {"forbidden"}
        assert [ask(opened, op=op, job_id=own.id)["type"] for op in ("subscribe", "cancel")] == ["ok", "ok"]
    assert page.wait(own).status == "cancelled"
    assert not any(backend.get(job).cancel_requested for job in others)


def test_even_an_admins_token_has_only_a_visitors_options_and_a_refusal_costs_no_job(cluster, visitor):
    page, parent = visitor(issuer=cluster.client, max_jobs=1), cluster.client.run("generation", script())

    def post(**fields):
        body = {"kind": "generation", "input": script()} | fields
        return cluster.http.post("/v1/jobs", json=body, headers=bearer(page.token_sent))

    closed = {
        "priority": 1,
        "webhook": {"url": "https://hook.example/"},
        "group": "nightly",
        "after": [parent.id],
        "start_at": "2020-01-01T00:00:00Z",
        "retention_seconds": 1,
        "model": "scripted",
        "input": {"prompt": {"$from": parent.id, "path": "/outputs/0/text"}},
    }
    for field, value in closed.items():
        error = post(**{field: value}).json()["error"]
        assert (error["code"], error["param"]) == ("forbidden", field), error
    for answer in (post(model="missing"), post(kind="embed", input={"texts": ["a"]})):
        assert (answer.status_code, "scripted" in answer.text) == (403, False)
    assert post(priority=0, model="second", metadata={"a": 1}, deadline_seconds=60).status_code == 202
    assert post().json()["error"]["code"] == "token_spent"


def test_its_jobs_read_only_its_uploads_its_outputs_and_the_files_that_it_names(backend, visitor):
    named, secret = backend.upload(b"named"), backend.upload(b"secret")
    page, neighbour = visitor(files=[named]), visitor()
    output, theirs = (
        one.run("generation", script(then="save")).result.images[0]["file_id"] for one in (page, neighbour)
    )
    for file_id in (named.id, page.upload(b"own").id, output):
        assert page.submit("whisper", {"file_id": file_id}).status == "queued"
    for file_id in (secret.id, neighbour.upload(b"theirs").id, theirs, new_id("file"), "s3://bucket/secret.wav"):
        assert refusal(page.submit, "whisper", {"file_id": file_id}) == ("forbidden", "input.file_id")


def test_its_idempotency_keys_are_its_own(cluster, backend, visitor):
    senders = [backend, visitor(max_jobs=1), visitor(max_jobs=1)]
    uploader = backend.token(scopes=["upload"]).token

    def upload(key):
        headers = bearer(key) | {"Idempotency-Key": "same"}
        return cluster.http.post("/v1/files", files={"file": b"sound"}, headers=headers).json()["id"]

    def made():
        jobs = [one.submit("generation", script(), model="second", idempotency_key="same").id for one in senders]
        return jobs + [upload(key) for key in (backend.key, senders[1].token_sent, senders[2].token_sent, uploader)]

    first = made()
    assert (len(set(first)), made()) == (7, first)
    with pytest.raises(ApiError, match="Idempotency-Key 'same' was used"):
        senders[1].submit("generation", script(4), idempotency_key="same")


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"models": []}, "models"),
        ({"max_jobs": None}, "max_jobs"),
        ({"max_jobs": 0}, "max_jobs"),
        ({"all_jobs": True}, "all_jobs"),
        ({"scopes": ["upload"]}, "models"),
        ({"models": ["second", "ears"]}, "models.1"),
        ({"files": ["file_missing"]}, "file_ids.0"),
    ],
)
def test_a_token_that_is_not_properly_limited_is_refused(tenant, changes, field):
    limits = {"scopes": ["submit"], "models": ["second"], "max_jobs": 1}
    assert refusal(tenant("small").token, **limits | changes)[1] == field


@pytest.mark.slow
def test_the_count_holds_across_replicas_a_loss_of_redis_and_a_deleted_job(deploy):
    models = {"scripted": scripted_model(), "own": {"task": "custom", "source": "house:Counter"}}
    cluster = deploy(models=models, admin_key="the-first-admin-key").start(apis=2, workers=[])
    client = cluster.client
    token = client.token(scopes=["submit"], models=list(models), max_jobs=5).token

    with httpx.Client(headers=bearer(token), timeout=60) as http:

        def post(number, kind="generation", given=None):
            # Each key goes to both replicas.
            url, headers = f"{cluster.apis[number % 2].url}/v1/jobs", {"Idempotency-Key": str(number // 2)}
            answer = http.post(url, json={"kind": kind, "input": given or script()}, headers=headers).json()
            return answer.get("id") or answer["error"]["code"]

        # No worker has said which values are files.
        assert post(0, "custom", {"deep": [new_id("file")] * 1000 + [client.upload(b"secret").id]}) == "forbidden"
        with ThreadPoolExecutor(12) as pool:
            answers = Counter(pool.map(post, range(24)))
        assert (answers.pop("token_spent"), list(answers.values())) == (14, [2] * 5)
        assert {job.id for job in client.jobs()} == set(answers)
        erased, kept, *_ = answers
        client.delete(client.cancel(erased))
        cluster.redis.delete(*until(lambda: cluster.redis.keys(f"*{cluster.settings.redis_prefix}*")))
        assert {post(100), post(101)} == {"token_spent"}
        assert http.get(f"{cluster.url}/v1/jobs/{kept}").status_code == 200


async def test_postgres_alone_stops_a_race_and_forgets_a_token_only_long_after_its_end(store):
    async def submit(grant, key):
        job = NewJob(id=new_id("job"), tenant="shop", kind="generation", model="scripted", idempotency_key=key)
        try:
            return "stored" if await store.transitions.submit_counted(job, grant) else "repeat"
        except Failure as failure:
            return failure.code

    now = int(time.time())
    fresh, old = (
        SubmitGrant(token_id=name, models=[], max_jobs=3, file_ids=[], expires=expires)
        for name, expires in [("fresh", now - 60), ("old", now - 2 * 86_400)]
    )
    assert Counter(await asyncio.gather(*(submit(fresh, "same") for _ in range(8)))) == {"stored": 1, "repeat": 7}
    assert Counter(await asyncio.gather(*(submit(fresh, None) for _ in range(16)))) == {"stored": 2, "token_spent": 14}
    assert (await store.queries.queued_by("shop", 100), await submit(old, None)) == (3, "stored")
    assert await store.tokens.forget_expired(10) == 1
    assert [await store.tokens.jobs_submitted(name) for name in ("fresh", "old")] == [3, 0]
