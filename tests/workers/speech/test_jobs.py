"""`speech` jobs on Piper's voices. Whisper reads one back in its own tests."""

import base64
import json
import subprocess

import numpy as np
import openai
import pytest
from playwright.sync_api import expect

from stoker import ApiError
from tests.support.browser import HTML, look, status, submit
from tests.support.clients import openai_client
from tests.support.cluster import STOKER, Cluster, kill
from tests.support.events import check_stream, folded
from tests.support.examples import run_examples
from tests.support.speech import VOICES
from tests.support.waiting import until
from tests.workers.speech.sound import PIPER, decoded, seconds
from tests.workers.text.support import stoker
from tests.workers.whisper.texts import STORY

pytestmark = pytest.mark.model

TWO = "It was late. Dr. Lee left."


@pytest.fixture(scope="module")
def cluster(servers, tmp_path_factory):
    models = {"voice": PIPER | {"engine": {"voices": [VOICES["ljspeech"], VOICES["john"]]}}}
    with Cluster(servers, tmp_path_factory.mktemp("speech"), models=models) as cluster:
        yield cluster.start()
        assert "Traceback" not in cluster.logs()


def spoken(client, **given):
    job = client.run("speech", given)
    assert job.status == "succeeded", job.error
    return job.result


def joined(client, result, part):
    return [client.download(getattr(segment, part).file_id) for segment in result.segments]


def test_sentences_come_by_reference_and_add_up_to_the_recording(cluster, client):
    events = list(client.stream(client.submit("speech", {"text": TWO})))
    result = check_stream(events).result
    assert [segment.text for segment in result.segments] == ["It was late.", "Dr. Lee left."]
    assert max(len(json.dumps(event.data)) for event in events[:-1]) < 2000
    first = next(event.data["segments"][0] for event in events if "segments" in event.data)
    parts = [cluster.http.get(first["audio"]["url"]).content, joined(client, result, "audio")[1]]
    name, rate, whole = decoded(client.download(result.audio.file_id))
    assert np.array_equal(whole, np.concatenate([decoded(part)[2] for part in parts]))
    assert (name, rate, result.sample_rate, result.duration) == ("wav", 22_050, 22_050, round(len(whole) / rate, 3))
    times = [time for segment in result.segments for time in (segment.start, segment.end)]
    assert times == pytest.approx([0, seconds(parts[0]) - 0.25, seconds(parts[0]), result.duration - 0.25], abs=0.002)


@pytest.mark.parametrize(
    ("format", "container", "rate"),
    [
        ("wav", "wav", 22_050),
        ("mp3", "mp3", 22_050),
        ("opus", "ogg", 48_000),
        ("flac", "flac", 22_050),
        ("aac", "aac", 22_050),
    ],
)
def test_each_format_as_a_file_and_as_one_stream_of_chunks(client, format, container, rate):
    result = spoken(client, text=TWO, format=format, chunks=True)
    chunks = joined(client, result, "chunk")
    for content in (client.download(result.audio.file_id), b"".join(chunks)):
        assert (decoded(content)[:2], seconds(content)) == ((container, rate), pytest.approx(result.duration, abs=0.15))
    # The first sentence can be played before the second is made.
    assert seconds(chunks[0]) >= result.segments[0].end - 0.05


def test_voices_speed_and_rate(client):
    assert client.models()[0].limits.voices == ["en_US-ljspeech-medium", "en_US-john-medium"]
    usual, quick = (spoken(client, text=STORY[0], voice="en_US-john-medium", speed=speed) for speed in (1, 2))
    assert 1.3 < usual.duration / quick.duration < 2.5
    result = spoken(client, text="Yes.", format="pcm", sample_rate=8000)
    assert len(client.download(result.audio.file_id)) / 16_000 == pytest.approx(result.duration, abs=0.01)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"voice": "en_US-jon-medium"}, "Did you mean"),
        ({"threshold": 0.9}, "SpeechT5"),
        ({"text": " \n"}, "input.text"),
    ],
)
def test_what_the_model_cannot_do_is_refused_by_name(client, given, cause):
    with pytest.raises(ApiError, match=cause):
        client.submit("speech", {"text": "a"} | given)


