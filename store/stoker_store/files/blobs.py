"""The bytes of files, in a folder or a bucket."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import AsyncIterator, Iterator
from functools import cached_property
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from stoker_schemas.errors import Code, Failure

DEFAULT_FOLDER = ".stoker/files"

_CHUNK_BYTES = 2**20
# S3 takes at most 10,000 parts, so this allows for 80 GB.
_PART_BYTES = 8 * 2**20


class Blobs:
    def __init__(self, url: str | None) -> None:
        self._url = url or DEFAULT_FOLDER
        self._folder = None if self._url.startswith("s3://") else Path(self._url).absolute()

    @cached_property
    def _store(self) -> LocalStore | S3Store:
        if self._folder:
            return LocalStore(self._folder, mkdir=True)
        # By default a whole download gets 30 s.
        plain = os.environ.get("AWS_ALLOW_HTTP", "").lower() in ("1", "true")
        return S3Store.from_url(self._url, client_options={"timeout": "1d", "read_timeout": "60s", "allow_http": plain})

    async def write(self, file_id: str, chunks: AsyncIterator[bytes]) -> int:
        """Returns the size once the bytes are safe. An error from `chunks` comes out as it is."""
        size = 0
        raised: list[Exception] = []

        async def counted() -> AsyncIterator[bytes]:
            nonlocal size
            try:
                async for chunk in chunks:
                    size += len(chunk)
                    yield chunk
            except Exception as error:
                raised.append(error)
                raise

        try:
            with _explaining(file_id):
                await self._store.put_async(_key(file_id), counted(), chunk_size=_PART_BYTES, max_concurrency=2)
                if self._folder:
                    await asyncio.to_thread(_sync, self._folder / _key(file_id))
        except Exception as error:
            raise (raised or [error])[0] from None
        return size

    async def read(self, file_id: str, span: tuple[int, int] | None = None) -> AsyncIterator[bytes]:
        """Raises before the first chunk if the file cannot be opened."""
        with _explaining(file_id):
            found = await self._store.get_async(_key(file_id), options={"range": span} if span else {})
        return (bytes(chunk) async for chunk in found.stream(_CHUNK_BYTES))

    @contextlib.asynccontextmanager
    async def local(self, file_id: str) -> AsyncIterator[Path]:
        if self._folder:
            with _explaining(file_id):
                (self._folder / _key(file_id)).stat()
            yield self._folder / _key(file_id)
            return
        with tempfile.NamedTemporaryFile(prefix="stoker-") as copy:
            with _explaining(file_id):
                async for chunk in await self.read(file_id):
                    await asyncio.to_thread(copy.write, chunk)
                copy.flush()
            yield Path(copy.name)

    async def erase(self, file_id: str) -> None:
        with _explaining(file_id), contextlib.suppress(FileNotFoundError):
            if self._folder:
                # What obstore was still writing when its process died.
                (self._folder / f"{_key(file_id)}#1").unlink(missing_ok=True)
            await self._store.delete_async(_key(file_id))


def _key(file_id: str) -> str:
    return f"{file_id[-2:]}/{file_id}"


def _sync(path: Path) -> None:
    for target in (path, path.parent, path.parent.parent):
        descriptor = os.open(target, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def _explaining(file_id: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        message = f"{file_id} is missing from the file store. Do the API and all workers have the same files_url?"
        raise Failure(Code.FILE_NOT_FOUND, message) from None
    except (BaseError, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise Failure(Code.FILES_UNAVAILABLE, f"The file store failed: {cause}") from error
