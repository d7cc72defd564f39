"""The job routes, through real processes."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from stoker import ApiError
from tests.support.scripted import expected_text, script
from tests.support.waiting import until

ENDLESS = script(50_000, step=0.01)
AWKWARD = "nul \0, lone \ud800, emoji 🔥, separator \u2028, quote \"', backslash \\u0000"


def post(http, body, **headers):
    return http.post("/v1/jobs", content=json.dumps(body), headers={k.replace("_", "-"): v for k, v in headers.items()})


@pytest.mark.slow
def test_submit_answers_202_with_the_job_and_its_location(http):
    answer = post(http, {"kind": "generation", "model": "unserved", "input": script(), "metadata": {"a": [1]}})
    job = answer.json()
    assert answer.status_code == 202
    assert answer.headers["Location"] == job["urls"]["self"] == f"/v1/jobs/{job['id']}"
    assert (job["status"], job["attempt"], job["metadata"], job["result"]) == ("queued", 0, {"a": [1]}, None)
    assert job["queue"] == {"position": 1, "eta_seconds": None, "reason": "no_workers"}
    assert http.get(answer.headers["Location"]).json() == job


def test_a_job_runs_to_its_result(client):
    job = client.run("generation", script(5))
    assert (job.status, job.text, job.model, job.model_revision) == ("succeeded", expected_text(5), "scripted", "r1")
    assert job.created_at <= job.started_at <= job.finished_at
    assert (job.retained_until - job.finished_at).days == 7
    assert [(attempt.attempt, attempt.worker, attempt.reason) for attempt in job.attempts] == [
        (1, job.worker, "succeeded")
    ]
    assert (job.progress.done, job.progress.total) == (5, 5)
    assert client.get(job) == job


def test_polling_shows_a_growing_partial_result(client):
    job = client.submit("generation", ENDLESS)
    first = until(lambda: client.get(job).text)
    second = until(lambda: (text := client.get(job).text) != first and text)
    assert second.startswith(first)


def test_prefer_wait_answers_200_in_time_and_202_otherwise(http):
    done = post(http, {"kind": "generation", "input": script(3, step=0.05)}, Prefer="respond-async, wait=30")
    late = post(http, {"kind": "generation", "input": ENDLESS}, Prefer="wait=0.2")
    assert (done.status_code, done.json()["status"]) == (200, "succeeded")
    assert (late.status_code, late.json()["finished_at"]) == (202, None)
    assert (
        post(http, {"kind": "generation", "input": script()}, Prefer="wait=soon").json()["error"]["param"] == "Prefer"
    )


def test_fifty_racing_submits_with_one_key_make_one_job(cluster):
    body = {"kind": "generation", "input": script() | {"temperature": 1}, "group": "race", "model": "unserved"}

    def submit(index):
        return cluster.http.post(
            f"{cluster.apis[index % 2].url}/v1/jobs", json=body, headers={"Idempotency-Key": "race"}
        )

    with ThreadPoolExecutor(50) as pool:
        answers = list(pool.map(submit, range(50)))
    assert {answer.status_code for answer in answers} == {202}
    assert len({(answer.json()["id"], answer.json()["input"]["seed"]) for answer in answers}) == 1
    assert cluster.client.group("race").total == 1


def test_a_key_with_another_body_is_refused(client):
    first = client.submit("generation", script(1), idempotency_key="once")
    with pytest.raises(ApiError, match=first.id) as refusal:
        client.submit("generation", script(2), idempotency_key="once")
    assert (refusal.value.status, refusal.value.code) == (422, "idempotency_key_reused")


def test_awkward_text_survives_in_input_metadata_output_and_errors(client):
    job_input = {"prompt": json.dumps({"text": AWKWARD}), "max_new_tokens": 2, "stop": [AWKWARD]}
    job = client.run("generation", job_input, metadata={AWKWARD: AWKWARD})
    for seen in (job, client.get(job), next(client.jobs()), list(client.stream(job))[-1].job):
        assert (seen.input, seen.metadata, seen.text) == (job_input, {AWKWARD: AWKWARD}, AWKWARD * 2)
    failed = client.run("generation", script(then="fail", message=AWKWARD))
    assert "emoji 🔥" in failed.error.message


def test_jobs_start_by_priority_and_then_by_age(client):
    blocker = client.submit("generation", ENDLESS, model="single", priority=10)
    until(lambda: client.get(blocker).text)
    jobs = [client.submit("generation", script(), model="single", priority=p) for p in (0, -3, 5, 0, 5)]
    assert [client.get(job).queue.position for job in jobs] == [3, 5, 1, 4, 2]
    until(lambda: client.get(jobs[0]).queue.reason == "busy")
    client.cancel(blocker)
    started = [client.wait(job).started_at for job in jobs]
    assert sorted(range(5), key=started.__getitem__) == [2, 4, 0, 3, 1]


def test_cancelling_a_queued_job_ends_it_at_once_and_is_idempotent(client):
    job = client.cancel(client.submit("generation", script(), model="unserved"), wait=0)
    assert (job.status, job.cancel_requested, job.result, job.attempts) == ("cancelled", True, None, [])
    assert client.cancel(job) == job


def test_cancelling_a_running_job_keeps_its_text_and_frees_its_slot(client):
    job = client.submit("generation", ENDLESS, model="single")
    seen = until(lambda: client.get(job).text)
    job = client.cancel(job)
    assert (job.status, job.result.outputs[0].finish_reason) == ("cancelled", "cancelled")
    assert job.text.startswith(seen)
    assert client.run("generation", script(), model="single").status == "succeeded"


def test_cancelling_a_finished_job_changes_nothing(client):
    job = client.run("generation", script())
    assert client.cancel(job) == job


def test_cancel_many_takes_only_what_matches(client, http):
    doomed = [client.submit("generation", ENDLESS, model=model, group="doomed") for model in ("alias", "unserved")]
    spared = client.submit("generation", script(), model="unserved", group="spared")
    assert http.post("/v1/jobs/cancel", json={}).json()["error"]["param"] == "all"
    assert client.cancel_many(group="doomed") == 2
    assert [client.wait(job).status for job in doomed] == ["cancelled"] * 2
    assert client.get(spared).status == "queued"
    assert client.group("doomed").counts == dict.fromkeys(client.group("none").counts, 0) | {"cancelled": 2}


@pytest.mark.slow
def test_deadlines_expire_queued_and_running_jobs(client):
    queued = client.submit("generation", script(), model="unserved", deadline_seconds=0.1)
    running = client.run("generation", ENDLESS, deadline_seconds=1.5)
    assert (client.wait(queued).status, running.status) == ("expired", "expired")
    assert running.text.startswith("0 1 ")
    assert running.finished_at >= running.deadline_at


def test_retry_makes_a_new_job_with_the_same_input_and_seed(client):
    old = client.run("generation", script(then="fail") | {"top_k": 5}, priority=2, group="again", metadata={"a": 1})
    new = client.retry(old, idempotency_key="again")
    assert new.id != old.id == new.retry_of
    assert (new.input, new.priority, new.group, new.metadata) == (old.input, 2, "again", {"a": 1})
    assert client.retry(old, idempotency_key="again").id == new.id


def test_only_an_ended_job_can_be_retried_or_deleted(cluster, client):
    job = client.submit("generation", ENDLESS)
    until(lambda: client.get(job).text)
    for action in (client.retry, client.delete):
        with pytest.raises(ApiError, match="is running") as refusal:
            action(job)
        assert refusal.value.status == 409
    client.delete(client.cancel(job))
    assert cluster.http.get(job.urls["self"]).status_code == 404
    assert cluster.redis.keys(f"*{job.id}") == []


@pytest.mark.parametrize(
    ("then", "code", "type_"),
    [
        ("fail", "runner_failed", "server_error"),
        ("bad_update", "runner_failed", "server_error"),
        ("refuse", "invalid_input", "invalid_request_error"),
    ],
)
def test_a_failed_job_is_a_200_with_its_error_and_is_not_run_again(client, then, code, type_):
    job = client.run("generation", script(then=then, at=1))
    assert (job.status, job.error.code, job.error.type, job.attempt) == ("failed", code, type_, 1)


def test_listing_filters_and_pages_newest_first(client, http):
    jobs = [client.submit("generation", script(), model="unserved", group="a/b ü") for _ in range(5)]
    client.cancel(jobs[1])
    query = {"group": "a/b ü", "limit": 2, "status": "queued", "model": "unserved", "kind": "generation"}
    first = http.get("/v1/jobs", params=query).json()
    second = http.get("/v1/jobs", params=query | {"after": first["data"][-1]["id"]}).json()
    assert [job["id"] for job in first["data"] + second["data"]] == [jobs[i].id for i in (4, 3, 2, 0)]
    assert (first["has_more"], second["has_more"]) == (True, False)
    assert client.group("a/b ü").total == 5


@pytest.mark.slow
def test_paging_by_finish_sees_each_job_once_while_they_end(cluster, client, http):
    def submit(index):
        return client.submit("generation", script(index % 4 + 1, step=0.003), group="tail").id

    seen, query = [], {"order": "finished", "group": "tail", "limit": 7}
    with ThreadPoolExecutor(4) as pool:
        submitted = pool.map(submit, range(150))

        def caught_up():
            page = http.get("/v1/jobs", params=query).json()
            seen.extend(job["id"] for job in page["data"])
            query["after"] = page["next"]
            return len(seen) >= 150

        until(caught_up)
    assert sorted(seen) == sorted(submitted)
    assert [job.id for job in client.jobs("finished", after=seen[-3], group="tail")] == seen[-2:]


@pytest.mark.parametrize(
    ("change", "status", "param", "words"),
    [
        ({"kind": "poem"}, 422, "kind", "generation"),
        ({"kind": None}, 422, "kind", "kind: "),
        ({"priority": 11}, 422, "priority", "less than or equal to 10 (got 11)"),
        ({"prioirty": 1}, 422, "prioirty", "Did you mean 'priority'?"),
        ({"group": "a\0"}, 422, "group", r"got 'a\x00'"),
        (
            {"kind": "image", "input": {"prompt": "a"}},
            404,
            "kind",
            "Add one to the config, or with `stoker models add`.",
        ),
        ({"model": "scriptd"}, 404, "model", "Did you mean 'scripted'?"),
        ({"model": "ears"}, 422, "model", "task 'text'"),
        ({"input": {"prompt": "a", "temprature": 1}}, 422, "input.temprature", "Did you mean 'temperature'?"),
        ({"input": {"prompt": "a", "top_p": "0.5"}}, 422, "input.top_p", "got '0.5'"),
        ({"input": {"prompt": "a", "token_ids": [1]}}, 422, "input.token_ids", "got prompt and token_ids"),
        ({"input": {"messages": [{"role": "cat", "content": ""}]}}, 422, "input.messages.0.role", "got 'cat'"),
        ({"input": {"token_ids": [1000]}}, 422, "input.token_ids", "size, 1000 (got 1000)"),
        ({"input": {"token_ids": [1], "max_new_tokens": 100_000}}, 422, "input.max_new_tokens", "at most 99999"),
        ({"input": {"prompt": "a", "\ud800": 1}}, 422, r"input.\ud800", "Unknown field"),
    ],
)
def test_bad_input_is_refused_by_name(client, http, change, status, param, words):
    until(lambda: client.models()[0].limits)
    answer = post(http, {"kind": "generation", "input": script()} | change)
    error = answer.json()["error"]
    assert (answer.status_code, error["param"]) == (status, param)
    assert words in error["message"]
    assert error.keys() == {"code", "message", "param", "type"}


@pytest.mark.parametrize("body", [b"", b"{", b"\xff\xfe{", b'{"priority": NaN}', b'{"metadata": {"a": 1e999}}'])
def test_a_body_that_is_not_json_says_so(http, body):
    assert http.post("/v1/jobs", content=body).json()["error"]["code"] == "invalid_json"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_saved_on_windows_works(http, encoding):
    body = json.dumps({"kind": "generation", "input": script(), "group": "ü"}, indent=1, ensure_ascii=False)
    assert http.post("/v1/jobs", content=body.replace("\n", "\r\n").encode(encoding)).json()["group"] == "ü"


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/v1/jobs/job_%00", 404, "job_not_found"),
        ("POST", f"/v1/jobs/job_{'0' * 28}/cancel", 404, "job_not_found"),
        ("GET", "/v2", 404, "not_found"),
        ("PUT", "/v1/pools", 405, "method_not_allowed"),
        ("GET", "/v1/jobs?stats=queued", 422, "invalid_input"),
        ("GET", "/v1/jobs?after=x", 422, "invalid_input"),
    ],
)
def test_every_refusal_has_the_error_format(http, method, path, status, code):
    answer = http.request(method, path)
    assert (answer.status_code, answer.json()["error"]["code"]) == (status, code)


@pytest.mark.parametrize("order", ["newest", "finished"])
@pytest.mark.slow
def test_a_page_of_large_jobs_ends_early_and_the_next_goes_on_from_there(cluster, client, http, order):
    large = script(padding="x" * 3_000_000)
    ids = [client.cancel(client.submit("generation", large, model="unserved", group=order)).id for _ in range(5)]
    answer = http.get("/v1/jobs", params={"group": order, "order": order, "limit": 1000})
    assert (len(answer.json()["data"]), answer.json()["has_more"]) == (3, True)
    assert sorted(job.id for job in client.jobs(group=order, order=order)) == ids
    brief = http.get("/v1/jobs", params={"group": order, "order": order, "brief": True})
    assert (len(brief.json()["data"]), len(brief.content) < 10_000) == (5, True)
