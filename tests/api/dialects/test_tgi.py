"""TGI's two clients, on the real model, against what the same job gives natively."""

import json
import re
from statistics import fmean

import pytest
from huggingface_hub.errors import ValidationError

from stoker import __version__
from tests.support.clients import hub_client
from tests.support.models import SMOLLM

pytestmark = pytest.mark.model

PROMPT = "The capital of France is"
EMOJI = "🦉🦉🦉\u2028🦉🦉🦉\u2028🦉🦉"


@pytest.fixture
def cluster(text_cluster):
    return text_cluster


@pytest.fixture
def hub(cluster):
    return hub_client(cluster)


def native(client, prompt=PROMPT, **job_input):
    return client.run("generation", {"prompt": prompt, "max_new_tokens": 8, **job_input}).result


def test_details_equal_the_jobs_own(client, hub):
    expected = native(client, logprobs=2, prompt_logprobs=0)
    made = hub.text_generation(PROMPT, max_new_tokens=8, details=True, decoder_input_details=True, top_n_tokens=2)
    details, [output] = made.details, expected.outputs
    assert made.generated_text == output.text == hub.text_generation(PROMPT, max_new_tokens=8)
    assert (details.finish_reason, details.generated_tokens, details.seed) == ("length", 8, None)
    assert [(t.id, t.text, t.special) for t in details.tokens] == [(t.id, t.text, False) for t in output.tokens]
    assert [t.logprob for t in details.tokens] == pytest.approx([t.logprob for t in output.tokens], abs=1e-3)
    assert [[t["id"] for t in top] for top in details.top_tokens] == [[t.id for t in one.top] for one in output.tokens]
    assert ("".join(t.text for t in details.prefill), details.prefill[0].logprob) == (PROMPT, None)
    assert details.prefill[1].logprob == pytest.approx(expected.prompt_tokens[1].logprob, abs=1e-3)


@pytest.mark.parametrize("prompt", [PROMPT, EMOJI])
def test_a_stream_has_one_event_for_each_token_and_they_add_up(client, hub, prompt):
    [output] = native(client, prompt, max_new_tokens=12).outputs
    events = list(hub.text_generation(prompt, max_new_tokens=12, stream=True, details=True, return_full_text=True))
    assert [event.token.id for event in events] == output.token_ids
    assert "".join(event.token.text for event in events) == output.text
    assert [event.generated_text for event in events] == [None] * 11 + [prompt + output.text]
    assert (events[-1].details.finish_reason, events[-1].details.generated_tokens) == ("length", 12)
    whole = hub.text_generation(prompt, max_new_tokens=12, details=True).details.tokens
    assert [token.text for token in whole] == [event.token.text for event in events]
    assert prompt is PROMPT or "🦉" in output.text


def test_the_stop_string_stays_and_the_end_token_is_special(hub):
    counted = hub.text_generation("1, 2, 3,", stop=[" 5,"], details=True)
    assert (counted.generated_text, counted.details.finish_reason) == (" 4, 5,", "stop_sequence")
    assert list(hub.text_generation("1, 2, 3,", stop=[" 5,"], stream=True)) == [" ", "4", ",", " ", "5", ","]
    ended = hub.text_generation(PROMPT, grammar={"type": "regex", "value": " Paris"}, details=True)
    assert (ended.generated_text, ended.details.finish_reason) == (" Paris", "eos_token")
    assert (ended.details.tokens[-1].special, ended.details.tokens[-1].text) == (True, "<|im_end|>")


@pytest.mark.parametrize(
    "options",
    [
        {"do_sample": True, "seed": 2**64 - 1},
        {"temperature": 1.5, "top_k": 40, "top_p": 0.9, "seed": 3},
        {"typical_p": 0.5, "seed": 4},
        {"repetition_penalty": 3.0, "frequency_penalty": 1.0},
        {"truncate": 2},
        {"watermark": True},
    ],
    ids=lambda options: next(iter(options)),
)
def test_each_parameter_reaches_the_job(client, hub, options):
    made = hub.text_generation(PROMPT, max_new_tokens=8, details=True, **options)
    assert next(client.jobs()).input.items() >= options.items()
    assert (made.generated_text, made.details.seed) == (native(client, **options).outputs[0].text, options.get("seed"))


