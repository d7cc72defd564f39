"""Batches, through OpenAI's SDK and `stoker batch`."""

import json
import signal
import subprocess

import openai
import pytest

from stoker import ApiError
from stoker_cli.batches import run as running
from stoker_cli.commands import batch as command
from stoker_cli.options import Connection
from tests.support.clients import openai_client
from tests.support.cluster import STOKER, kill, scripted_model
from tests.support.faults import QUICK
from tests.support.scripted import expected_text, script
from tests.support.waiting import until


@pytest.fixture
def cluster(dialect_cluster):
    yield dialect_cluster
    dialect_cluster.client.cancel_many(all=True)


def chat(name, tokens=2, content="Hello", **body):
    body |= {"messages": [{"role": "user", "content": content}], "max_tokens": tokens}
    return json.dumps(
        {"custom_id": name, "method": "POST", "url": "/v1/chat/completions", "body": body}, ensure_ascii=False
    )


def native(name, job_input=None, **body):
    body |= {"kind": "generation", "input": job_input or script()}
    return json.dumps({"custom_id": name, "url": "/v1/jobs", "body": body})


def start(client, lines):
    return client.create_batch(client.upload(lines if isinstance(lines, bytes) else "\n".join(lines).encode()))


def ended(client, batch):
    """The batch, its outputs and its errors."""
    batch = until(lambda: (now := client.batch(batch.id)).ended and now, 100)
    files = [client.download(file) if file else b"" for file in (batch.output_file_id, batch.error_file_id)]
    return batch, *([json.loads(line) for line in file.splitlines()] for file in files)


@pytest.mark.slow
def test_each_line_becomes_a_job_or_an_error_with_its_number(cluster, client):
    sdk = openai_client(cluster)
    completion = json.dumps({"custom_id": "plain", "url": "/v1/completions", "body": {"prompt": "a", "max_tokens": 4}})
    lines = [
        chat("first"),
        "{not json",
        "",
        native("own"),
        chat("first"),
        chat("zero", 0),
        chat("lost", model="gpt-4o"),
    ]
    lines += [chat("fails", content='{"then": "fail"}'), completion, "[]", chat("streamed", stream=True)]
    file = sdk.files.create(file=("requests.jsonl", "\n".join(lines).encode()), purpose="batch")
    asked = {"input_file_id": file.id, "endpoint": "/v1/chat/completions", "completion_window": "24h"}
    asked |= {"metadata": {"run": "7"}, "extra_headers": {"Idempotency-Key": "run-7"}}
    made = sdk.batches.create(**asked)
    assert (made.status, sdk.batches.create(**asked).id) == ("validating", made.id)
    with pytest.raises(openai.BadRequestError, match="different request"):
        sdk.batches.create(**asked | {"metadata": {}})
    _, outputs, errors = ended(client, made)
    batch = sdk.batches.retrieve(made.id)
    assert (batch.status, batch.metadata, next(iter(sdk.batches.list()))) == ("completed", {"run": "7"}, batch)
    assert batch.request_counts.model_dump() == {"total": 10, "completed": 3, "failed": 7}
    assert [(output["custom_id"], output["line"]) for output in outputs] == [("first", 1), ("own", 4), ("plain", 9)]
    said, job, plain = (output["response"]["body"] for output in outputs)
    assert openai.types.chat.ChatCompletion.model_validate(said).choices[0].message.content == expected_text(2)
    assert (job["result"]["outputs"][0]["text"], plain["choices"][0]["text"]) == (expected_text(3), expected_text(4))
    assert {(job.priority, job.deadline_at) for job in client.jobs(group=batch.id)} == {(-5, None)}
    assert [(e["line"], e["custom_id"], e["response"]["status_code"], e["error"]["param"]) for e in errors] == [
        (2, None, 400, None),
        (5, "first", 400, "custom_id"),
        (6, "zero", 400, "max_tokens"),
        (7, "lost", 404, "model"),
        (8, "fails", 500, None),
        (10, None, 400, None),
        (11, "streamed", 400, "stream"),
    ]
    assert errors[0]["error"]["message"].startswith("Line 2: The line is not JSON")
    assert [error.line for error in batch.errors.data] == [2, 5, 6, 7, 10, 11]
    assert sdk.files.retrieve(batch.error_file_id).purpose == "batch_output"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_mark_crlf_and_blank_lines_change_nothing(client, encoding):
    # The second character's UTF-16 holds the byte of a newline.
    names = ["é\u0a0a\u2028", "🦉"]
    saved = f"\r\n{chat(names[0])}\r\n  \r\n{chat(names[1])}\r\n\r\n".encode(encoding)
    batch, outputs, errors = ended(client, start(client, saved))
    assert [(output["custom_id"], output["line"]) for output in outputs] == [(names[0], 2), (names[1], 4)]
    assert (errors, batch.error_file_id, batch.errors) == ([], None, None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no line that is a valid request"),
        (b"id,prompt\n1,Hello\n", "not JSON"),
        (chat("é").encode("latin-1"), "is not UTF-8"),
        pytest.param(b"{}\n" * 50_001, "may have 50,000 requests", marks=pytest.mark.slow),
    ],
    ids=["empty", "csv", "latin-1", "long"],
)
def test_a_file_that_cannot_run_fails_with_the_cause(client, content, cause):
    batch, _, errors = ended(client, start(client, content))
    assert batch.request_counts.failed == batch.request_counts.total == len(errors)
    assert (batch.status, client.group(batch.id).total) == ("failed", len(errors))
    assert cause in " ".join(error.message for error in batch.errors.data)


