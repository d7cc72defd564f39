"""No value of any option harms the engine, or the jobs beside it."""

import itertools
import json

import pytest

from stoker_schemas.beam import BeamInput
from stoker_schemas.generation import GenerationInput
from tests.support.cluster import Cluster
from tests.support.events import check_stream
from tests.support.faults import Subscriber
from tests.workers.text.support import STORY, finished, output_of, refusal
from tests.workers.text.tiny import tiny_config, tiny_model

pytestmark = pytest.mark.model

VOCABULARY = 49_152
STEP_TOKENS = 512
BYSTANDER = {"prompt": STORY, "ignore_eos": True, "max_new_tokens": 1000}
SCALARS = [-1, 0, 1e-320, 1e308, VOCABULARY, 2**31 - 1, 2**63, 2**64, 10**400, "", "\0", "\ud83e", "x" * 100_000]
VALUES = [
    *SCALARS,
    *(float("nan"), float("inf"), True, {}, [[]], [0] * 20_000),
    *([value] for value in (-1, VOCABULARY, 2**63, "", "\0", "\ud83e", [VOCABULARY], [-1], {})),
    *({key: 1} for key in ("-1", str(VOCABULARY), "9" * 30, "x")),
    *({"5": 1e308}, dict.fromkeys(map(str, range(1025)), 1)),
]
# What an option needs beside it to take effect.
BESIDE = {
    "mirostat_tau": {"mirostat": 1},
    "mirostat_eta": {"mirostat": 2},
    "min_tokens_to_keep": {"typical_p": 0.5, "tfs_z": 0.5},
    "repeat_last_n": {"repetition_penalty": 1.5},
    "token_ids": {"prompt": None},
    "messages": {"prompt": None},
    "max_length": {"max_new_tokens": None},
}
AT_THE_LIMIT = [
    {"temperature": 1e-9, "repetition_penalty": 0.01, "logit_bias": dict.fromkeys(map(str, range(1024)), 100)},
    {"temperature": 0.01, "repetition_penalty": 100, "frequency_penalty": -2, "mirostat": 1, "mirostat_tau": 32},
    {"top_k": 2**31 - 1, "top_p": 1e-300, "min_p": 1, "tfs_z": 1e-300, "typical_p": 1e-300, "seed": 2**64 - 1},
    {"stop_token_ids": list(range(100, 164)), "eos_token_id": list(range(32)), "min_new_tokens": 2},
    {"bad_words_ids": [[token] * 64 for token in range(1024)], "bad_words": [f"w{n}" for n in range(1024)]},
    {"bad_words_ids": [[token] * 256 for token in range(1024)]},
    {"suppress_tokens": list(range(16_384)), "begin_suppress_tokens": list(range(16_384, 32_768)), "watermark": True},
    {
        "no_repeat_ngram_size": 128,
        "forced_bos_token_id": 5,
        "forced_eos_token_id": [6, 7],
        "suppress_tokens": [5, 6, 7],
    },
    {"prompt": None, "token_ids": [VOCABULARY - 1] * 1022, "prompt_logprobs": 20, "logprobs": 20},
    {"best_of": 64, "n": 64},
]


