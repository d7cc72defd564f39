"""Jobs that wait for a time or a parent, and inputs that refer to a parent's result."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from stoker import ApiError, join, result_of
from tests.api.workflows.support import TEXT, echo, held, step
from tests.support.cluster import frozen, scripted_model
from tests.support.scripted import expected_text, script
from tests.support.waiting import until


def in_seconds(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


@pytest.mark.slow
def test_a_job_starts_at_its_time_and_holds_up_no_other(client):
    later = client.submit("generation", script(), start_at=in_seconds(2))
    assert (later.status, later.model, later.queue.reason) == ("queued", "scripted", "waiting_for_time")
    assert client.run("generation", script()).status == "succeeded"
    assert client.wait(later).started_at >= later.start_at
    assert client.run("generation", script(), start_at=in_seconds(-60)).status == "succeeded"


@pytest.mark.slow
def test_a_waiting_job_calls_up_no_worker_but_is_listed_cancelled_and_expired(client, tmp_path):
    parent = client.submit("generation", held(tmp_path / "never"))
    timed = client.submit("generation", script(), model="unserved", start_at=in_seconds(3600))
    child = client.submit("generation", script(), model="unserved", after=[parent], deadline_seconds=2)
    assert (child.queue.reason, child.after) == ("waiting_for_parent", [parent.id])
    [pool] = [pool for pool in client.pools() if pool.model == "unserved"]
    assert (pool.queued, pool.desired_workers) == (0, 0)
    assert [job.id for job in client.jobs(model="unserved", status="queued")] == [child.id, timed.id]
    assert client.wait(child).status == "expired"
    assert client.cancel_many(model="unserved") == 1
    assert (client.get(timed).status, client.get(timed).model) == ("cancelled", "unserved")


def test_a_child_starts_after_all_its_parents_with_their_results_filled_in(client, tmp_path):
    first = client.submit("generation", held(tmp_path / "go"))
    second = client.run("generation", script(2))
    count = result_of(second, "/usage/output_tokens")
    prompt = join("Say {x}:", result_of(first, TEXT), result_of(second, "/outputs/0/token_ids"), separator="|")
    child = client.submit("generation", {"prompt": prompt, "max_new_tokens": count})
    assert (child.input["prompt"], sorted(child.after)) == (prompt, [first.id, second.id])
    (tmp_path / "go").touch()
    assert [event.type for event in client.stream(child)][-1] == "done"
    child = client.get(child)
    assert (child.input["prompt"], child.text) == (f"Say {{x}}:|{expected_text(3)}|0|1", expected_text(2))
    assert child.started_at >= client.get(first).finished_at


@pytest.mark.slow
def test_time_spent_waiting_is_not_time_in_the_queue(client):
    job, dropped = (client.submit("generation", script(), start_at=in_seconds(wait)) for wait in (1, 60))
    job = client.wait(job)
    assert job.timings.queue_seconds <= (job.started_at - job.start_at).total_seconds()
    assert client.wait(client.cancel(dropped)).timings.queue_seconds == 0


def test_an_error_at_a_key_that_postgres_cannot_store_still_ends_the_job(client):
    broken = result_of(client.submit("generation", script()), "/none")
    job = client.run("generation", {"prompt": "Hi", "extra": {"a\0b": broken}})
    assert (job.status, job.error.param) == ("failed", "input.extra.a\ufffdb")


def test_what_a_reference_fills_in_is_never_expanded(client):
    lookalike = json.dumps(result_of("job_1"))
    parent = client.run("generation", script(1, text=lookalike))
    assert client.run("generation", echo(parent)).input["prompt"] == lookalike


@pytest.mark.parametrize("how", ["failed", "was cancelled"])
def test_a_parent_that_does_not_succeed_fails_its_whole_line(client, tmp_path, how):
    parent = client.submit("generation", held(tmp_path / "go", then="fail"))
    other = client.submit("generation", held(tmp_path / "never"))
    child = client.submit("generation", script(), after=[other, parent])
    grandchild = client.submit("generation", echo(child))
    (tmp_path / "go").touch() if how == "failed" else client.cancel(parent)
    assert client.wait(grandchild).error.code == "dependency_failed"
    assert client.get(child).error.message == f"Job {parent.id}, which this job waited for, {how}."
    assert client.get(child).attempts == []


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/outputs/0/txt", "Did you mean 'text'?"),
        ("/outputs/1/text", "At '/outputs' it holds a list of 1."),
        ("/text", "It holds an object with "),
        ("/usage", "input.prompt: "),
    ],
)
def test_a_bad_pointer_fails_the_job_with_what_the_result_holds(client, path, words):
    job = client.run("generation", echo(client.run("generation", script()), path))
    assert (job.status, job.error.code, job.error.param) == ("failed", "invalid_input", "input.prompt")
    assert words in job.error.message


def test_a_join_cannot_outgrow_a_body(client):
    parent = client.run("generation", script(1, text="x" * 50_000))
    job = client.run("generation", {"prompt": join(*[result_of(parent, TEXT)] * 5)})
    assert "limits.max_body_bytes" in job.error.message


@pytest.mark.parametrize(
    ("body", "param", "words"),
    [
        ({"after": ["job_nothing"]}, "after.0", "There is no job"),
        ({"input": {"prompt": {"$from": "nothing"}}}, "input.prompt", "There is no job"),
        ({"input": {"prompt": {"$from": "job_1", "path": "text"}}}, "input.prompt.path", "JSON Pointer"),
        ({"input": {"prompt": {"$from": "job_1", "pth": "/a"}}}, "input.prompt", "'pth'"),
        ({"input": {"prompt": {"$item": ""}}}, "input.prompt", "for_each"),
        ({"input": {"prompt": {"$join": ["a"]}, "temprature": 1}}, "input.temprature", "'temperature'"),
        ({"start_at": "2030-01-31T22:00:00"}, "start_at", "zone"),
        ({"start_at": "2999-01-01T00:00:00Z"}, "start_at", "a year ahead"),
        ({"start_at": in_seconds(86_400).isoformat(), "deadline_seconds": 5}, "deadline_seconds", "start_at"),
        ({"retention_seconds": 1e9}, "retention_seconds", "at most"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_that_can_be_seen_is_refused_at_submit(http, body, param, words):
    error = http.post("/v1/jobs", json={"kind": "generation", "input": script()} | body).json()["error"]
    assert (error["param"], words in error["message"]) == (param, True), error


def test_another_tenants_job_cannot_be_a_parent(cluster, client):
    theirs = client.run("generation", script())
    with cluster.client_with(cluster.new_key("other")) as other, pytest.raises(ApiError, match="There is no job"):
        other.submit("generation", echo(theirs))


def test_a_job_that_failed_for_its_parent_is_retried_as_it_was_written(client):
    parent = client.run("generation", script())
    waiting = client.submit("generation", echo(parent), start_at=in_seconds(3600))
    assert client.wait(client.retry(client.cancel(waiting))).input["prompt"] == expected_text(3)


@pytest.mark.slow
def test_a_short_retention_erases_a_job_but_not_before_its_children_have_read_it(cluster, client, tmp_path):
    def exists(job):
        return bool(cluster.sql("SELECT FROM jobs WHERE id = %s", job.id))

    gate = client.submit("generation", held(tmp_path / "go"))
    parent = client.submit("generation", held(tmp_path / "first", then="save"), retention_seconds=0.1)
    files = [result_of(parent, "/images/0/file_id")]
    child = client.submit("custom", {"files": files}, model="reader", after=[gate])
    (tmp_path / "first").touch()
    client.wait(parent)
    alone, usual = (client.run("generation", script(), retention_seconds=seconds) for seconds in (0.1, None))
    until(lambda: not exists(alone), 90)
    with pytest.raises(ApiError, match="wait"):
        client.delete(parent)
    with pytest.raises(ApiError, match="has not ended needs"):
        client.delete_file(client.get(parent).result.images[0]["file_id"])
    (tmp_path / "go").touch()
    assert client.wait(child).result.texts == ["output"]
    until(lambda: not exists(parent), 90)
    assert exists(usual)


@pytest.mark.slow
def test_a_replica_that_lacks_the_model_leaves_waiting_work_to_one_that_has_it(deploy):
    cluster = deploy(lease_seconds=3).start()
    cluster.start_api(models={"other": scripted_model(source="other")})
    client, start_at = cluster.client_with(None, cluster.apis[0]), in_seconds(3600)
    parent = client.run("generation", script())
    job = client.submit("generation", echo(parent), start_at=start_at)
    flow = client.submit_workflow({"a": step()}, start_at=start_at)
    with frozen(cluster.apis[0]):
        cluster.sql("UPDATE replicas SET alive_until = now() + interval '1 minute'")
        cluster.sql("UPDATE jobs SET start_at = now() WHERE id = %s", job.id)
        cluster.sql("UPDATE waits SET due_at = now(); UPDATE workflows SET start_at = now(), due_at = now()")
        until(lambda: cluster.logs().count("Only other replicas have model") >= 2)
    assert (client.wait(job).status, client.wait_workflow(flow).status) == ("succeeded", "succeeded")
