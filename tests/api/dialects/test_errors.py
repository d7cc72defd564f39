"""Each client raises its own exception for each class of error, and a caller that leaves takes its job along."""

import json

import httpx
import openai
import pytest
from huggingface_hub import errors

from tests.support.clients import hub_client, openai_client
from tests.support.cluster import bearer
from tests.support.faults import Subscriber
from tests.support.scripted import expected_text
from tests.support.waiting import until

FAILS, FAILS_LATER = json.dumps({"then": "fail"}), json.dumps({"then": "fail", "at": 5, "step": 0.02})
SLOW = json.dumps({"step": 0.01})


@pytest.fixture
def cluster(dialect_cluster):
    yield dialect_cluster
    dialect_cluster.client.cancel_many(all=True)


@pytest.fixture(scope="module")
def full(dialect_cluster):
    """The key of a tenant whose queue is full."""
    with dialect_cluster.client_with(key := dialect_cluster.new_key("small")) as client:
        for _ in range(2):
            client.submit("generation", {"prompt": "a"}, model="idle")
        yield key
        client.cancel_many(all=True)


def chat(sdk, content="Hello", **options):
    asked = {"model": "scripted", "messages": [{"role": "user", "content": content}]}
    return sdk.chat.completions.create(**asked | options)


@pytest.mark.parametrize("stream", [False, True])
def test_openai(cluster, full, stream):
    sdk = openai_client(cluster)
    for options, raised, param in [
        ({"max_tokens": 0}, openai.BadRequestError, "max_tokens"),
        ({"n": "2"}, openai.BadRequestError, "n"),
        ({"verbosity": "low"}, openai.BadRequestError, "verbosity"),
        (
            {"content": [{"type": "image_url", "image_url": {"url": "x"}}]},
            openai.BadRequestError,
            "messages.0.content.0.url",
        ),
        ({"content": json.dumps({"then": "refuse"})}, openai.BadRequestError, "prompt"),
        ({"model": "gpt-4o"}, openai.NotFoundError, "model"),
        ({"content": FAILS}, openai.InternalServerError, None),
    ]:
        with pytest.raises(raised) as refused:
            chat(sdk, stream=stream, **options)
        assert refused.value.param == param
    with pytest.raises(openai.AuthenticationError):
        chat(openai_client(cluster, "wrong"), stream=stream)
    with pytest.raises(openai.PermissionDeniedError):
        chat(openai_client(cluster, full), stream=stream, extra_body={"priority": 1})
    with pytest.raises(openai.RateLimitError):
        chat(openai_client(cluster, full), stream=stream)


def test_openai_does_not_run_a_failed_job_again(cluster, client):
    with pytest.raises(openai.InternalServerError) as failed:
        chat(openai_client(cluster, max_retries=2), FAILS, user="once")
    made = [job.id for job in client.jobs() if job.metadata == {"user": "once"}]
    assert made == [failed.value.response.headers["x-job-id"]]


def test_a_stream_that_fails_or_is_cancelled_midway_ends_with_an_error(cluster, client):
    sdk, hub = openai_client(cluster), hub_client(cluster)
    with pytest.raises(openai.APIError, match="scripted failure"):
        list(chat(sdk, FAILS_LATER, max_tokens=9, stream=True))
    with pytest.raises(errors.GenerationError, match="scripted failure"):
        list(hub.text_generation(FAILS_LATER, stream=True))
    streams = chat(sdk, SLOW, max_tokens=9000, stream=True), hub.text_generation(SLOW, max_new_tokens=9000, stream=True)
    assert client.cancel_many(status="running") == 2
    for stream, raised in zip(streams, (openai.APIError, errors.IncompleteGenerationError), strict=True):
        with pytest.raises(raised, match="it is cancelled"):
            list(stream)


@pytest.mark.parametrize("stream", [False, True])
def test_the_hub_client(cluster, full, stream):
    hub = hub_client(cluster)
    with pytest.raises(errors.ValidationError, match=r"parameters\.top_p: .*got 2"):
        hub.text_generation("a", top_p=2, stream=stream)
    with pytest.raises(errors.ValidationError, match="inputs: Must not be empty"):
        hub.text_generation("", stream=stream)
    with pytest.raises(errors.GenerationError):
        hub.text_generation(FAILS, stream=stream)
    with pytest.raises(errors.OverloadedError):
        hub_client(cluster, key=full).text_generation("a", stream=stream)
    assert (hub.health_check(), hub_client(cluster, "/tgi/idle").health_check()) == (True, False)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["generate", "generate_stream"])
