"""Decodes a recording, as a stream, to the 16 kHz mono sound that Whisper hears."""

import itertools
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from stoker_workers.whisper.containers import lacks_its_end, nameless, open_media, stated_seconds, unreadable

RATE = 16_000
Samples = NDArray[np.float32]

# A smaller jump in a file's clock is jitter. A larger one is a new clock.
_LEAST_GAP, _LONGEST_GAP = 0.2, 3600
_MISSING_SECONDS = 1.0


class Recording:
    def __init__(self, path: Path, track: int | None = None, channel: int | None = None) -> None:
        """Both count from 1. The defaults are the main track, and all of its channels mixed."""
        self._path, self._size = path, path.stat().st_size
        self._track, self._channel = track, channel
        self.seconds = 0.0
        """Decoded so far."""
        self.duration = 0.0
        """An estimate until all is decoded, and never below `seconds`."""
        self.warnings: dict[str, str] = {}
        self._share_read = 0.0

    def blocks(self, length: int) -> Generator[Samples]:
        """Each but the last has `length` samples. Raises `Failure` if the file has no sound to give."""
        pieces: list[Samples] = []
        count = 0
        for piece in self._pieces():
            pieces.append(piece)
            count += len(piece)
            while count >= length:
                joined = np.concatenate(pieces)
                pieces, count = [joined[length:]], count - length
                yield joined[:length]
        if count:
            yield np.concatenate(pieces)

    def _pieces(self) -> Iterator[Samples]:
        with nameless(self._path) as file:
            container, stream = open_media(file, self._track)
            with container:
                stated, count = stated_seconds(container, stream), 0
                expected = stated or (container.duration or 0) / av.time_base
                origin = (container.start_time or 0) / av.time_base
                for piece in _mono(_with_gaps(self._frames(container, stream), origin), self._channel):
                    count += len(piece)
                    self.seconds = count / RATE
                    guess = expected or (self.seconds / self._share_read if self._share_read else 0)
                    self.duration = max(self.seconds, guess)
                    yield piece
            self.duration = self.seconds
            if not count:
                raise unreadable("The audio track is " + ("too damaged to decode." if self.warnings else "empty."))
            if (stated or 0) > self.seconds + _MISSING_SECONDS or lacks_its_end(file, self._size):
                self.warnings["audio_cut_off"] = f"The recording is cut off after {self.seconds:.1f} s."

    def _frames(self, container: InputContainer, stream: av.AudioStream) -> Iterator[av.AudioFrame]:
        try:
            for packet in container.demux(stream):
                self._share_read = max(self._share_read, (packet.pos or 0) / self._size)
                try:
                    yield from stream.decode(packet)
                except av.FFmpegError:
                    self._note_damage("Damaged audio was skipped, first")
        except (av.FFmpegError, OSError):
            self._note_damage("The file is damaged, and could not be read to its end. Reading stopped")

    def _note_damage(self, what: str) -> None:
        self.warnings.setdefault("audio_damaged", f"{what} near {self.seconds:.0f} s.")


def _with_gaps(frames: Iterable[av.AudioFrame], due: float) -> Iterator[av.AudioFrame | float]:
    """Puts seconds of silence where the file's clock skips, so that times stay those that a player shows."""
    for frame, following in itertools.pairwise(itertools.chain(frames, [None])):
        assert frame
        # A frame that is stamped later than the next one has a wrong stamp, and is no skip.
        if frame.time is not None and not (following and following.time is not None and following.time < frame.time):
            gap = frame.time - due
            if _LEAST_GAP < gap < _LONGEST_GAP:
                yield gap
            if abs(gap) > _LEAST_GAP:
                due = frame.time
        due += frame.samples / frame.sample_rate
        yield frame


def _mono(frames: Iterable[av.AudioFrame | float], channel: int | None) -> Iterator[Samples]:
    mixer: _Mixer | None = None
    for frame in frames:
        if mixer and (isinstance(frame, float) or mixer.shape != _shape(frame)):
            yield from mixer.mix(None)
            mixer = None
        if isinstance(frame, float):
            count = round(frame * RATE)
            yield from (np.zeros(min(RATE, count - at), np.float32) for at in range(0, count, RATE))
        else:
            mixer = mixer or _Mixer(frame, channel)
            yield from mixer.mix(frame)
    if mixer:
        yield from mixer.mix(None)


def _shape(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.sample_rate, frame.format.name, frame.layout.name


class _Mixer:
    """Resamples frames of one shape and adds their channels up, turning over those that would cancel."""

    def __init__(self, first: av.AudioFrame, channel: int | None) -> None:
        """With a `channel`, it takes only that."""
        self._channel = channel
        self.shape = _shape(first)
        self._resampler = av.AudioResampler("flt", rate=RATE, frame_size=RATE)
        self._signs = np.ones(first.layout.nb_channels, np.float32)

    def mix(self, frame: av.AudioFrame | None) -> Iterator[Samples]:
        for second in self._resampler.resample(frame):
            channels = np.nan_to_num(second.to_ndarray().reshape(-1, len(self._signs))).clip(-4, 4)
            if self._channel:
                # A stream that changes its layout may lack it for a while.
                yield channels[:, self._channel - 1 : self._channel].sum(1)
                continue
            products = np.einsum("ti,tj->ij", channels, channels)
            energy = products.diagonal()
            loudest = energy.argmax()
            alike = np.abs(products[loudest]) > 0.5 * np.sqrt(energy * energy[loudest])
            self._signs[alike] = np.sign(products[loudest, alike]) * self._signs[loudest]
            yield np.einsum("ti,i->t", channels, self._signs / len(self._signs) ** 0.5)
