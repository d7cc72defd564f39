"""Files on their way to and from the API."""

import contextlib
import hashlib
import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from stoker.errors import StokerError

Source = str | os.PathLike[str] | bytes
OnProgress = Callable[[int, int], None]
"""Called with the bytes sent so far, and the total."""


class Upload(io.BufferedReader):
    """httpx rewinds it for each try."""

    def __init__(self, source: Source, filename: str | None, on_progress: OnProgress | None) -> None:
        try:
            raw: Any = io.BytesIO(source) if isinstance(source, bytes) else io.FileIO(source)
        except OSError as error:
            raise StokerError(f"Cannot read {error.filename}: {error.strerror}.") from None
        if not raw.seekable():
            with raw as pipe:
                raw = io.BytesIO(pipe.readall())
        self._size = raw.seek(0, os.SEEK_END)
        self._on_progress = on_progress
        super().__init__(raw)
        name = filename or ("upload" if isinstance(source, bytes) else Path(source).name)
        self.filename = name.encode(errors="replace").decode()

    def digest(self) -> bytes:
        self.seek(0)
        return hashlib.file_digest(self, "sha256").digest()

    def read(self, size: int | None = -1, /) -> bytes:
        chunk = super().read(size)
        if self._on_progress:
            self._on_progress(self.tell(), self._size)
        return chunk


def paths_in(value: object, place: str) -> Iterator[tuple[str, Path]]:
    """Each path at any depth of an option's value, with its place, such as `messages.0.content.1.file_id`."""
    if isinstance(value, Path):
        yield place, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            # A long list of token ids is not worth a call for each.
            if not isinstance(item, int | float | str):
                yield from paths_in(item, f"{place}.{key}")


def with_file_ids(value: Any, file_ids: Mapping[Path, str]) -> Any:
    """A copy of an input, with the id of its upload in place of each path."""
    if isinstance(value, Path):
        return file_ids[value]
    if isinstance(value, Mapping):
        return {name: with_file_ids(item, file_ids) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_file_ids(item, file_ids) for item in value]
    return value


def is_stream(path: Path) -> bool:
    """A pipe or a device. `/dev/stdout` counts as one even when it leads to a file, which may have other output."""
    return path.match("/dev/std*") or path.match("/dev/fd/*") or path.is_fifo() or path.is_char_device()


@contextlib.contextmanager
def replacing(target: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A download that fails leaves what was there. A link stays a link, and a stream is appended to."""
    path = Path(target)
    try:
        with _sent_whole(path) if is_stream(path) else _draft_of(path.resolve()) as file:
            yield file
    except OSError as error:
        raise StokerError(f"Cannot write {os.fspath(target)}: {error.strerror}.") from None


@contextlib.contextmanager
def _sent_whole(stream: Path) -> Iterator[IO[bytes]]:
    """A stream cannot take back the start of a download that is tried again."""
    with tempfile.TemporaryFile() as draft:
        yield draft
        draft.seek(0)
        with stream.open("ab") as file:
            shutil.copyfileobj(draft, file)


@contextlib.contextmanager
def _draft_of(path: Path) -> Iterator[IO[bytes]]:
    draft = Path(f"{path}.{os.getpid()}.part")
    try:
        with draft.open("wb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
