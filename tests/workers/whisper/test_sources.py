"""Tracks, channels and languages: what is heard, and the warning for what is passed over."""

import jiwer
import numpy as np
import pytest

from tests.support.cluster import kill
from tests.support.events import check_stream
from tests.support.speech import RATE, silence, synthesize, write_wav
from tests.workers.whisper import media
from tests.workers.whisper.texts import SENTENCE, STORY, german, spoken, story, words_of

pytestmark = [pytest.mark.model, pytest.mark.timeout(600)]


@pytest.fixture
def submit(ears, tmp_path):
    def submit(sound, **options):
        content = sound if isinstance(sound, bytes) else write_wav(tmp_path / "sound.wav", sound).read_bytes()
        return ears.client.submit("whisper", {"file_id": ears.client.upload(content).id, "seed": 1, **options})

    return submit


@pytest.fixture
def hear(ears, submit):
    return lambda sound, **options: check_stream(list(ears.client.stream(submit(sound, **options))))


def outcome(job):
    return words_of(job.text), {warning.code: warning.message for warning in job.warnings}


def test_a_track_with_sound_is_never_passed_over_in_silence(hear):
    both = media.with_tracks(spoken(), synthesize(STORY[0]))
    words, warnings = outcome(hear(both))
    assert (words, "track 2 ('Commentary') has sound" in warnings.pop("track_skipped"), warnings) == (
        words_of(SENTENCE),
        True,
        {},
    )
    assert outcome(hear(both, track=2, language="auto")) == (words_of(STORY[0]), {})
    words, warnings = outcome(hear(media.with_tracks(silence(3), spoken())))
    assert (words, list(warnings)) == (words_of(SENTENCE), ["track_silent"])
    assert hear(both, track=3).error.param == "input.track"


def test_split_channels_keep_two_speakers_apart_in_the_order_that_they_spoke(ears, hear):
    left, right = np.zeros((2, 9 * RATE), np.float32)
    for side, start, sound in [(right, 0, spoken()), (left, 2, synthesize(STORY[0]))]:
        side[start * RATE :][: len(sound)] = sound
    job = hear(media.encode([left, right], "wav", "pcm_s16le", layout="stereo"), channels="split", word_timestamps=True)
    assert [(one.channel, words_of(one.text)) for one in job.result.segments] == [
        (2, words_of(SENTENCE)),
        (1, words_of(STORY[0])),
    ]
    assert job.result.segments[1].start < job.result.segments[0].end
    assert [word.channel for word in job.result.words] == [2] * 10 + [1] * 11
    assert ears.client.transcript(job, "txt").startswith("Channel 2: The children")


def test_a_change_of_language_is_followed_or_warned_of(hear):
    english = story(3)
    # Inside one window.
    job = hear(np.concatenate([english, silence(1), german()]), multilingual=True)
    by_language = {code: " ".join(s.text for s in job.result.segments if s.language == code) for code in ("en", "de")}
    assert (job.result.language, job.warnings) == ("en", [])
    assert jiwer.wer(words_of(" ".join(STORY[:3])), words_of(by_language["en"])) < 0.1
    assert "guten morgen" in words_of(by_language["de"])

    job = hear(np.concatenate([english, silence(25), german(), german()]))
    assert "seems to be 'de'" in outcome(job)[1]["language_changed"]
    assert (job.result.language, job.result.segments[0].language) == ("en", None)


def test_partials_grow_into_the_windows_text(ears, submit):
    events = list(ears.client.stream(submit(story(2), partials=True)))
    job, partials = check_stream(events), [event.data["partial"] for event in events if event.data.get("partial")]
    assert (len(set(partials)) > 1, job.result.partial) == (True, "")
    assert [partial for partial in partials if not job.text.startswith(partial)] == []


def test_whisper_reads_stokers_speech_back(ears):
    worker, text = ears.start_worker("voice"), " ".join(STORY[:7])
    audio = ears.client.run("speech", {"text": text, "format": "mp3"}).result.audio
    kill(worker)
    assert jiwer.wer(words_of(text), words_of(ears.client.run("whisper", {"file_id": audio.file_id}).text)) < 0.1