def test_defaults_are_tgis(client, http, hub):
    assert hub.text_generation(PROMPT, max_new_tokens=8, seed=1, temperature=1.0) == native(client).outputs[0].text
    answer = http.post("/generate", json={"inputs": "1, 2,", "parameters": {"stop": [","], "top_k": None}})
    job_input = client.get(answer.headers["x-job-id"]).input
    assert (answer.json(), job_input["max_new_tokens"], job_input["do_sample"]) == (
        {"generated_text": " 3,"},
        100,
        False,
    )


def test_best_of_returns_the_best_and_each_seed_gives_its_sequence_again(hub):
    made = hub.text_generation(PROMPT, max_new_tokens=5, do_sample=True, best_of=3, details=True)
    sequences = [made.details, *made.details.best_of_sequences]
    means = [fmean(token.logprob for token in sequence.tokens) for sequence in sequences]
    assert (len(means), means) == (3, sorted(means, reverse=True))
    last = sequences[-1]
    assert hub.text_generation(PROMPT, max_new_tokens=5, do_sample=True, seed=last.seed) == last.generated_text


def test_a_json_grammar_holds_and_a_bad_one_is_a_validation_error(hub):
    schema = {"properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
    assert json.loads(hub.text_generation(PROMPT, grammar={"type": "json", "value": schema}))["city"] in (
        "Paris",
        "Rome",
    )
    for stream in (False, True):
        with pytest.raises(ValidationError, match=r"parameters\.grammar"):
            hub.text_generation(PROMPT, grammar={"type": "regex", "value": "(unclosed"}, stream=stream)
    with pytest.raises(ValidationError, match=r"parameters\.adapter_id: The model has no 'legal'"):
        hub.text_generation(PROMPT, adapter_id="legal")


def test_the_text_generation_client(cluster, client, tgi_client):
    expected, asked = native(client).outputs[0].text, {"prompt": PROMPT, "max_new_tokens": 8}
    for url in (cluster.url, f"{cluster.url}/tgi/chat"):
        made = tgi_client(url, "generate", **asked)
        assert (made["generated_text"], made["details"]["prefill"]) == (expected, [])
        assert "".join(event["token"]["text"] for event in tgi_client(url, "generate_stream", **asked)) == expected
    best = tgi_client(cluster.url, "generate", best_of=2, do_sample=True, decoder_input_details=True, **asked)
    assert len(best["details"]["best_of_sequences"][0]["prefill"]) == 5
    chat = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 5, "temperature": 0}
    said = tgi_client(cluster.url, "chat", **chat)["choices"][0]["message"]["content"]
    chunks = tgi_client(f"{cluster.url}/tgi/chat", "chat", stream=True, **chat)
    assert said == "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks) != ""


def test_the_hub_clients_chat(hub):
    asked = {"messages": [{"role": "user", "content": "Is snow white?"}], "max_tokens": 30, "temperature": 0}
    schema = {"type": "object", "properties": {"yes": {"type": "boolean"}}, "required": ["yes"]}
    shape = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    said = hub.chat_completion(**asked, response_format=shape).choices[0].message.content
    assert json.loads(said).keys() == {"yes"}
    chunks = hub.chat_completion(**asked, response_format=shape, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == said


def test_info_health_and_tokenize(client, http, hub):
    info = hub.get_endpoint_info()
    assert info == http.get("/tgi/chat/info").json()
    model = {"model_id": SMOLLM, "model_sha": client.models()[0].revision, "model_dtype": "torch.float32"}
    limits = {"max_total_tokens": 1024, "max_input_length": 1023, "max_concurrent_requests": 32, "version": __version__}
    assert info.items() >= (model | limits | {"model_pipeline_tag": "text-generation"}).items()
    assert (info["model_device_type"] in ("cpu", "cuda"), info["max_batch_total_tokens"] > 1024) == (True, True)
    assert re.fullmatch("[0-9a-f]{40}", info["model_sha"])
    assert hub.health_check()
    tokens = http.post("/tokenize", json={"inputs": PROMPT}).json()
    assert [token["id"] for token in tokens] == client.tokenize(prompt=PROMPT).token_ids
    assert tokens[1] == {"id": tokens[1]["id"], "text": " capital", "start": 3, "stop": 11}
