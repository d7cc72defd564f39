"""OpenAI's audio routes, through its SDK."""

import openai
import pytest

from tests.support.clients import openai_client, through_a_batch
from tests.support.speech import silence, write_wav
from tests.workers.whisper.texts import SENTENCE, german, spoken, words_of

pytestmark = pytest.mark.model


@pytest.fixture
def audio(ears):
    return openai_client(ears).audio


@pytest.fixture
def asked(tmp_path):
    return {"model": "whisper-1", "file": write_wav(tmp_path / "speech.wav", spoken())}


def test_all_five_formats_and_a_stream(audio, asked):
    text = audio.transcriptions.create(**asked, language="en", prompt="A story.", temperature=0).text
    assert words_of(text) == words_of(SENTENCE)
    plain, srt, vtt = (audio.transcriptions.create(**asked, response_format=name) for name in ("text", "srt", "vtt"))
    assert (words_of(plain), srt[:10], vtt[:16]) == (words_of(SENTENCE), "1\n00:00:00", "WEBVTT\n\n00:00:00")
    by_word = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}
    verbose = audio.transcriptions.create(**asked, **by_word)
    assert (verbose.language, "".join(segment.text for segment in verbose.segments).strip()) == (
        "english",
        verbose.text,
    )
    assert [word.word for word in verbose.words] == verbose.text.split()
    assert 0 <= verbose.words[0].start < verbose.words[-1].end <= verbose.duration
    *deltas, done = audio.transcriptions.create(**asked, stream=True)
    assert "".join(event.delta for event in deltas) == done.text == verbose.text


def test_a_translation_is_english(ears, audio, tmp_path):
    # One temperature, or this tiny model's poor translation would be tried again at five more.
    asked = {"model": "ears", "file": write_wav(tmp_path / "german.wav", german()), "temperature": 0.01}
    made = audio.translations.create(**asked, response_format="verbose_json")
    job = next(ears.client.jobs())
    assert (made.language, made.text, job.input["task"], job.result.language) == (
        "english",
        job.text,
        "translate",
        "de",
    )
    assert audio.translations.create(**asked, response_format="srt").startswith("1\n")


def test_a_list_among_the_jobs_own_options_arrives_whole(ears, audio, tmp_path):
    lists = {"hotwords": ["Kathryn", "2024"], "suppress_tokens": [-1, 50], "temperature": [0, 0.4]}
    quiet = write_wav(tmp_path / "quiet.wav", silence(1))
    audio.transcriptions.create(model="ears", file=quiet, extra_body=lists | {"language": ["en"]})
    assert next(ears.client.jobs()).input.items() >= (lists | {"language": "en"}).items()


def test_what_is_not_audio_is_a_bad_request(audio, asked):
    for change, param in [
        ({"file": ("notes.mp3", b"not sound")}, "file"),
        ({"language": "xx"}, "language"),
        ({"extra_body": {"temperature": "warm"}}, "temperature"),
    ]:
        with pytest.raises(openai.BadRequestError) as refused:
            audio.transcriptions.create(**asked | change)
        assert refused.value.param == param


def test_a_batch_line(ears, asked):
    job = {"kind": "whisper", "input": {"file_id": ears.client.upload(asked["file"]).id}}
    assert words_of(through_a_batch(ears.client, "/v1/jobs", job)["result"]["text"]) == words_of(SENTENCE)
