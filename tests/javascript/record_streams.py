"""Records the streams in `streams/` from real models. It is no part of the suite: give its path to pytest."""

from pathlib import Path

import pytest

from tests.support.events import check_stream, over_websocket
from tests.support.models import text_model
from tests.support.speech import speak
from tests.workers.image.conftest import checkpoint, image_model  # noqa: F401
from tests.workers.text import test_extensions as extensions
from tests.workers.text.test_extensions import tiny  # noqa: F401

pytestmark = [pytest.mark.model, pytest.mark.timeout(600)]

STREAMS = Path(__file__).with_name("streams")
WORDS = "The keeper lit the lamp. Ships passed all night."


def record(cluster, name, kind, given):
    events = over_websocket(cluster.url, cluster.client.submit(kind, given).id)
    job = check_stream(events)
    assert job.status == "succeeded", job.error
    save(cluster, name, events)


def save(cluster, name, events):
    text = "".join(event.model_dump_json() + "\n" for event in events)
    # Workers are named after their host.
    [worker] = {event.data["worker"] for event in events if event.type == "started"}
    (STREAMS / f"{name}.jsonl").write_text(
        text.replace(worker, "worker").replace(cluster.url, "https://stoker.example")
    )


def test_text(deploy):
    cluster = deploy(models={"chat": text_model() | {"inspect": True}}).start()
    prompt = {"prompt": "The lighthouse keeper", "max_new_tokens": 6}
    record(cluster, "generation-logprobs", "generation", prompt | {"logprobs": 2, "n": 2, "temperature": 1, "seed": 1})
    record(cluster, "beam", "beam", prompt | {"num_beams": 3, "num_return_sequences": 2})
    record(cluster, "inspect", "inspect", {"prompt": "The sea", "attention": True})


def test_tool_calls(tiny):  # noqa: F811
    client = tiny.cluster.client
    calls = extensions.call("weather", {"city": "Nîmes"}) + "\n" + extensions.call("tide", {"hour": 3})
    given = extensions.saying(client, f"<think>Ask.</think>Looking.{calls}", extensions.CHAT)
    job = client.submit("generation", given | {"logprobs": 0})
    events = list(client.stream(job))
    assert len(check_stream(events).result.outputs[0].tool_calls) == 2
    save(tiny.cluster, "generation-tools", events)


def test_whisper(deploy, tmp_path):
    cluster = deploy(models={"ears": {"task": "whisper", "source": "openai/whisper-tiny"}}).start()
    record(cluster, "whisper", "whisper", {"file_id": speak(WORDS, tmp_path / "a.wav"), "word_timestamps": True})


def test_speech(deploy):
    cluster = deploy(models={"voice": {"task": "speech", "source": "auto"}}).start()
    record(cluster, "speech", "speech", {"text": WORDS})


def test_image(deploy, image_model):  # noqa: F811
    cluster = deploy(models={"painter": image_model("sd")}).start()
    record(cluster, "image", "image", {"prompt": "A lighthouse", "num_inference_steps": 3})


@pytest.mark.parametrize(
    ("kind", "source", "given"),
    [
        ("embed", "sentence-transformers/all-MiniLM-L6-v2", {"texts": ["A lamp."]}),
        ("rerank", "cross-encoder/ms-marco-MiniLM-L6-v2", {"query": "A light", "documents": ["Bread.", "A lamp."]}),
    ],
)
def test_pooling(deploy, kind, source, given):
    cluster = deploy(models={kind: {"task": kind, "source": source, "engine": {"dtype": "float32"}}}).start()
    record(cluster, kind, kind, given)


def test_custom(deploy):
    cluster = deploy(models={"binder": {"task": "custom", "source": "tests.api.console.models:Binder"}}).start()
    page = cluster.client.upload(WORDS.encode())
    record(cluster, "custom", "custom", {"title": "Log book", "pages": [page.id]})
