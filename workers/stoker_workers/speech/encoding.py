"""Writes samples as sound files. Everything here blocks."""

import io
import wave
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from stoker_schemas.speech import SpeechInput
from stoker_workers.speech.voices import Samples

Pcm = NDArray[np.int16]

_CONTAINERS_AND_CODECS = {
    "wav": ("wav", "pcm_s16le"),
    "mp3": ("mp3", "libmp3lame"),
    "opus": ("ogg", "libopus"),
    "flac": ("flac", "flac"),
    "aac": ("adts", "aac"),
    "pcm": ("s16le", "pcm_s16le"),
}
# The first is what OpenAI's clients expect of bytes with no header.
_USUAL_RATES = {"pcm": 24_000, "opus": 48_000}
_BIT_RATES = {"mp3": 64_000, "opus": 48_000, "aac": 48_000}
# The first sound waits for its encoding, and the encoders' slower searches do little for one voice.
_CODEC_OPTIONS = {"mp3": {"compression_level": "7"}, "opus": {"compression_level": "5"}, "aac": {"aac_coder": "fast"}}
# The same samples give the same bytes, so a resumed job's chunks fit the earlier ones.
_OPTIONS = {"fflags": "+bitexact", "flush_packets": "1", "page_duration": "100000"}


def as_pcm(samples: Samples) -> Pcm:
    return np.array(np.rint(np.nan_to_num(samples).clip(-1, 1) * 32_767), np.int16)


def wav_of(pcm: Pcm, rate: int) -> bytes:
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(pcm.tobytes())
    return content.getvalue()


def read_wav(path: Path) -> Pcm:
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16)


def output_rate(job_input: SpeechInput, voice_rate: int) -> int:
    return job_input.sample_rate or _USUAL_RATES.get(job_input.format, voice_rate)


class Pipe(io.RawIOBase):
    """Cannot seek, so a muxer never goes back to what has been sent."""

    def __init__(self) -> None:
        self._written = bytearray()

    def writable(self) -> bool:
        return True

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._written += data
        return len(data)

    def take(self) -> bytes:
        written, self._written = self._written, bytearray()
        return bytes(written)


class Encoder:
    def __init__(self, target: Path | Pipe, job_input: SpeechInput, voice_rate: int) -> None:
        container, codec = _CONTAINERS_AND_CODECS[job_input.format]
        is_file = isinstance(target, Path)
        # A WAV file of more than a day needs the larger header.
        options = _OPTIONS | ({"rf64": "auto"} if is_file and len(job_input.text) > 100_000 * job_input.speed else {})
        self._container = av.open(str(target) if is_file else target, "w", container, container_options=options)
        stream = self._container.add_stream(codec, rate=output_rate(job_input, voice_rate), layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.codec_context.options = _CODEC_OPTIONS.get(job_input.format, {})
        stream.bit_rate = _BIT_RATES.get(job_input.format, 0)
        self._stream, self._rate, self._count = stream, voice_rate, 0

    def add(self, pcm: Pcm) -> None:
        frame = av.AudioFrame.from_ndarray(pcm[None], "s16", "mono")
        frame.sample_rate, frame.pts, frame.time_base = self._rate, self._count, Fraction(1, self._rate)
        self._count += len(pcm)
        self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        self._container.mux(self._stream.encode(None))
        self.close()

    def close(self) -> None:
        self._container.close()
