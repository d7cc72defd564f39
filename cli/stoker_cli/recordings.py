"""The recordings that `stoker transcribe` is given, and where their transcripts go."""

import contextlib
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import urlsplit

import typer

from stoker import Stoker
from stoker_cli import options
from stoker_cli.views.bar import Bar
from stoker_schemas.addresses import is_address

# Of the files in a folder. One that is named can have any ending.
_ENDINGS = {
    *("3gp", "aac", "ac3", "aif", "aifc", "aiff", "amr", "ape", "au", "avi", "caf", "flac", "flv", "m2ts", "m4a"),
    *("m4b", "m4v", "mka", "mkv", "mov", "mp2", "mp3", "mp4", "mpeg", "mpg", "mpga", "mts", "oga", "ogg", "ogv"),
    *("opus", "wav", "weba", "webm", "wma", "wmv", "wv"),
}


class Recording(NamedTuple):
    source: str
    """A path, an address or `-`."""
    name: Path
    """Relative to the folder that it was found in."""

    @property
    def is_local(self) -> bool:
        return self.source != "-" and not is_address(self.source)

    def file_id(self, client: Stoker) -> str:
        if is_address(self.source):
            return self.source
        with contextlib.closing(Bar("Uploading")) as bar, contextlib.ExitStack() as stack:
            path = self.source
            if not self.is_local:
                # An upload may have to be sent twice, and a recording need not fit in memory.
                copy = stack.enter_context(tempfile.NamedTemporaryFile())
                shutil.copyfileobj(sys.stdin.buffer, copy)
                copy.flush()
                path = copy.name
            file = client.upload(path, self.name.name, lambda sent, size: bar.show(sent, size, f"{sent / 1e6:.0f} MB"))
            return file.id


def find_recordings(arguments: list[str]) -> list[Recording]:
    found: list[Recording] = []
    for argument in arguments:
        path = Path(argument)
        if argument == "-":
            found.append(Recording(argument, Path("stdin")))
        elif is_address(argument):
            found.append(Recording(argument, Path(PurePosixPath(urlsplit(argument).path).name or "recording")))
        elif path.is_dir():
            found += _in_folder(path)
        elif path.exists():
            found.append(Recording(str(path), Path(path.name)))
        else:
            raise typer.BadParameter(f"File {argument!r} does not exist.")
    return list({recording.source: recording for recording in found}.values())


def transcript_paths(recordings: list[Recording], ending: str, folder: Path | None) -> list[Path]:
    """Makes their folders, and refuses now what could not be written later."""
    if folder and (folder == options.DASH or folder.is_file()):
        raise typer.BadParameter("Several recordings need a folder.", param_hint="--output")
    places = [folder / one.name if folder else Path(one.source) if one.is_local else one.name for one in recordings]
    stems = Counter(place.with_suffix("") for place in places)
    # talk.mp3 and talk.wav keep their endings.
    paths = [
        Path(f"{place if stems[place.with_suffix('')] > 1 else place.with_suffix('')}.{ending}") for place in places
    ]
    [(path, count)] = Counter(paths).most_common(1)
    if count > 1:
        raise typer.BadParameter(f"Two recordings would both be written to {path}.", param_hint="--output")
    for path, recording in zip(paths, recordings, strict=True):
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
        options.writable(path, Path(recording.source))
    return paths


def _in_folder(folder: Path) -> list[Recording]:
    names = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    # Hidden files include the ._ copies that macOS leaves.
    shown = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    recordings = [Recording(str(folder / name), name) for name in shown if name.suffix[1:].lower() in _ENDINGS]
    if not recordings:
        raise typer.BadParameter(f"{folder} has no audio or video files.")
    return recordings