@pytest.fixture(scope="module")
def tiny(servers, forks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    tiny_model(folder / "model")
    config = tiny_config(folder / "model", {"max_num_batched_tokens": STEP_TOKENS}, slots=32)
    with Cluster(servers, folder, forks=forks, models={"chat": config}) as cluster:
        yield cluster.start()


@pytest.fixture
def client(tiny):
    return tiny.client


def test_a_seeded_prompt_that_is_read_over_two_steps_draws_the_same(client):
    """Unmended, vLLM's CPU worker dies of that. The second job finds most of its prompt cached, so it takes one."""
    given = {"token_ids": list(range(1000, 1100 + STEP_TOKENS)), "temperature": 2.0, "seed": 3, "max_new_tokens": 3}
    seeded = BYSTANDER | {"temperature": 2.0, "seed": 4, "max_new_tokens": 120}
    # It draws in the steps that read the prompt.
    beside = Subscriber(client, client.submit("generation", seeded))
    beside.await_more(1)
    first, second = (finished(client, client.submit("generation", given)) for _ in range(2))
    assert (first.attempt, first.result.outputs) == (1, second.result.outputs)
    assert second.result.usage.cached_tokens >= STEP_TOKENS
    assert beside.finish().result.outputs[0].token_ids == output_of(client, **seeded).token_ids


@pytest.mark.timeout(300)
def test_hostile_values_leave_the_engine_alive_and_other_jobs_unharmed(client, tiny, request):
    alone = output_of(client, **BYSTANDER | {"max_new_tokens": 16})
    # So that they all meet in the engine, and the bystander takes no core from the API until then.
    client.pause("chat")
    request.addfinalizer(lambda: client.resume("chat"))
    bystander, [worker] = client.submit("generation", BYSTANDER), client.workers()

    def submit(options, kind="generation"):
        body = json.dumps({"kind": kind, "input": {"prompt": "a", "max_new_tokens": 2} | options})
        return tiny.http.post("/v1/jobs", content=body)

    accepted = []
    for name in GenerationInput.model_fields:
        for value in VALUES:
            answer = submit(BESIDE.get(name, {}) | {name: value})
            assert answer.status_code in (202, 422), (name, str(value)[:50], answer.text)
            if answer.status_code == 202:
                accepted.append(answer.json()["id"])
            elif (error := answer.json()["error"])["code"] != "invalid_json":
                assert error["param"].startswith("input."), error
    for name, value in itertools.product(BeamInput.model_fields.keys() - GenerationInput.model_fields.keys(), VALUES):
        answer = submit({name: value}, "beam")
        assert answer.status_code in (202, 422), (name, str(value)[:50], answer.text)
        accepted += [answer.json()["id"]] if answer.status_code == 202 else []
    extreme = [submit(options).raise_for_status().json()["id"] for options in AT_THE_LIMIT]
    client.resume("chat")

    assert len(accepted) > 40
    for job in map(client.wait, accepted):
        assert job.attempt == 1
        assert job.status == "succeeded" or job.error.type == "invalid_request_error", (job.input, job.error)
    for job in extreme:
        assert finished(client, job).attempt == 1
    client.cancel(bystander)
    bystander = check_stream(list(client.stream(bystander)))
    written = bystander.result.outputs[0].token_ids[:16]
    assert (bystander.attempt, written) == (1, alone.token_ids[: max(2, len(written))])
    assert [still.id for still in client.workers()] == [worker.id]


@pytest.mark.parametrize(
    ("options", "param", "reason"),
    [
        ({"suppress_tokens": [VOCABULARY]}, "suppress_tokens", "below the vocabulary's size, 49152"),
        ({"logit_bias": {"49152": 1}}, "logit_bias", "below the vocabulary's size"),
        ({"prompt_logprobs": 21}, "prompt_logprobs", "at most 20"),
        ({"max_new_tokens": 1024}, "max_new_tokens", "context is 1024"),
        ({"prompt": "word " * 2000}, "prompt", "context is 1024"),
        ({"adapter": "legal"}, "adapter", "It has: none"),
        ({"extra": {"a": 1}}, "extra", "no logits_processors"),
        ({"apply_chat_template": True, "tools": [{"function": {"name": "f"}}]}, "tools", "no tool_parser"),
        (
            {
                "prompt": None,
                "messages": [{"role": "user", "content": [{"type": "image", "url": "data:;base64,AAAA"}]}],
            },
            "messages",
            "takes no images",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_the_model_cannot_take_is_refused_at_submit(client, options, param, reason):
    error = refusal(client, **{"prompt": "a"} | options)
    assert (error.status, error.param) == (422, f"input.{param}")
    assert reason in error.message
