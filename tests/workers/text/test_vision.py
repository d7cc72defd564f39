"""Images in messages, on SmolVLM."""

import base64
import io

import pytest
import torch
from PIL import Image, ImageDraw

from tests.support.clients import openai_client
from tests.support.cluster import Cluster, frozen
from tests.support.events import check_stream, rewinds
from tests.support.waiting import until
from tests.workers.text.support import finished, followed, refusal, stoker, submit_all

pytestmark = [pytest.mark.model, pytest.mark.timeout(300)]

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
# One tile for each picture. The default is 17, which takes a CPU minutes.
ONE_TILE = {"do_image_splitting": False}
ASK = "What colour is the circle?"


def circle(colour):
    picture, saved = Image.new("RGB", (96, 64), "white"), io.BytesIO()
    ImageDraw.Draw(picture).ellipse((24, 8, 72, 56), colour)
    picture.save(saved, "PNG")
    return saved.getvalue()


def inline(content):
    return {"type": "image", "url": f"data:image/png;base64,{base64.b64encode(content).decode()}"}


def asking(*images, text=ASK, **options):
    return {
        "messages": [{"role": "user", "content": [*images, {"type": "text", "text": text}]}],
        "max_new_tokens": 6,
    } | options


@pytest.fixture(scope="module")
def eyes(servers, tmp_path_factory):
    engine = {"dtype": "float32", "max_model_len": 512, "kv_cache_memory_bytes": 2**28}
    engine |= {"mm_processor_kwargs": ONE_TILE, "limit_mm_per_prompt": {"image": 2}}
    with Cluster(
        servers, tmp_path_factory.mktemp("vision"), models={"eyes": {"source": SMOLVLM, "engine": engine}}
    ) as cluster:
        yield cluster.start()


@pytest.fixture
def client(eyes):
    return eyes.client


def test_an_inline_image_is_stored_as_a_file_and_the_answer_equals_transformers(client):
    from transformers import AutoModelForImageTextToText, AutoProcessor

    job = client.submit("generation", asking(inline(circle("red"))))
    stored = job.input["messages"][0]["content"][0]
    assert (stored.keys(), client.download(stored["file_id"])) == ({"type", "file_id"}, circle("red"))

    processor = AutoProcessor.from_pretrained(SMOLVLM)
    text = processor.apply_chat_template(asking({"type": "image"})["messages"], add_generation_prompt=True)
    inputs = processor(text=text, images=[Image.open(io.BytesIO(circle("red")))], return_tensors="pt", **ONE_TILE)
    model = AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype=torch.float32)
    length = inputs["input_ids"].shape[1]
    expected = model.generate(**inputs, max_new_tokens=6, do_sample=False)[0, length:].tolist()
    job = finished(client, job)
    assert (job.result.outputs[0].token_ids, job.result.usage.prompt_tokens) == (expected, length)
    assert "red" in job.text.lower()


def test_the_command_uploads_its_image(eyes, tmp_path):
    (tmp_path / "circle.png").write_bytes(circle("blue"))
    status, printed, _ = stoker(eyes, "generate", ASK, "--image", tmp_path / "circle.png", "--max-new-tokens", 8)
    assert (status, "blue" in printed.lower()) == (0, True), printed


def test_a_conversation_needs_no_image(client):
    given = {"messages": [{"role": "user", "content": "Hello"}]}
    job = finished(client, client.submit("generation", given | {"max_new_tokens": 2}))
    assert job.result.usage.prompt_tokens == client.tokenize(**given).count


@pytest.mark.parametrize(
    ("given", "param", "reason"),
    [
        (asking(inline(b"not a picture")), "messages.0.content.0", "not a picture"),
        (asking(*[inline(circle("red"))] * 3), "messages", "at most 2 images"),
        (asking(inline(circle("green")), max_new_tokens=480), "max_new_tokens", "context is 512"),
    ],
    ids=["unreadable", "too many", "too long"],
)
def test_refusals(client, given, param, reason):
    error = refusal(client, **given)
    assert (error.param, reason in error.message) == (f"input.{param}", True), error.message


def test_a_job_with_an_image_resumes(eyes, client):
    """The image is one that the model's processor has seen, for a job that never reached the engine."""
    given = asking(inline(circle("green")), text="Describe it.", max_new_tokens=28, ignore_eos=True)
    inputs = {"greedy": given, "sampled": given | {"seed": 1, "n": 2}}
    undisturbed = {name: finished(client, job).result for name, job in submit_all(client, inputs).items()}
    jobs = submit_all(client, inputs)
    with followed(client, jobs, tokens=2) as streams:
        with frozen(eyes.workers[0]):
            until(lambda: {client.get(job).status for job in jobs.values()} == {"queued"})
        for name, stream in streams.items():
            job = check_stream(stream.result())
            # This run finds the undisturbed one's prompt in the cache.
            undisturbed[name].usage.cached_tokens = job.result.usage.cached_tokens
            assert (job.attempt, job.result, rewinds(stream.result())) == (2, undisturbed[name], 0)


def test_openais_sdk_shows_the_model_an_image(eyes):
    part = {"type": "image_url", "image_url": {"url": inline(circle("blue"))["url"], "detail": "low"}}
    asked = {"model": "eyes", "messages": asking(part)["messages"], "temperature": 0, "max_tokens": 6}
    assert "blue" in openai_client(eyes).chat.completions.create(**asked).choices[0].message.content.lower()


def test_with_half_of_its_visual_tokens_it_still_names_the_subject(client):
    cases = {
        (colour, ratio): asking(inline(circle(colour)), pruning_ratio=ratio)
        for colour, ratio in [("red", 50), ("blue", 50), ("blue", 0)]
    }
    jobs = {case: finished(client, job) for case, job in submit_all(client, cases).items()}
    assert [colour in job.text.lower() for (colour, _), job in jobs.items()] == [True] * 3
    assert jobs["blue", 0].result.usage.prompt_tokens - jobs["blue", 50].result.usage.prompt_tokens == 32
    assert refusal(client, prompt="a", pruning_ratio=50).param == "input.pruning_ratio"
