"""Workflows, through the SDK."""

from collections import deque
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from standardwebhooks import Webhook

from stoker import ApiError, Steps, item, join, result_of
from stoker_api.workflows.parts import resolve_next
from stoker_schemas.codec import dumps
from stoker_schemas.config import Limits
from stoker_schemas.workflows import MAX_FAN_OUT, MAX_STEPS, Step
from tests.api.workflows.support import SECRET, TEXT, echo, held, step
from tests.support.cluster import kill
from tests.support.faults import QUICK
from tests.support.receiver import receiver
from tests.support.scripted import expected_text, script
from tests.support.waiting import until


def fan_out_and_in(first):
    steps = Steps()
    numbers = steps.add("numbers", "generation", first).result("/outputs/0/token_ids")
    each = steps.add("each", "generation", {"prompt": join("Number ", item()), "max_new_tokens": 2}, for_each=numbers)
    steps.add("all", "generation", {"prompt": join(each.result(TEXT), separator="+"), "max_new_tokens": 1})
    return steps


def statuses(workflow):
    return {name: state.status for name, state in workflow.steps.items()}


@pytest.mark.slow
def test_steps_fan_out_and_in_with_one_stream_and_one_webhook(client, tmp_path):
    with receiver() as hook:
        steps = fan_out_and_in(held(gate := tmp_path / "go"))
        flow = client.submit_workflow(steps, metadata={"a": 1}, webhook={"url": hook.url})
        opening = next(stream := client.stream_workflow(flow))
        gate.touch()
        *progress, last = opening, *stream
        until(lambda: client.workflow(flow).webhook.status == "delivered")
    assert ({event.type for event in progress}, last.type, last.data.metadata) == ({"progress"}, "done", {"a": 1})
    [first], each, [final] = ([client.get(job) for job in state.jobs] for state in last.data.steps.values())
    assert [job.input["prompt"] for job in each] == ["Number 0", "Number 1", "Number 2"]
    assert final.input["prompt"] == "+".join([expected_text(2)] * 3)
    assert all(first.finished_at <= job.started_at <= job.finished_at <= final.started_at for job in each)
    assert (last.data.usage.output_tokens, client.group(flow.id).usage) == (3 + 3 * 2 + 1, last.data.usage)
    [event] = [Webhook(SECRET).verify(got.body, got.headers) for got in hook.got]
    assert (event["type"], event["workflow_id"], event["data"]["usage"]["prompt_tokens"]) == ("done", flow.id, 5)


def test_a_fan_out_of_nothing_gives_an_empty_list(client):
    steps = {"none": step(for_each=[]), "last": step({"prompt": join("Got:", result_of("none", TEXT))})}
    flow = client.run_workflow(steps)
    assert (flow.status, flow.steps["none"].jobs) == ("succeeded", [])
    assert client.get(flow.steps["last"].jobs[0]).input["prompt"] == "Got:"


def test_an_item_may_be_a_whole_input(client):
    flow = client.run_workflow({"each": step(item(), for_each=[script(1), script(2), "no input"])})
    assert [client.get(job).status for job in flow.steps["each"].jobs] == ["succeeded", "succeeded", "failed"]


def test_large_items_are_filled_in_a_few_at_a_time():
    each = Step.model_validate(step({"prompt": join(item(), item())}, for_each=[]))
    items = deque(enumerate(["x" * 100_000] * 20))
    assert (list(resolve_next(each, {}, items, Limits())), len(items)) == ([0, 1, 2, 3, 4, 5], 14)


def test_items_that_fail_do_not_each_store_a_large_input(client):
    flow = client.run_workflow({"each": step({"prompt": join("x" * 5000, item("/none"))}, for_each=[1, 2])})
    assert [(job.status, job.input) for job in map(client.get, flow.steps["each"].jobs)] == [("failed", {})] * 2


def test_a_lone_surrogate_is_stored_beside_a_time():
    assert dumps(["\ud800", datetime(2030, 1, 1, tzinfo=UTC)]) == '["\\ud800","2030-01-01T00:00:00Z"]'


def test_every_file_that_a_long_fan_out_names_is_kept(client):
    files = [client.upload(b"A note").id for _ in range(2)]
    lookalikes = [f"file_{number:028x}" for number in range(1500)]
    later = datetime.now(UTC) + timedelta(hours=1)
    client.submit_workflow({"a": step({"prompt": item()}, for_each=[*lookalikes, *files])}, start_at=later)
    with pytest.raises(ApiError, match="has not ended needs"):
        client.delete_file(files[-1])


