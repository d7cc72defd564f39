"""Chooses which of a recording's audio tracks is heard, and notices those with sound that are not."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from stoker_schemas.base import quoted
from stoker_workers.whisper.containers import nameless, open_media

# 60 dB under full scale, which is above a lossy codec's idea of silence.
_AUDIBLE = 0.001


class Choice(NamedTuple):
    track: int
    channels: int
    warnings: dict[str, str]


def choose_track(path: Path, wanted: int | None) -> Choice:
    """Blocks. Raises `Failure` if the file has no such track."""
    with nameless(path) as file:
        container, main = open_media(file, wanted)
        with container:
            tracks = list(container.streams.audio)
            audible = [] if wanted or len(tracks) == 1 else _with_sound(container, tracks)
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


def _with_sound(container: InputContainer, tracks: list[av.AudioStream]) -> list[av.AudioStream]:
    """Each is decoded only up to its first sound."""
    readable = [track for track in tracks if track.codec_context]
    silent = {track.index for track in readable}
    with contextlib.suppress(av.FFmpegError, OSError):
        for packet in container.demux(*readable):
            if packet.stream.index in silent:
                with contextlib.suppress(av.FFmpegError):
                    if any(isinstance(frame, av.AudioFrame) and _is_audible(frame) for frame in packet.decode()):
                        silent.remove(packet.stream.index)
            if not silent:
                break
    return [track for track in readable if track.index not in silent]


def _is_audible(frame: av.AudioFrame) -> bool:
    return any(np.abs(part.to_ndarray()).max() > _AUDIBLE for part in av.AudioResampler("flt").resample(frame))


def _name(tracks: list[av.AudioStream], track: av.AudioStream) -> str:
    label = track.metadata.get("title") or track.metadata.get("language", "und")
    return f"{tracks.index(track) + 1}" + ("" if label == "und" else f" ({quoted(label)})")
