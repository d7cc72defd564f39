"""GGUF files through the whole service, on the real llama.cpp, held against transformers."""

import json
import re
import shutil
from types import SimpleNamespace

import jsonschema
import openai
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from stoker import ApiError
from stoker_schemas.model_config import ModelConfig
from stoker_workers import weights
from tests.support.cluster import Cluster, family, kill
from tests.support.faults import Subscriber, reasons, slowed
from tests.support.gguf_files import write_bert, write_llama, write_lora
from tests.support.models import SMOLLM, reference_tokenizer
from tests.support.waiting import until
from tests.workers.text.support import greedy
from tests.workers.text.tiny import tiny_model

pytestmark = [pytest.mark.model, pytest.mark.timeout(300)]

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# Wide enough that a test can act between the start of a job and its end.
WIDTH = 256
QUESTION = {"messages": [{"role": "user", "content": "Name a colour."}]}
STORY = {"prompt": "The history of lighthouses begins"}


@pytest.fixture(scope="module")
def served(servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gguf")
    smollm, minilm = (weights.fetch(ModelConfig(source=name), lambda _: None).folder for name in (SMOLLM, MINILM))
    model = tiny_model(folder / "chat", WIDTH)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(smollm / name, folder / "chat" / name)
    adapters = {
        "noise": write_lora(folder / "a, b.gguf", WIDTH),
        "narrow": write_lora(folder / "narrow.gguf", 64),
        "other": write_lora(folder / "other.gguf", WIDTH, architecture="qwen2"),
    }
    chat = {
        "source": str(write_llama(folder / "chat", folder / "chat.gguf")),
        "slots": 4,
        "adapters": {name: str(file) for name, file in adapters.items()},
        "engine": {"context": 256, "cache_tokens": 512, "kv_type": "f32", "threads": 1},
    }
    vectors = {"task": "embed", "source": str(write_bert(minilm, folder / "embed.gguf")), "engine": {"threads": 1}}
    with Cluster(servers, folder, models={"chat": chat, "vectors": vectors}, checkpoint_seconds=0.2) as cluster:
        yield SimpleNamespace(cluster=cluster.start(workers=["chat", "vectors"]), folder=folder, model=model)
        assert "Traceback" not in cluster.logs()


@pytest.fixture
def client(served):
    yield served.cluster.client
    served.cluster.client.cancel_many(all=True)


def chat_worker(cluster):
    pids = {worker.pid for worker in cluster.client.workers() if worker.model == "chat"}
    (worker,) = [worker for worker in cluster.workers if worker.process.pid in pids and worker.process.poll() is None]
    return worker


def server_of(worker):
    (server,) = [process for process in family(worker) if process.name() == "llama-server"]
    return server


def output(client, given, tokens=16):
    job = client.run("generation", {"max_new_tokens": tokens} | given)
    assert job.status == "succeeded", job.error
    return job.result.outputs[0]


def test_a_conversation_gives_transformers_tokens_and_is_counted_as_there(served, client):
    tokenizer = reference_tokenizer()
    ids = tokenizer.apply_chat_template(QUESTION["messages"], add_generation_prompt=True)["input_ids"]
    assert client.tokenize(**QUESTION).token_ids == ids
    text = "It's 2026:  naïve 漢字 🦀\n\n<|im_end|> x=1"
    assert client.tokenize(prompt=text).token_ids == tokenizer.encode(text)
    job = Subscriber(client, client.submit("generation", QUESTION | {"max_new_tokens": 24})).finish()
    assert job.result.outputs[0].token_ids == greedy(ids, served.model, max_new_tokens=24)
    assert job.result.usage.prompt_tokens == len(ids)
    with pytest.raises(ApiError, match="context is 256 tokens"):
        client.submit("generation", {"prompt": "word " * 300})


def test_stop_strings_and_the_end_of_text(client):
    whole = output(client, STORY).text
    stop = whole.split()[4]
    stopped = output(client, STORY | {"stop": stop})
    assert (stopped.text, stopped.finish_reason) == (whole.partition(stop)[0], "stop")
    ended = output(client, STORY | {"logit_bias": {"2": 100}})
    assert (ended.text, ended.token_ids, ended.finish_reason) == ("", [2], "eos")


def test_openais_client_streams(served):
    sdk = openai.OpenAI(base_url=f"{served.cluster.url}/v1", api_key="none")
    chunks = sdk.chat.completions.create(model="chat", **QUESTION, max_tokens=8, temperature=0, stream=True)
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert text == output(served.cluster.client, QUESTION, 8).text


def test_tgis_generate_works_and_names_the_field_that_needs_log_probabilities(served):
    def post(path, **parameters):
        body = {"inputs": STORY["prompt"], "parameters": {"max_new_tokens": 4} | parameters}
        return served.cluster.http.post(path, json=body).json()

    assert post("/generate")["generated_text"] == output(served.cluster.client, STORY, 4).text
    assert post("/generate", details=True)["error"].startswith("parameters.details: This model is a GGUF file")
    assert post("/generate_stream")["error"].startswith("stream: This model is a GGUF file")


@pytest.mark.parametrize(
    "option",
    [
        {"top_k": 2},
        {"top_p": 0.3},
        {"min_p": 0.5},
        {"typical_p": 0.2},
        {"mirostat": 2, "mirostat_tau": 1},
        {"extra": {"llama": {"top_n_sigma": 0.5}}},
    ],
)
def test_each_sampler_changes_a_seeded_output_which_can_be_repeated(client, option):
    sampled = STORY | {"temperature": 1.5, "seed": 7}
    first, again, plain = (output(client, given, 8).text for given in (sampled | option, sampled | option, sampled))
    assert first == again != plain


def test_penalties_suppression_and_several_outputs(client):
    echo = STORY | {"logit_bias": {"260": 25}}
    plain = output(client, echo)
    assert set(plain.token_ids) == {260}
    for option in [
        {"repetition_penalty": 5},
        {"frequency_penalty": 2, "presence_penalty": 2},
        {"suppress_tokens": plain.token_ids[:1]},
        {"extra": {"llama": {"dry_multiplier": 5}}},
    ]:
        assert output(client, echo | option).text != plain.text, option
    several = client.run("generation", STORY | {"n": 6, "temperature": 1.5, "max_new_tokens": 6})
    assert len({one.text for one in several.result.outputs}) == 6


def test_structures_hold(client):
    schema = {
        "type": "object",
        "properties": {"zip_code": {"type": "string", "pattern": r"^\d{5}$"}, "size": {"enum": ["S", "L"]}},
        "required": ["zip_code", "size"],
    }
    jsonschema.validate(json.loads(output(client, QUESTION | {"structured": {"json_schema": schema}}, 60).text), schema)
    pattern = r'(red|blue) \w{2}-\d{2,3}"\.?'
    assert re.fullmatch(pattern, output(client, QUESTION | {"structured": {"regex": pattern}}).text)
    grammar = 'root ::= one_word "!" # twice\none_word ::= "tea" | [xyz]'
    assert re.fullmatch("(tea|[xyz])!", output(client, QUESTION | {"structured": {"grammar": grammar}}).text)


def test_a_schema_holds_as_on_vllm_and_its_misses_are_named(client):
    properties = {
        "price": {"type": "number", "minimum": 3, "maximum": 4, "multipleOf": 0.25},
        "share": {"type": "number", "exclusiveMinimum": 0, "maximum": 1},
        "code": {"type": "string", "pattern": '^é"', "maxLength": 4},
        "day": {"type": "string", "format": "date"},
        "note": {"type": "string", "minLength": 1, "maxLength": 3},
        "tags": {"type": "array", "items": {"pattern": "^a$"}, "minItems": 2, "maxItems": 2},
    }
    schema = {"properties": properties, "required": list(properties)}
    unique = schema | {"allOf": [{"properties": {"tags": {"uniqueItems": True}}}]}
    given = QUESTION | {"structured": {"json_schema": unique, "compact": True}, "max_new_tokens": 120}
    job = client.run("generation", given)
    jsonschema.validate(json.loads(job.text), schema)
    assert job.text.endswith(',"tags":["a","a"]}')
    assert [(warning.code, "$.tags" in warning.message) for warning in job.warnings] == [("schema_not_met", True)]


def test_characters_that_span_tokens_come_whole_with_all_their_tokens(client):
    text = 'a🦀漢"\u2028é'
    written = output(client, QUESTION | {"structured": {"choice": [text]}}, 30)
    assert (written.text, reference_tokenizer().decode(written.token_ids[:-1])) == (text, text)
    assert len(written.token_ids) > len(text)
    cut = output(client, QUESTION | {"structured": {"choice": ["🦀"]}}, 1)
    assert (cut.text, len(cut.token_ids), cut.finish_reason) == ("\ufffd", 1, "length")
    for token in (116, 10813):
        # The middle of a character, and its start, again and again.
        broken = output(client, STORY | {"logit_bias": {str(token): 100}}, 3)
        assert (set(broken.text), len(broken.token_ids)) == ({"\ufffd"}, 3)


@pytest.mark.parametrize(
    ("given", "param", "words"),
    [
        ({"tfs_z": 0.5}, "tfs_z", "GGUF"),
        ({"min_new_tokens": 2}, "min_new_tokens", "GGUF"),
        ({"logprobs": 0}, "logprobs", "log-probability"),
        ({"extra": {"llama": {"dry_multiplyer": 1}}}, "extra.llama", "Did you mean 'dry_multiplier'?"),
        ({"structured": {"grammar": "root ::= missing"}}, "structured.grammar", "cannot compile"),
        ({"structured": {"grammar": "%llguidance {}"}}, "structured.grammar", "cannot compile"),
        ({"structured": {"regex": "a(?=b)"}}, "structured.regex", "lookaround"),
        ({"adapter": "narrow"}, "adapter", "incorrect shape"),
        ({"adapter": "other"}, "adapter", "architecture qwen2"),
    ],
)
def test_what_it_cannot_honour_is_refused_by_name(served, given, param, words):
    body = {"kind": "generation", "input": STORY | given}
    error = served.cluster.http.post("/v1/jobs", json=body, headers={"Prefer": "wait=50"}).json()["error"]
    assert (error["param"], words in error["message"]) == (f"input.{param}", True), error


def test_beam_search_is_refused_at_submit(client):
    with pytest.raises(ApiError, match="beam search needs vLLM"):
        client.submit("beam", STORY)


def test_an_adapter_acts_only_on_the_jobs_that_name_it(served, client):
    expected = greedy(reference_tokenizer().encode(STORY["prompt"]), served.model, max_new_tokens=8)
    jobs = [client.submit("generation", STORY | {"max_new_tokens": 8, "adapter": name}) for name in ("noise", None)]
    adapted, plain = (client.wait(job).result.outputs[0].token_ids for job in jobs)
    assert adapted != plain == expected


def test_jobs_wait_for_room_in_the_cache_and_a_cancel_frees_it(served, client):
    with slowed(server_of(chat_worker(served.cluster))):
        given = STORY | {"max_new_tokens": 240, "ignore_eos": True}
        first, second = (client.submit("generation", given) for _ in range(2))
        until(lambda: client.get(first).text and client.get(second).text)
        third = client.submit("generation", given)
        until(lambda: client.get(third).status == "running")
        written = len(client.get(second).text)
        until(lambda: len(client.get(second).text) > written + 40)
        assert not client.get(third).text
        assert client.cancel(first).result.outputs[0].finish_reason == "cancelled"
        until(lambda: client.get(third).text)
        assert client.get(second).status == "running"


def test_embeddings_equal_transformers(client):
    texts = ["The keeper lit the lamp.", "Ünïcode, and a much longer text " * 200]
    tokenizer, model = AutoTokenizer.from_pretrained(MINILM), AutoModel.from_pretrained(MINILM)
    job = client.run("embed", {"texts": texts, "truncate": True, "normalize": False})
    for text, found in zip(texts, job.result.embeddings, strict=True):
        with torch.no_grad():
            states = model(**tokenizer(text, truncation=True, max_length=512, return_tensors="pt")).last_hidden_state
        assert found == pytest.approx(states[0].mean(0).tolist(), abs=5e-3)
    assert [warning.code for warning in job.warnings] == ["text_truncated"]
    assert client.tokenize(model="vectors", prompt=texts[0]).token_ids == tokenizer.encode(texts[0])
    assert sum(x * x for x in client.run("embed", {"texts": "a"}).result.embeddings[0]) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("victim", ["worker", "server"])
def test_jobs_go_on_from_their_last_token_when_a_process_is_killed(served, client, victim):
    cluster = served.cluster
    inputs = [
        STORY | {"ignore_eos": True},
        STORY | {"structured": {"regex": "[a-z ]{900}"}},
        STORY | {"seed": 1, "ignore_eos": True},
    ]
    inputs = [given | {"max_new_tokens": 80} for given in inputs]
    undisturbed = [client.wait(job).text for job in [client.submit("generation", given) for given in inputs[:2]]]
    worker = chat_worker(cluster)
    with slowed(server := server_of(worker)):
        subscribers = [Subscriber(client, client.submit("generation", given)) for given in inputs]
        seen = [subscriber.await_more(8) for subscriber in subscribers]
        if victim == "worker":
            kill(worker)
        else:
            server.kill()
            worker.process.wait(60)
    cluster.start_worker("chat")
    ended = [subscriber.finish() for subscriber in subscribers]
    assert [reasons(job)[1:] for job in ended] == [["succeeded"]] * 3
    assert ([job.text for job in ended[:2]], ended[2].text.startswith(seen[2])) == (undisturbed, True)
    until(lambda: not server.is_running() or server.status() == "zombie")


def test_settings_reach_the_server_and_a_damaged_file_is_explained(served, client):
    cluster, file = served.cluster, served.folder / "cut.gguf"
    engine = {"mmap": False, "mlock": True, "kv_type": "q8_0", "gpu_layers": 0, "threads": 1, "context": 64}
    client.put_model("second", source=str(served.folder / "chat.gguf"), engine=engine, slots=2)
    worker = cluster.start_worker("second")
    command = " ".join(server_of(worker).cmdline())
    flags = ("--no-mmap", "--mlock", "--cache-type-v q8_0", "--gpu-layers 0", "--threads 1", "--parallel 2")
    assert [flag for flag in flags if flag not in command] == []
    assert client.model("second").limits.context_length == 64

    with (served.folder / "chat.gguf").open("rb") as whole:
        file.write_bytes(whole.read(20 * 2**20))
    client.update_model("second", source=str(file))
    assert "corrupted or incomplete" in until(lambda: client.pools()[-1].error, 60)