@pytest.mark.slow
def test_a_deleted_workflow_still_sends_its_webhook(client):
    with receiver(500) as hook:
        flow = client.run_workflow({"a": step()}, webhook={"url": hook.url})
        until(lambda: hook.got)
        client.delete_workflow(flow)
        with pytest.raises(ApiError, match="no workflow"):
            client.workflow(flow)
        until(lambda: len(hook.got) == 2)
    assert Webhook(SECRET).verify(hook.got[1].body, hook.got[1].headers)["workflow_id"] == flow.id


@pytest.mark.slow
def test_waiting_jobs_and_unfinished_workflows_have_a_quota(cluster):
    later = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    headers = {"Authorization": f"Bearer {(key := cluster.new_key('small'))}"}
    for path, body in {"/v1/workflows": {"steps": {"a": step()}}, "/v1/jobs": step()}.items():
        answers = [httpx.post(cluster.url + path, json=body | {"start_at": later}, headers=headers) for _ in range(9)]
        assert [answer.is_success for answer in answers] == [True] * 8 + [False]
        assert (answers[-1].status_code, "tenants.small.max_queued" in answers[-1].text) == (429, True)
    with cluster.client_with(key) as small:
        small.cancel_many(all=True)
        until(lambda: all(flow.finished_at for flow in small.workflows()))
        for flow in list(small.workflows()):
            small.delete_workflow(flow)


@pytest.mark.slow
def test_a_step_may_wait_for_a_job_a_file_and_a_time(client, tmp_path):
    (tmp_path / "note.txt").write_text("A note")
    job, start_at = client.submit("generation", held(tmp_path / "go")), datetime.now(UTC) + timedelta(seconds=1)
    steps = Steps(echo=step(echo(job)))
    steps.add("read", "custom", {"files": [tmp_path / "note.txt"]}, model="reader", after=["echo"])
    steps.add("free", "generation", script())
    flow = client.submit_workflow(steps, start_at=start_at)
    until(lambda: statuses(client.workflow(flow)) == {"echo": "queued", "read": "queued", "free": "succeeded"})
    (tmp_path / "go").touch()
    echoed, read, free = (client.get(state.jobs[0]) for state in client.wait_workflow(flow).steps.values())
    assert (echoed.input["prompt"], read.result.texts) == (expected_text(3), ["A note"])
    assert free.started_at >= start_at