def test_a_batch_and_its_group_add_up_their_usage(cluster, client):
    batch, _, _ = ended(client, start(client, [native(name, script(2, cached=1)) for name in "abc"]))
    usage, group = openai_client(cluster).batches.retrieve(batch.id).usage, client.group(batch.id).usage
    assert (usage.input_tokens, usage.output_tokens, usage.input_tokens_details.cached_tokens) == (3, 6, 3)
    assert (group.prompt_tokens, group.output_tokens, group.cached_tokens, group.units) == (3, 6, 3, {})


def test_a_table_that_pandas_saved_has_whole_numbers_with_a_point_and_nulls(client):
    _, outputs, errors = ended(client, start(client, [chat("whole", 3.0, seed=None), chat("half", 2.5)]))
    assert [output["response"]["body"]["usage"]["completion_tokens"] for output in outputs] == [3]
    assert "max_tokens: Input should be a valid integer (got 2.5)" in errors[0]["error"]["message"]


@pytest.mark.slow
def test_many_lines_become_jobs_in_order_around_those_that_are_refused(cluster, client):
    lines = [native(str(n), model="nowhere" if n % 7 == 0 else None) if n % 5 else "oops" for n in range(1, 201)]
    _, outputs, errors = ended(client, start(client, lines))
    assert [error["line"] for error in errors] == [n for n in range(1, 201) if not (n % 5 and n % 7)]
    places = [(output["response"]["body"]["created_at"], output["response"]["request_id"]) for output in outputs]
    assert (len(places), places) == (200 - len(errors), sorted(places))


@pytest.mark.slow
def test_a_line_that_is_too_long_is_skipped_whole(client):
    _, outputs, errors = ended(client, start(client, [chat("long", content="x" * 22 * 2**20), chat("short")]))
    assert ([(o["custom_id"], o["line"]) for o in outputs], errors[0]["error"]["code"]) == (
        [("short", 2)],
        "body_too_large",
    )


@pytest.mark.slow
def test_lines_wait_for_quota_and_a_cancel_keeps_what_is_done(cluster):
    with cluster.client_with(cluster.new_key("small")) as client:
        stuck = [native(f"stuck-{n}", model="idle") for n in range(5)]
        batch = start(client, [*(native(f"quick-{n}") for n in range(4)), *stuck])
        until(lambda: client.batch(batch).request_counts.completed == 4 and client.group(batch.id).counts["queued"])
        # The batch has left room in the tenant's queue.
        assert client.run("generation", script()).status == "succeeded"
        done = next(client.jobs(group=batch.id, status="succeeded"))
        for erase, what in [(client.delete, done), (client.delete_file, batch.input_file_id)]:
            with pytest.raises(ApiError, match="batch"):
                erase(what)
        with pytest.raises(ApiError, match="no batch"):
            cluster.client.cancel_batch(batch)
        assert client.cancel_batch(batch).status == "cancelling"
        batch, outputs, errors = ended(client, batch)
        assert (batch.status, len(outputs), [e["error"]["code"] for e in errors]) == (
            "cancelled",
            4,
            ["job_stopped"] * 5,
        )
        assert client.group(batch.id).counts["cancelled"] == 1
        client.delete(done)
        client.delete_file(batch.input_file_id)


