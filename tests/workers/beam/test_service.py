"""Beam jobs on the real text model, through the whole service."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.cluster import STOKER
from tests.support.events import check_stream
from tests.support.models import reference_model, reference_tokenizer
from tests.support.waiting import until
from tests.workers.beam.tiny import oracle, scored

pytestmark = [pytest.mark.model, pytest.mark.timeout(300)]

CASES = json.loads(Path(__file__).with_name("decoding_cases.json").read_text())["cases"]
STORY = "The lighthouse keeper opened the door and"


@pytest.fixture
def client(text_cluster):
    yield text_cluster.client
    text_cluster.client.cancel_many(all=True)


def outputs(client, job):
    job = check_stream(list(client.stream(job)))
    assert job.status == "succeeded", job.error
    return job.result.outputs


def test_recorded_cases_with_groups_and_ngrams(client):
    for case, job in [(case, client.submit("beam", case["input"])) for case in CASES]:
        expected = [(output["text"], pytest.approx(output["score"], abs=1e-3)) for output in case["outputs"]]
        assert [(output.text, output.score) for output in outputs(client, job)] == expected


def test_searches_beside_a_generation_job_equal_transformers(client):
    model, tokenizer = reference_model(), reference_tokenizer()
    # Its beams fork on both sides of the end of the first KV block.
    prompt = tokenizer(f"{STORY} looked out at the sea. " * 2)["input_ids"][:28]
    commonest = tokenizer(" the a he his was to , .".replace(" ,", ",").replace(" .", "."))["input_ids"]
    grid = [
        {"num_beams": 2, "length_penalty": 0.0, "stop_criteria": "never", "eos_token_id": [commonest[0]]},
        {"num_beams": 4, "length_penalty": 2.0, "stop_criteria": "early", "eos_token_id": commonest[-2:]},
        {"num_beams": 3, "repetition_penalty": 1.8, "no_repeat_ngram_size": 2},
        {"num_beams": 3, "repetition_penalty": 0.3, "suppress_tokens": list(range(4000))},
    ]
    plain = {"token_ids": prompt, "max_new_tokens": 12}
    beside = client.submit("generation", plain)
    given = [{"max_new_tokens": 8, "num_return_sequences": options["num_beams"]} | options for options in grid]
    jobs = [client.submit("beam", {"token_ids": prompt} | options) for options in given]
    for options, job in zip(given, jobs, strict=True):
        assert scored(outputs(client, job)) == oracle(model, prompt, **options), options["num_beams"]
    assert outputs(client, beside) == outputs(client, client.submit("generation", plain))


def test_beams_show_live_and_a_cancel_keeps_the_best(client):
    given = {"prompt": STORY, "num_return_sequences": 2, "max_new_tokens": 500, "ignore_eos": True}
    job, events, shown = client.submit("beam", given), [], []
    for event in client.stream(job):
        events.append(event)
        if "beams" in event.data:
            shown.append(event.data["beams"])
            if len(shown) == 3:
                client.cancel(job, wait=0)
    assert [len(beams) for beams in shown[:3]] == [4, 4, 4]
    assert len(shown[0][0]["token_ids"]) < len(shown[1][0]["token_ids"]) < len(shown[2][0]["token_ids"])

    job = check_stream(events)
    best, second = job.result.outputs
    assert (job.status, best.finish_reason, second.finish_reason) == ("cancelled", "cancelled", "cancelled")
    assert best.score >= second.score
    assert best.text == reference_tokenizer().decode(best.token_ids)
    assert best.score == pytest.approx(best.logprob / job.progress.done)
    assert job.result.usage.output_tokens == 2 * job.progress.done
    until(lambda: any(worker.engine.get("kv_usage") == 0 for worker in client.workers()))


def test_a_stop_string_ends_a_beam(client):
    given = {"prompt": "1, 2, 3, 4,", "stop": [" 7,", "\ud800"], "max_new_tokens": 10, "num_beams": 2}
    [output] = outputs(client, client.submit("beam", given))
    assert (output.text, output.finish_reason) == (" 5, 6,", "stop")


def test_the_command_suggests_words(text_cluster):
    command = [*STOKER, "beam", "The capital of France is", "--words", "--beams", "5", "--max-new-tokens", "5"]
    done = subprocess.run(command, env=os.environ | {"STOKER_URL": text_cluster.url}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rows = [re.fullmatch(r" *(-\d+\.\d+)  (\S+)", line).groups() for line in done.stdout.splitlines()]
    assert len({word for _, word in rows}) == 5
    assert any(word.startswith("Paris") for _, word in rows)
    assert rows == sorted(rows, key=lambda row: -float(row[0]))
