"""Builds recordings as devices save them: the rows of the table in docs/whisper.md."""

import io
from fractions import Fraction

import av
import numpy as np
from PIL import Image

from tests.support.speech import RATE, resample, write_wav


class _Pipe(io.RawIOBase):
    """Cannot seek, so a muxer never goes back to write the duration, as in a browser."""

    def __init__(self):
        self.content = bytearray()

    def writable(self):
        return True

    def write(self, data):
        self.content += data
        return len(data)


def encode(channels, format, codec, rate=RATE, layout="mono", *, picture=None, live=False, starts=(0,), **options):
    """The bytes of a file. `channels` are at 16 kHz, and `picture` adds another stream to the container."""
    target = _Pipe() if live else io.BytesIO()
    sound = np.stack([resample(channel, RATE, rate) for channel in channels], axis=1)
    with av.open(target, "w", format, container_options=options) as container:
        audio = container.add_stream(codec, rate=rate, layout=layout)
        if picture:
            picture(container)
        for start in starts:
            frame = av.AudioFrame.from_ndarray(sound.reshape(1, -1), "flt", layout)
            frame.sample_rate, frame.pts, frame.time_base = rate, start * rate, Fraction(1, rate)
            container.mux(audio.encode(frame))
        container.mux(audio.encode(None))
    return bytes(target.content) if live else target.getvalue()


def with_tracks(*sounds):
    """A Matroska file, whose first track is its default."""
    target = io.BytesIO()
    with av.open(target, "w", "matroska") as container:
        tracks = [container.add_stream("flac", rate=RATE, layout="mono") for _ in sounds]
        tracks[0].disposition = av.stream.Disposition.default
        tracks[-1].metadata["title"] = "Commentary"
        for track, sound in zip(tracks, sounds, strict=True):
            frame = av.AudioFrame.from_ndarray(sound[None], "flt", "mono")
            frame.sample_rate, frame.pts = RATE, 0
            container.mux([*track.encode(frame), *track.encode(None)])
    return target.getvalue()


def film(container):
    video = container.add_stream("mpeg4", rate=1, width=64, height=48)
    for _ in range(20):
        container.mux(video.encode(av.VideoFrame.from_image(Image.new("RGB", (64, 48), "teal"))))
    container.mux(video.encode(None))


def cover(container):
    """Larger than all that FFmpeg reads to recognize a format."""
    art = container.add_stream("png", width=900, height=900, pix_fmt="rgb24")
    art.disposition = av.stream.Disposition.attached_pic
    noise = np.random.default_rng(0).integers(0, 256, (900, 900, 3), np.uint8)
    container.mux([*art.encode(av.VideoFrame.from_ndarray(noise, "rgb24")), *art.encode(None)])


def _changing_rate(speech):
    # At a quiet moment near the middle, since each encoder adds a little silence of its own.
    loudness = np.convolve(np.abs(speech), np.ones(800), "same")
    middle = len(speech) // 3 + loudness[len(speech) // 3 : 2 * len(speech) // 3].argmin()
    first, second = speech[:middle], speech[middle:]
    return encode([first], "adts", "aac", 44_100) + encode([second, second], "adts", "aac", 22_050, "stereo")


ORDINARY = {
    "phone.m4a": lambda s: encode([s], "ipod", "aac", 44_100),
    "browser.webm": lambda s: encode([s], "webm", "libopus", 48_000, live=True),
    "cover-art.mp3": lambda s: encode([s, s], "mp3", "libmp3lame", 44_100, "stereo", picture=cover),
    "video.mp4": lambda s: encode([s, s], "mp4", "aac", 48_000, "stereo", picture=film),
    "video.mkv": lambda s: encode([s], "matroska", "flac", 48_000, picture=film),
    "voice-message.ogg": lambda s: encode([s], "ogg", "libopus", 48_000),
    "mu-law.wav": lambda s: encode([s], "wav", "pcm_mulaw", 8000),
    "24-bit.wav": lambda s: encode([s], "wav", "pcm_s24le", 96_000),
    "float.wav": lambda s: encode([s], "wav", "pcm_f32le", 44_100),
    "streamed.wav": lambda s: encode([s], "wav", "pcm_s16le", live=True),
    "5.1.wav": lambda s: encode([0 * s, 0 * s, s, 0 * s, 0 * s, 0 * s], "wav", "pcm_s16le", 48_000, "5.1"),
    "really-flac.mp3": lambda s: encode([s], "flac", "flac"),
    "changing-rate.aac": _changing_rate,
    "opposite-phase.wav": lambda s: encode([s, -s], "wav", "pcm_s16le", 44_100, "stereo"),
    "right-only.wav": lambda s: encode([0 * s, s], "wav", "pcm_s16le", 44_100, "stereo"),
}


def silent_film():
    target = io.BytesIO()
    with av.open(target, "w", "mp4") as container:
        film(container)
    return target.getvalue()


def refused(folder):
    """Files that have no sound of their own, each with what its message must say."""
    other = write_wav(folder / "other.wav", tone(1))
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{other}\n#EXT-X-ENDLIST\n"
    return {
        "empty.wav": (b"", "is empty"),
        "header-only.wav": (write_wav(folder / "none.wav", []).read_bytes(), "audio track is empty"),
        "notes.mp3": (b"Minutes of the meeting.\n" * 100, "not audio or video"),
        "film.mp4": (silent_film(), "no audio track"),
        "half.m4a": (ORDINARY["phone.m4a"](tone(3))[:8000], "cut off before its end"),
        "list.m3u8": (playlist.encode(), "playlist"),
        "list.wav": (b"ffconcat version 1.0\nfile other.wav\n", "playlist"),
    }


def tone(seconds):
    return (0.5 * np.sin(2 * np.pi * 440 * np.arange(seconds * RATE) / RATE)).astype(np.float32)


def scratched(content):
    """With a stretch of noise in the middle."""
    middle = len(content) // 2
    return content[:middle] + np.random.default_rng(0).bytes(1500) + content[middle + 1500 :]