@pytest.mark.parametrize(
    ("steps", "param", "words"),
    [
        ({"a": step(echo("b")), "b": step(after=["a"])}, "steps.", "wait for each other"),
        ({"a": step(after=["a"])}, "steps.a.after.0", "a needs a"),
        ({"a": step(echo("frist"))}, "steps.a.input.prompt", "Did you mean 'first'?"),
        ({"a": step(echo("job_0"))}, "steps.a.input.prompt", "There is no job"),
        ({"a": step(echo("first") | {"top_p": 7})}, "steps.a.input.top_p", "7"),
        ({"a": step(echo("first") | {"temprature": 1})}, "steps.a.input.temprature", "Did you mean"),
        ({"a": step(model="nothing")}, "steps.a.model", "nothing"),
        ({"a": step(kind="poetry")}, "steps.a.kind", "poetry"),
        ({"a": step(priority=11)}, "steps.a.priority", "11"),
        ({"a": step({"prompt": item()})}, "steps.a.input.prompt", "for_each"),
        ({"a": step(for_each={"a": 1})}, "steps.a.for_each", "Must be a list"),
        ({"a": step(for_each=[0] * (MAX_FAN_OUT + 1))}, "steps.a.for_each", "10,000"),
        ({"a": step({"file_id": "file_0"}, kind="whisper")}, "steps.a.input.file_id", "no file"),
        ({f"s{number}": step() for number in range(MAX_STEPS)}, "steps", "100"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_refused_with_its_place_and_nothing_is_stored(cluster, client, steps, param, words):
    count = "SELECT (SELECT count(*) FROM workflows), (SELECT max(id) FROM jobs)"
    before = cluster.sql(count)
    with pytest.raises(ApiError) as refusal:
        client.submit_workflow({"first": step()} | steps)
    assert (refusal.value.param.startswith(param), words in str(refusal.value)) == (True, True), refusal.value
    assert cluster.sql(count) == before


def test_a_failure_stops_only_what_needs_it(client):
    steps = {"a": step(), "bad": step(for_each=result_of("a", "/segments")), "lost": step(after=["bad"])}
    flow = client.run_workflow(steps | {"apart": step(echo("a"))})
    assert statuses(flow) == {"a": "succeeded", "bad": "failed", "lost": "failed", "apart": "succeeded"}
    assert "'outputs'" in flow.steps["bad"].error.message
    assert (flow.status, client.get(flow.steps["lost"].jobs[0]).error.code) == ("failed", "dependency_failed")


def test_a_step_that_never_became_due_is_retried_only_with_its_workflow(client):
    flow = client.run_workflow({"a": step(script(then="fail")), "b": step(after=["a"])})
    with pytest.raises(ApiError, match=f"Retry its workflow, {flow.id}"):
        client.retry(flow.steps["b"].jobs[0])
    assert client.wait(client.retry(flow.steps["a"].jobs[0])).status == "failed"


def test_cancel_stops_everything_and_retry_runs_only_the_rest(client, tmp_path):
    prompts = [script()["prompt"], held(tmp_path / "go")["prompt"], script()["prompt"]]
    steps = {"a": step(), "each": step({"prompt": item()}, for_each=prompts, after=["a"])}
    flow = client.submit_workflow(steps | {"last": step({"prompt": join(result_of("each", TEXT))})})
    until(lambda: client.workflow(flow).steps["each"].counts["succeeded"] == 2)
    for too_early in (client.retry_workflow, client.delete_workflow):
        with pytest.raises(ApiError, match="once it has ended"):
            too_early(flow)
    old = client.wait_workflow(client.cancel_workflow(flow))
    assert (old.status, statuses(old)) == ("cancelled", {"a": "succeeded", "each": "cancelled", "last": "cancelled"})
    assert client.get(old.steps["each"].jobs[1]).status == "cancelled"
    (tmp_path / "go").touch()
    new = client.wait_workflow(client.retry_workflow(old))
    assert (new.status, new.retry_of, new.steps["a"].jobs) == ("succeeded", old.id, old.steps["a"].jobs)
    assert [job in old.steps["each"].jobs for job in new.steps["each"].jobs] == [True, False, True]
    assert client.get(new.steps["last"].jobs[0]).input["prompt"] == expected_text(3) * 3
    with pytest.raises(ApiError, match="has succeeded"):
        client.retry_workflow(new)


@pytest.mark.slow
def test_cancelling_all_jobs_cancels_workflows_that_have_none_yet(client):
    flow = client.submit_workflow({"a": step()}, start_at=datetime.now(UTC) + timedelta(hours=1))
    client.cancel_many(all=True)
    assert client.wait_workflow(flow).status == "cancelled"


def test_a_repeat_answers_the_first_workflow_also_with_a_path(client, tmp_path):
    (tmp_path / "note.txt").write_text("A note")
    read = {"kind": "custom", "model": "reader", "input": {"files": [tmp_path / "note.txt"]}}
    first, again = (client.submit_workflow({"a": read}, idempotency_key="once") for _ in range(2))
    assert first.id == again.id == next(client.workflows()).id
    with pytest.raises(ApiError, match="different request"):
        client.submit_workflow({"b": step()}, idempotency_key="once")


@pytest.mark.slow
def test_a_tenant_sees_only_its_own_and_a_fan_out_waits_for_its_quota(cluster, client):
    with cluster.client_with(cluster.new_key("small")) as small:
        flow = small.run_workflow({"each": step(for_each=list(range(12)))})
        assert (flow.status, len(flow.steps["each"].jobs)) == ("succeeded", 12)
        assert [one.id for one in small.workflows()] == [flow.id]
    for call in (client.workflow, client.cancel_workflow, client.retry_workflow, client.delete_workflow):
        with pytest.raises(ApiError, match="no workflow"):
            call(flow.id)


@pytest.mark.slow
def test_a_workflow_outlives_its_replicas_and_keeps_its_jobs_until_it_is_erased(deploy, tmp_path):
    cluster = deploy(retention_seconds=3, **QUICK).start()
    steps = fan_out_and_in(script(1000))
    steps["all"]["after"] = [steps.add("gate", "generation", held(tmp_path / "go")).id]
    client, flow = cluster.client, cluster.client.submit_workflow(steps)
    for count in (100, 500):
        until(lambda count=count: cluster.sql("SELECT count(*) FROM jobs")[0][0] > count)
        kill(cluster.apis[0])
        cluster.apis[0].start()
    until(lambda: cluster.sql("SELECT FROM jobs WHERE finished_at < now() - interval '6 s'"), 60)
    # Or it could be erased before it has been read.
    cluster.sql("UPDATE workflows SET retention_seconds = retention_seconds + 3600")
    (tmp_path / "go").touch()
    flow = client.wait_workflow(flow)
    assert client.get(flow.steps["all"].jobs[0]).input["prompt"] == "+".join([expected_text(2)] * 1000)
    assert cluster.sql("SELECT sum(jobs) FROM usage") == [(1003,)]
    cluster.sql("UPDATE workflows SET retained_until = retained_until - interval '3600 s'")
    tables = ("workflows", "workflow_jobs", "jobs", "ended_parents", "group_counts")
    until(lambda: not any(cluster.sql(f"SELECT FROM {table} LIMIT 1") for table in tables), 60)
