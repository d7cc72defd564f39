"""Chooses which of a recording's audio tracks is heard, and notices those with sound that are not."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from stoker_schemas.base import quoted
from stoker_workers.whisper.containers import nameless, open_media

# 60 dB under full scale, which is above a lossy codec's idea of silence.
_AUDIBLE = 0.001
_PACKETS_AT_ONCE = 1000


class Choice(NamedTuple):
    track: int
    channels: int
    warnings: dict[str, str]


async def choose_track(path: Path, wanted: int | None, alive: Callable[[], None]) -> Choice:
    """Raises `Failure` if the file has no such track. A silent one is read to its end, which can take minutes."""
    loop, over = asyncio.get_running_loop(), threading.Event()

    def goes_on() -> bool:
        loop.call_soon_threadsafe(alive)
        return not over.is_set()

    try:
        return await asyncio.to_thread(_choose, path, wanted, goes_on)
    finally:
        over.set()


def _choose(path: Path, wanted: int | None, goes_on: Callable[[], bool]) -> Choice:
    with nameless(path) as file:
        container, main = open_media(file, wanted)
        with container:
            tracks = list(container.streams.audio)
            audible = [] if wanted or len(tracks) == 1 else _with_sound(container, tracks, goes_on)
            chosen = main if main in audible or not audible else audible[0]
            heard = f"Track {_name(tracks, chosen)} was transcribed"
            warnings = {}
            if chosen is not main:
                warnings["track_silent"] = f"Track {_name(tracks, main)} is silent. {heard} instead."
            if others := [_name(tracks, track) for track in audible if track is not chosen]:
                warnings["track_skipped"] = (
                    f"{heard}, and track {' and '.join(others)} has sound too. Set track to choose."
                )
            return Choice(tracks.index(chosen) + 1, chosen.codec_context.channels, warnings)


def _with_sound(
    container: InputContainer, tracks: list[av.AudioStream], goes_on: Callable[[], bool]
) -> list[av.AudioStream]:
    """Each is decoded only up to its first sound."""
    readable = [track for track in tracks if track.codec_context]
    silent = {track.index: track for track in readable}
    with contextlib.suppress(av.FFmpegError, OSError):
        for count, packet in enumerate(container.demux(*readable)):
            if track := silent.get(packet.stream.index):
                with contextlib.suppress(av.FFmpegError, ValueError):
                    if any(map(_is_audible, track.decode(packet))):
                        del silent[track.index]
            if not silent or (count % _PACKETS_AT_ONCE == 0 and not goes_on()):
                break
    return [track for track in readable if track.index not in silent]


def _is_audible(frame: av.AudioFrame) -> bool:
    samples = frame.to_ndarray()
    # Whole numbers fill their type, and unsigned ones rest in its middle, so only the swing counts.
    full_scale = 1 if samples.dtype.kind == "f" else 2 ** (8 * samples.itemsize - 1)
    return bool(samples.size) and float(samples.max()) - float(samples.min()) > 2 * _AUDIBLE * full_scale


def _name(tracks: list[av.AudioStream], track: av.AudioStream) -> str:
    label = track.metadata.get("title") or track.metadata.get("language", "und")
    return f"{tracks.index(track) + 1}" + ("" if label == "und" else f" ({quoted(label)})")
