"""A batch's usage, warnings and webhook, and running its failed lines again."""

import json

import pytest
from standardwebhooks import Webhook

from stoker import ApiError
from tests.api.batches.test_batches import ended, native, start
from tests.api.workflows.support import SECRET, held
from tests.support.receiver import receiver
from tests.support.scripted import script
from tests.support.waiting import until


def test_a_batch_and_its_group_add_up_usage_warnings_and_refused_lines(client):
    warned = script(2, then="warn")
    file = client.upload("\n".join([native("a"), native("b", warned), native("c", warned), "oops"]).encode())
    with receiver() as hook:
        batch, outputs, _ = ended(client, client.create_batch(file, webhook={"url": hook.url}))
        until(lambda: client.batch(batch).webhook.status == "delivered")
    group = client.group(batch.id)
    assert (batch.usage.input_tokens, batch.usage.output_tokens, batch.usage.total_tokens) == (3, 7, 10)
    assert (group.usage.output_tokens, group.total, group.counts["failed"]) == (7, 4, 1)
    assert batch.warnings == group.warnings == {"scripted": 2}
    assert [len(output.get("warnings", [])) for output in outputs] == [0, 1, 1]
    [event] = [Webhook(SECRET).verify(got.body, got.headers) for got in hook.got]
    assert (event["data"]["id"], event["data"]["output_file_id"]) == (batch.id, batch.output_file_id)


@pytest.mark.slow
def test_a_retry_runs_only_the_lines_that_failed_and_keeps_their_numbers(client, tmp_path):
    lines = [native("a"), native("b", held(tmp_path / "go"), deadline_seconds=2), native("c"), "oops"]
    first = start(client, lines)
    with pytest.raises(ApiError, match="once it has ended"):
        client.retry_batch(first)
    assert [error["line"] for error in ended(client, first)[2]] == [2, 4]
    (tmp_path / "go").touch()
    second, outputs, errors = ended(client, client.retry_batch(first))
    assert (second.retry_of, second.request_counts.total) == (first.id, 2)
    assert [(record["line"], record["custom_id"]) for record in outputs + errors] == [(2, "b"), (4, None)]
    assert ended(client, client.retry_batch(second))[0].request_counts.total == 1
    with pytest.raises(ApiError, match="has succeeded"):
        client.retry_batch(ended(client, start(client, [native("a")]))[0])


def test_a_line_cannot_ask_for_a_retention_that_its_batch_would_not_keep_to(client):
    _, _, [error] = ended(client, start(client, [native("a"), native("b", retention_seconds=60)]))
    assert "retention_seconds: A batch's jobs are kept" in error["error"]["message"]


def test_a_json_array_gets_one_error_that_says_what_to_do(client):
    array = json.dumps([json.loads(native(name)) for name in "ab"], indent=2)
    batch, _, _ = ended(client, start(client, array.encode()))
    assert (batch.status, ["JSON array" in error.message for error in batch.errors.data]) == ("failed", [True])


def test_usage_refuses_a_parameter_that_it_does_not_know(http):
    assert "Did you mean 'days'?" in http.get("/v1/usage?day=3").json()["error"]["message"]


def test_a_repeated_submit_with_a_path_answers_the_first_job(client, tmp_path):
    def submit():
        return client.submit("whisper", {"file_id": tmp_path / "talk.wav"}, idempotency_key="talk")

    (tmp_path / "talk.wav").write_bytes(b"first")
    assert submit().id == submit().id
    (tmp_path / "talk.wav").write_bytes(b"other")
    with pytest.raises(ApiError, match="different request"):
        submit()
