"""Jobs share the engine's batch, and give back what they held."""

import pytest

from tests.support.events import check_stream, read_until
from tests.support.waiting import until
from tests.workers.text.support import STORY, finished, gauges, greedy, prompt_ids, submit_all, tokens_written

pytestmark = pytest.mark.model

ENDLESS = {"prompt": STORY, "ignore_eos": True, "max_new_tokens": 1000}


def test_32_jobs_share_one_batch_and_a_cancel_frees_slot_and_blocks(client):
    jobs = list(submit_all(client, dict.fromkeys(range(32), ENDLESS)).values())
    until(lambda: gauges(client)["batch"] == 32 and all(tokens_written(client.get(job)) for job in jobs), 90)
    assert gauges(client)["peak_batch"] >= 32
    assert gauges(client)["kv_usage"] > 0

    waiting = client.submit("generation", {"prompt": STORY, "max_new_tokens": 2})
    assert until(lambda: (queue := client.get(waiting).queue) and queue.reason == "busy")
    assert client.cancel(jobs[0]).status == "cancelled"
    finished(client, waiting)
    assert {client.get(job).status for job in jobs[1:]} == {"running"}

    assert client.cancel_many(all=True) == 31
    until(lambda: (gauges(client)["batch"], gauges(client)["kv_usage"]) == (0, 0))


def test_a_cancelled_job_keeps_its_text(client):
    job = client.submit("generation", ENDLESS)
    events = read_until(stream := client.stream(job), [], 20)
    client.cancel(job)
    job = check_stream([*events, *stream])
    [output] = job.result.outputs
    assert (job.status, output.finish_reason) == ("cancelled", "cancelled")
    assert output.token_ids == greedy(prompt_ids(ENDLESS), max_new_tokens=len(output.token_ids))
    assert job.result.usage.output_tokens == len(output.token_ids)


def test_emoji_pass_through_prompt_and_output(client):
    given = {"prompt": "a🦉" * 12, "max_new_tokens": 8, "logprobs": 2}
    job = finished(client, client.submit("generation", given))
    assert (job.input["prompt"], job.text) == (given["prompt"], "a🦉a🦉")
    assert job.result.outputs[0].token_ids == greedy(prompt_ids(given), max_new_tokens=8)


def test_nul_passes_through_prompt_and_output(client):
    [nul] = prompt_ids({"prompt": "\0"})
    given = {"prompt": "a\0b", "logit_bias": {str(nul): 100}, "max_new_tokens": 2, "echo": True, "logprobs": 0}
    job = finished(client, client.submit("generation", given))
    assert (job.input["prompt"], job.result.usage.prompt_tokens, job.text) == ("a\0b", 3, "a\0b\0\0")
    assert client.get(job).result.outputs[0].tokens[0].text == "\0"


def test_a_lone_surrogate_is_kept_in_the_input_and_replaced_for_the_model(client):
    given = {"prompt": "Half an emoji \ud83e is", "stop": ["\udd89"], "max_new_tokens": 6}
    job = finished(client, client.submit("generation", given))
    assert job.input == given
    assert [warning.code for warning in job.warnings] == ["lone_surrogate"]
    expected = greedy(prompt_ids({"prompt": "Half an emoji \ufffd is"}), max_new_tokens=6)
    assert job.result.outputs[0].token_ids == expected
