"""Every ordinary file decodes to the sound of its clean twin. test_jobs.py shows that the words are the same too."""

import http.server
import os
import threading
import tracemalloc
from types import SimpleNamespace

import av
import numpy as np
import pytest

from stoker_schemas.errors import Code, Failure
from stoker_workers.whisper import audio
from stoker_workers.whisper.audio import RATE, Recording
from stoker_workers.whisper.vad import Detector
from stoker_workers.whisper.windows import BLOCK, cut
from tests.workers.whisper import media

# Bursts of one pitch, whose loudness over time is unlike itself at any shift.
SOUND = media.tone(8) * np.random.default_rng(0).choice([0, 0.3, 1], 16).repeat(RATE // 2).astype(np.float32)


@pytest.fixture
def decode(tmp_path):
    def decode(content, name="upload"):
        (tmp_path / name).write_bytes(content)
        recording = Recording(tmp_path / name)
        return np.concatenate(list(recording.blocks(BLOCK))), recording

    return decode


def outline(samples):
    return np.abs(samples[: len(SOUND)]).reshape(-1, RATE // 2).mean(1)


@pytest.mark.parametrize("name", media.ORDINARY)
def test_an_ordinary_file_gives_its_sound(decode, name):
    samples, recording = decode(media.ORDINARY[name](SOUND), name)
    assert np.corrcoef(outline(samples), outline(SOUND))[0, 1] > 0.95
    assert 0.3 < samples.std() / SOUND.std() < 1.5
    assert recording.duration == len(samples) / RATE == pytest.approx(8, abs=0.15)
    assert not recording.warnings


def test_the_files_have_the_faults_that_they_stand_for(tmp_path):
    phone = media.ORDINARY["phone.m4a"](SOUND)
    assert phone.index(b"moov") > phone.index(b"mdat")
    assert media.ORDINARY["cover-art.mp3"](SOUND).index(b"IEND") > 2**21
    (path := tmp_path / "browser").write_bytes(media.ORDINARY["browser.webm"](SOUND))
    with av.open(path) as container:
        assert container.duration is None


def test_a_file_without_a_duration_gets_an_estimate(tmp_path):
    (path := tmp_path / "browser").write_bytes(media.ORDINARY["browser.webm"](np.tile(SOUND, 6)))
    recording = Recording(path)
    next(recording.blocks(BLOCK))
    assert recording.duration == pytest.approx(48, rel=0.2)


def test_sound_that_starts_after_the_picture_keeps_its_time(decode):
    samples, _ = decode(media.encode([SOUND], "matroska", "flac", picture=media.film, starts=[3]))
    assert not samples[: 3 * RATE].any()
    assert np.allclose(samples[3 * RATE :], SOUND, atol=0.001)


def test_samples_that_are_not_numbers_are_silence(decode):
    samples, _ = decode(media.encode([np.where(SOUND == 0, np.nan, SOUND)], "wav", "pcm_f32le"))
    assert np.allclose(samples, SOUND)


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        ("wav", "pcm_s16le", {}),
        ("mp3", "libmp3lame", {}),
        ("flac", "flac", {}),
        ("ogg", "libopus", {}),
        ("webm", "libopus", {}),
        ("mp4", "aac", {"movflags": "frag_keyframe+empty_moov"}),
    ],
)
def test_a_cut_off_file_gives_what_is_there_with_a_warning(decode, format, codec, options):
    content = media.encode([media.tone(8)], format, codec, **options)
    samples, recording = decode(content[: len(content) * 2 // 3])
    assert 3.5 < len(samples) / RATE < 6
    assert "cut off after" in recording.warnings["audio_cut_off"]


def test_damage_is_skipped_with_a_warning_and_later_times_stay_right(decode):
    samples, recording = decode(media.scratched(media.ORDINARY["phone.m4a"](SOUND)))
    assert "Damaged audio was skipped" in recording.warnings["audio_damaged"]
    assert len(samples) / RATE == pytest.approx(8, abs=0.2)


def test_a_file_without_sound_is_refused_with_the_cause(decode, tmp_path):
    for name, (content, cause) in media.refused(tmp_path).items():
        with pytest.raises(Failure, match=cause) as caught:
            decode(content, name)
        assert (caught.value.code, caught.value.param) == (Code.UNREADABLE_FILE, "input.file_id")


def test_a_playlist_opens_nothing_else(decode, tmp_path, monkeypatch):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    # Opening a pipe that nobody writes to would hang, and the test would time out.
    os.mkfifo(tmp_path / "pipe.wav")
    monkeypatch.chdir(tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/part.ts"
        hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n"
        for name, text in {"a.m3u8": hls, "b.ffconcat": "ffconcat version 1.0\nfile pipe.wav\n", "c.m3u": url}.items():
            with pytest.raises(Failure, match="playlist"):
                decode(text.encode(), name)
        server.shutdown()
    assert not asked


@pytest.mark.slow
def test_ten_hours_take_the_memory_of_ten_minutes(tmp_path):
    def peak(minutes):
        # A burst every ten minutes and nothing between, which keeps the file small. It is heard as silence.
        path = tmp_path / "long.mka"
        path.write_bytes(media.encode([SOUND[:RATE]], "matroska", "pcm_s16le", starts=range(0, minutes * 60 + 1, 600)))
        recording, detector = Recording(path), Detector()
        tracemalloc.start()
        try:
            for _ in cut(recording.blocks(BLOCK), detector, skip_silence=True):
                pass
            assert recording.duration == minutes * 60 + 1
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(600) < 1.2 * peak(10)


@pytest.mark.parametrize(("times", "gaps"), [([0, 1, 32, 3, 4], []), ([0, 1, 32, 33], [30])])
def test_only_a_skip_that_the_next_frame_confirms_becomes_silence(times, gaps):
    frames = [SimpleNamespace(time=float(time), samples=RATE, sample_rate=RATE) for time in times]
    assert [item for item in audio._with_gaps(frames, 0) if isinstance(item, float)] == gaps