def test_the_text_generation_client(cluster, full, tgi_client, method):
    def raised(prompt="a", key=cluster.settings.admin_key, path="", **options):
        return tgi_client(cluster.url + path, method, key, prompt=prompt, **options)["raised"]

    assert raised(max_new_tokens=200_000) == "text_generation.errors.ValidationError"
    assert raised(FAILS) == "text_generation.errors.GenerationError"
    assert raised(key=full) == "text_generation.errors.OverloadedError"
    assert raised(path="/tgi/missing") == "text_generation.errors.NotFoundError"


@pytest.mark.parametrize("model", ["scripted", "idle"])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.slow
def test_a_caller_that_disconnects_cancels_its_jobs(cluster, client, model, stream):
    body = {"model": model, "prompt": [SLOW, SLOW], "max_tokens": 9000, "stream": stream, "user": f"{model} {stream}"}
    headers = bearer(cluster.settings.admin_key)
    if model == "scripted" and stream:
        with httpx.stream("POST", f"{cluster.url}/v1/completions", json=body, headers=headers) as answer:
            next(answer.iter_lines())
    else:
        with pytest.raises(httpx.ReadTimeout):
            httpx.post(f"{cluster.url}/v1/completions", json=body, headers=headers, timeout=0.3)
    until(lambda: [job.status for job in client.jobs() if job.metadata == {"user": body["user"]}] == ["cancelled"] * 2)


def test_values_that_clients_send_for_nothing_are_taken_as_such(cluster):
    sdk, unset = openai_client(cluster), {"stop": "", "top_p": 0, "functions": [], "extra_body": {"top_k": -1}}
    assert [(c.index, c.message.content) for c in chat(sdk, n=2, **unset).choices] == [
        (i, expected_text(3)) for i in (0, 1)
    ]
    chunks = list(
        chat(
            sdk, n=2, temperature=0, stream=True, stream_options={"include_usage": True, "continuous_usage_stats": True}
        )
    )
    assert ({c.choices[0].index for c in chunks[:-1]}, chunks[-2].usage) == ({0, 1}, chunks[-1].usage)
    call = {"id": "a", "type": "function", "function": {"name": "tide", "arguments": '{"hour":'}}
    turns = [{"role": "assistant", "content": None, "tool_calls": [call]}, {"role": "tool", "tool_call_id": "a"}]
    assert chat(sdk, messages=turns).choices[0].finish_reason == "length"


def test_awkward_text_stays_on_one_ascii_line(cluster, http):
    body = {"inputs": json.dumps({"text": "\u2028\0🦉\ud800"}), "parameters": {"max_new_tokens": 2}}
    answer = http.post("/generate_stream", json=body)
    events = [json.loads(line.removeprefix("data: ")) for line in answer.text.splitlines() if line]
    assert (answer.text.isascii(), [event["token"]["text"] for event in events]) == (True, ["\u2028\0🦉\ud800"] * 2)
    assert http.post("/", json={"inputs": "a", "parameters": {"max_new_tokens": 2}}).json() == [
        {"generated_text": expected_text(2)}
    ]


def test_models_and_files_are_in_openais_shape(cluster, client):
    sdk = openai_client(cluster)
    assert [model.id for model in sdk.models.list()] == ["scripted", "idle"]
    assert sdk.models.retrieve("idle").id == "idle"
    Subscriber(client, client.submit("generation", {"prompt": json.dumps({"then": "save"})})).finish()
    ids = [sdk.files.create(file=(f"{n}.txt", b"text"), purpose="vision").id for n in range(3)]
    assert [file.id for file in sdk.files.list(purpose="vision", limit=2, order="asc")] == ids
    assert "assistants_output" in {file.purpose for file in sdk.files.list()}
    assert (sdk.files.retrieve(ids[0]).filename, sdk.files.content(ids[0]).content) == ("0.txt", b"text")
    assert sdk.files.delete(ids[0]).deleted
    with pytest.raises(openai.NotFoundError):
        sdk.files.retrieve(ids[0])
