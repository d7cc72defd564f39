"""The bytes of files, in a folder or a bucket."""

import asyncio
import contextlib
import os
import secrets
import tempfile
from collections.abc import AsyncIterator, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from obstore.exceptions import BaseError
from obstore.store import AzureStore, GCSStore, LocalStore, S3Store

from stoker_schemas.errors import Code, Failure

if TYPE_CHECKING:
    from obstore.store import ClientConfig

DEFAULT_FOLDER = ".stoker/files"

_CHUNK_BYTES = 2**20
# S3 takes at most 10,000 parts, so this allows for 80 GB.
_PART_BYTES = 8 * 2**20

_Span = tuple[int, int] | None


class Unreadable(Failure):
    """A read failed, for a reason that may lie with the store or with this one file."""

    def __init__(self, failure: Failure, file_id: str, span: _Span) -> None:
        super().__init__(failure.code, failure.message)
        self.file_id = file_id
        self.span = span


class Blobs:
    def __init__(self, url: str | None) -> None:
        self._url = url or DEFAULT_FOLDER
        self._folder = None if "://" in self._url else Path(self._url).absolute()

    @cached_property
    def _store(self) -> LocalStore | S3Store | GCSStore | AzureStore:
        if self._folder:
            return LocalStore(self._folder, mkdir=True)
        if self._url.startswith("gs://"):
            return GCSStore.from_url(self._url, client_options=_client_options("GOOGLE"))
        if self._url.startswith("az://"):
            return AzureStore.from_url(self._url, client_options=_client_options("AZURE"))
        return s3_store(self._url)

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
                    path = self._folder / _key(file_id)
                    await asyncio.to_thread(sync_to_disk, path, path.parent, self._folder)
        except Exception as error:
            raise (raised or [error])[0] from None
        return size

    async def read(self, file_id: str, span: _Span = None) -> AsyncIterator[bytes]:
        """Raises before the first chunk if the file cannot be opened."""
        with _reading(file_id, span):
            found = await self._store.get_async(_key(file_id), options={"range": span} if span else {})
        if span and (size := found.meta["size"]) < span[1]:
            raise Failure(Code.FILE_NOT_FOUND, f"{file_id} has been cut short: the file store has only {size} bytes.")

        async def chunks() -> AsyncIterator[bytes]:
            with _reading(file_id, span):
                async for chunk in found.stream(_CHUNK_BYTES):
                    yield bytes(chunk)

        return chunks()

    async def is_outage(self, failure: Failure) -> bool:
        """Whether waiting may mend it. It will not for a file that stays unreadable while the store works.

        S3, for one, answers 403 both to a key that has expired and, without the right to list, for a missing file.
        """
        if not isinstance(failure, Unreadable):
            return failure.code.status == 503 and not failure.lasting
        try:
            await self.probe()
        except Failure:
            return True
        try:
            await self._read_through(failure.file_id, failure.span)
        except Failure:
            return False
        # The outage has just ended.
        return True

    async def probe(self) -> None:
        """Writes, reads and erases a file of its own. Raises `Failure` unless all three work."""
        file_id = f"probe_{secrets.token_hex(8)}"
        with _explaining(file_id):
            await self._store.put_async(_key(file_id), b"probe")
        try:
            await self._read_through(file_id)
        finally:
            await self.erase(file_id)

    async def _read_through(self, file_id: str, span: _Span = None) -> None:
        async for _ in await self.read(file_id, span):
            pass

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


def s3_store(url: str) -> S3Store:
    # Files go one at a time anyway, and some servers have no bulk delete.
    return S3Store.from_url(url, client_options=_client_options("AWS"), disable_bulk_delete=True)


def _key(file_id: str) -> str:
    return f"{file_id[-2:]}/{file_id}"


def _client_options(vendor: str) -> "ClientConfig":
    plain = os.environ.get(f"{vendor}_ALLOW_HTTP", "").lower() in ("1", "true")
    # By default a whole download gets 30 s.
    return {"timeout": "1d", "read_timeout": "60s", "allow_http": plain}


def sync_to_disk(*paths: Path) -> None:
    for target in paths:
        descriptor = os.open(target, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def _reading(file_id: str, span: _Span) -> Iterator[None]:
    try:
        with _explaining(file_id):
            yield
    except Failure as failure:
        if failure.code is Code.FILES_UNAVAILABLE:
            raise Unreadable(failure, file_id, span) from failure
        raise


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