def test_odd_text_is_only_text(client):
    result = spoken(client, text="\ufeff[[ x ]] \0 \ud800 🦉\r\n\r\n***")
    assert [segment.text for segment in result.segments] == ["[[ x ]] \ufffd 🦉", "***"]


def test_openais_sdk_gets_the_first_sentence_while_the_rest_is_made(cluster, client):
    speech = openai_client(cluster, strict=False).audio.speech
    asked = {"model": "tts-1", "voice": "alloy", "input": " ".join(STORY * 10), "response_format": "pcm"}
    with speech.with_streaming_response.create(**asked) as response:
        assert len(next(response.iter_bytes())) > 0
        job_id = response.headers["x-job-id"]
        assert client.get(job_id).status == "running"
    job = client.wait(job_id)
    assert (job.status, job.result.sample_rate, job.result.audio) == ("cancelled", 24_000, None)

    whole = speech.create(model="tts-1", voice="en_US-john-medium", input=TWO)
    assert (whole.response.headers["content-type"], decoded(whole.content)[0]) == ("audio/mpeg", "mp3")
    frames = speech.create(model="tts-1", voice="nova", input=TWO, response_format="flac", stream_format="sse").text
    *deltas, done = [json.loads(line.removeprefix("data: ")) for line in frames.splitlines() if line]
    assert seconds(b"".join(base64.b64decode(delta["audio"]) for delta in deltas)) > 1
    assert (len(deltas), done["type"]) == (2, "speech.audio.done")
    with pytest.raises(openai.BadRequestError, match="instructions"):
        speech.create(model="tts-1", voice="alloy", input=TWO, instructions="Whisper it.")


def test_the_command_and_the_docs(cluster, tmp_path):
    (tmp_path / "saved.txt").write_text(TWO, "utf-16")
    assert stoker(cluster, "speak", "--file", tmp_path / "saved.txt", "-o", tmp_path / "a.MP3")[0] == 0
    assert decoded((tmp_path / "a.MP3").read_bytes())[0] == "mp3"
    command = [*STOKER, "speak", TWO, "-f", "opus", "-o", "-", "--url", cluster.url]
    assert decoded(subprocess.run(command, capture_output=True, check=True).stdout)[0] == "ogg"
    run_examples("docs/speech.md", cluster, tmp_path, skip=("ffplay", "pip install", "book.txt"))
    assert [decoded((tmp_path / name).read_bytes())[0] for name in ("hello.mp3", "lamp.wav")] == ["mp3", "wav"]


def test_the_console_plays_it(console, cluster):
    page = console(cluster, "new/speech")
    page.get_by_label("Text", exact=True).fill(f"Good morning.\n\n{HTML}")
    job_id = submit(page)
    expect(status(page)).to_have_text("succeeded")
    result = cluster.client.get(job_id).result
    expect(page.locator(".transcript .text")).to_have_text([segment.text for segment in result.segments])
    assert until(lambda: page.evaluate("document.querySelector('audio').duration > 3"))
    page.locator(".transcript button").nth(1).click()
    expect(page.locator(".transcript [aria-current]")).to_have_text(result.segments[1].text)
    look(page, "speech")


def test_a_killed_job_goes_on_from_its_last_sentence_and_its_stream_stays_whole(cluster, client):
    job = client.submit("speech", {"text": " ".join(STORY), "format": "flac", "chunks": True})
    worker, stream, events = cluster.worker_of(job), client.stream(job), []
    while not (folded(events) or {}).get("segments"):
        events.append(next(stream))
    kill(worker)
    before = [segment["audio"]["file_id"] for segment in folded(events)["segments"]]
    cluster.start_worker()
    job = check_stream([*events, *stream])
    result = job.result
    assert (job.attempt, job.warnings, [segment.text for segment in result.segments]) == (2, [], STORY)
    assert [segment.audio.file_id for segment in result.segments[: len(before)]] == before
    expected = np.concatenate([decoded(part)[2] for part in joined(client, result, "audio")])
    for content in (client.download(result.audio.file_id), b"".join(joined(client, result, "chunk"))):
        assert np.array_equal(decoded(content)[2], expected)
