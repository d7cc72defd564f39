"""Opens a recording by its content, and tells whether all of it is there."""

import contextlib
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer

from stoker_schemas.errors import Code, Failure, refused_option

# FFmpeg also reads playlists and scripts, which open other files and URLs. These formats hold their own sound.
_FORMATS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dss,dts,dv,eac3,flac,flv,ircam,loas,matroska,mov,mp3,mpc,mpc8,mpeg,mpegts,"
    "mxf,nistsphere,nut,ogg,oma,qcp,rm,sox,tak,truehd,tta,voc,w64,wav,wtv,wv"
)
_PLAYLIST = re.compile(
    rb"#EXTM3U|ffconcat version|\[playlist\]|<MPD|<asx|<smil|<\?wpl|<playlist|\Av=0\r?\n|\A\s*\w+://", re.IGNORECASE
)
# The length of other formats is a guess from the bit rate, or is worked out from what is left of the file.
_STATE_THEIR_LENGTH = {"aiff", "asf", "avi", "caf", "flac", "matroska", "mov", "mp3"}
_OGG_PAGE_BYTES = 2**16


@contextlib.contextmanager
def nameless(path: Path) -> Iterator[BinaryIO]:
    """Opened by descriptor, the file has no name for FFmpeg to guess from or to resolve others against."""
    with path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as file:
        yield file


def unreadable(reason: str) -> Failure:
    return refused_option("file_id", reason, Code.UNREADABLE_FILE)


def open_media(file: BinaryIO, track: int | None = None) -> tuple[InputContainer, av.AudioStream]:
    """Audio tracks count from 1. The default is the main one."""
    head = file.read(4096)
    file.seek(0)
    if not head:
        raise unreadable("The file is empty.")
    try:
        options = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
        container = av.open(file, "r", container_options=options, metadata_errors="replace")
    except (av.FFmpegError, OSError):
        if _PLAYLIST.search(head):
            raise unreadable("The file is a playlist that names other files. Upload the recording itself.") from None
        if head[4:8] == b"ftyp":
            raise unreadable("The MP4 file has no readable index. It was probably cut off before its end.") from None
        raise unreadable("The file is not audio or video in a known format.") from None
    tracks = container.streams.audio
    if track and tracks and track > len(tracks):
        container.close()
        raise refused_option("track", f"The file's last audio track is {len(tracks)} (got {track}).")
    stream = tracks[track - 1] if track and tracks else container.streams.best("audio") or next(iter(tracks), None)
    if not isinstance(stream, av.AudioStream) or not stream.codec_context:
        container.close()
        raise unreadable("The file's audio is in an unknown codec." if stream else "The file has no audio track.")
    return container, stream


def stated_seconds(container: InputContainer, stream: av.AudioStream) -> float | None:
    """The length of the audio, if the file records it."""
    name = container.format.name.split(",")[0]
    # An MP3 records its length in the header that also sets its start time.
    if name not in _STATE_THEIR_LENGTH or (name == "mp3" and not stream.start_time):
        return None
    if stream.duration and stream.time_base and name != "matroska":
        return float(stream.duration * stream.time_base)
    if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        return int(tag[1]) * 3600 + int(tag[2]) * 60 + float(tag[3]) - (container.start_time or 0) / av.time_base
    return None


def lacks_its_end(file: BinaryIO, size: int) -> bool:
    """For WAV and Ogg, whose length FFmpeg quietly fits to the bytes that are there."""
    file.seek(0)
    head = file.read(8)
    if head.startswith(b"RIFF"):
        stated: int = struct.unpack("<I", head[4:])[0]
        # A recorder that cannot seek back leaves a huge placeholder here.
        return size + 1024 < stated < 0x7FFF0000
    if head.startswith(b"OggS"):
        file.seek(max(0, size - _OGG_PAGE_BYTES))
        page = file.read().rpartition(b"OggS\0")[2]
        # Live recorders may leave out the end-of-stream flag, so only a partial page counts.
        return len(page) < 22 or len(page) < 22 + page[21] + sum(page[22 : 22 + page[21]])
    return False