@pytest.mark.slow
def test_a_batch_survives_its_replicas_and_its_results_outlast_retention(deploy, tmp_path):
    models = {"scripted": scripted_model(slots=32)}
    cluster = deploy(models=models, retention_seconds=4, **QUICK).start()
    last = native("last", script(then="pause", until=str(tmp_path / "go")))
    client, batch = cluster.client, start(cluster.client, [*(native(str(n)) for n in range(1500)), last])
    for count in (100, 700):
        until(lambda count=count: cluster.sql("SELECT count(*) FROM jobs")[0][0] > count)
        kill(cluster.apis[-1])
        cluster.apis[-1].start()
    until(
        lambda: cluster.sql("SELECT count(*) FROM jobs WHERE retained_until < now() - interval '3 s'") == [(1500,)], 90
    )
    (tmp_path / "go").touch()
    batch, outputs, errors = ended(client, batch)
    assert ([output["line"] for output in outputs], errors) == (list(range(1, 1502)), [])
    assert cluster.sql("SELECT sum(jobs) FROM usage") == [(1501,)]
    until(lambda: not any(cluster.sql(f"SELECT FROM {table}") for table in ("batches", "jobs", "files")))


@pytest.mark.slow
def test_the_command_reattaches_and_writes_a_result_for_each_line(cluster, client, tmp_path):
    file, gate = tmp_path / "requests.jsonl", tmp_path / "go"
    file.write_text(f"{native('held', script(then='pause', until=str(gate)))}\n\noops\n{chat('é')}\n", "utf-16")
    run = [*STOKER, "batch", file, "--url", cluster.url]
    env, before = cluster.environment() | {"STOKER_API_KEY": cluster.settings.admin_key}, len(list(client.batches()))
    with subprocess.Popen(run, env=env, stderr=subprocess.PIPE, text=True) as first:
        until(lambda: len(batches := list(client.batches())) > before and batches[0].request_counts.completed)
        first.send_signal(signal.SIGINT)
        assert ("goes on" in first.stderr.read(), first.wait()) == (True, 130)
    gate.touch()
    second = subprocess.run(run, env=env, capture_output=True, text=True)
    assert (second.returncode, len(list(client.batches()))) == (1, before + 1)
    assert "Line 3: The line is not JSON" in second.stderr
    results = [json.loads(line) for line in (tmp_path / "requests.results.jsonl").read_text().splitlines()]
    assert [(r["line"], r["custom_id"], not r["error"]) for r in results] == [
        (1, "held", True),
        (3, None, False),
        (4, "é", True),
    ]


def flags_for(cluster):
    return {"table": command.TableFlags(), "connection": Connection(url=cluster.url)}


def test_the_command_splits_a_long_file_and_numbers_its_lines_as_one(cluster, client, tmp_path, monkeypatch):
    monkeypatch.setattr(running, "MAX_LINES", 2)
    monkeypatch.setenv("STOKER_API_KEY", cluster.settings.admin_key)
    (file := tmp_path / "long.jsonl").write_text("\n".join([chat("a"), chat("b"), "", "", chat("c"), "oops", "oops"]))
    before = len(list(client.batches()))
    with pytest.raises(command.typer.Exit):
        command.batch(file, tmp_path / "out", **flags_for(cluster))
    results = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    assert [(result["line"], result["custom_id"]) for result in results] == [
        (1, "a"),
        (2, "b"),
        (5, "c"),
        (6, None),
        (7, None),
    ]
    assert [result["error"]["message"][:7] for result in results[3:]] == ["Line 6:", "Line 7:"]
    assert len(list(client.batches())) == before + 3


@pytest.mark.slow
def test_the_command_detaches_runs_anew_and_cancels(cluster, client, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("STOKER_API_KEY", cluster.settings.admin_key)
    (file := tmp_path / "idle.jsonl").write_text(native("waits", model="idle"))
    for again in (False, False, True):
        command.batch(
            file, again=again, detach=True, table=command.TableFlags(), connection=Connection(url=cluster.url)
        )
    first, same, second = capsys.readouterr().out.split()
    assert first == same != second
    with pytest.raises(command.typer.Exit):
        command.batch(file, cancel=True, **flags_for(cluster))
    assert json.loads((tmp_path / "idle.results.jsonl").read_text())["error"]["code"] == "job_stopped"
    assert (client.batch(first).ended, client.batch(second).status) == (False, "cancelled")
    client.cancel_many(group=first)
    assert ended(client, client.batch(first))[0].status == "cancelled"
