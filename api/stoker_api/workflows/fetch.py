"""Copies a file that a job names by its address into the file store."""

import asyncio
import contextlib
import mimetypes
from collections.abc import AsyncIterator
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

import httpx
from obstore.exceptions import BaseError

from stoker_api.http.outbound import GuardedClient, PrivateAddress
from stoker_schemas.addresses import is_within
from stoker_schemas.base import quoted
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_store.files.blobs import s3_store
from stoker_store.files.records import Draft, Files
from stoker_store.jobs.rows import JobRow

_MOST_REDIRECTS = 5
_PAUSES = (0.5, 2)
_CHUNK_BYTES = 2**20


class _Refused(Exception):
    """Trying again cannot help."""


class _Unavailable(Exception):
    pass


class Fetcher:
    def __init__(self, files: Files, settings: Settings) -> None:
        self._files = files
        self._settings = settings
        self._client = GuardedClient(settings.input_networks)

    async def fetch(self, job: JobRow, option: str, address: str) -> str:
        """Returns the id of a file that lives as long as the job. Raises `Failure`."""
        seconds = self._settings.limits.max_fetch_seconds
        try:
            async with asyncio.timeout(seconds):
                draft = await self._copy(job.tenant, address)
        except TimeoutError:
            raise _failed(option, address, f"It took over {seconds:g} s (limits.max_fetch_seconds).") from None
        except (_Refused, _Unavailable) as error:
            raise _failed(option, address, str(error)) from None
        name = PurePosixPath(unquote(urlsplit(address).path)).name or draft.id
        media_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
        return (await self._files.publish(draft, name, media_type, "user_data", made_by=job)).id

    async def _copy(self, tenant: str, address: str) -> Draft:
        for pause in _PAUSES:
            with contextlib.suppress(_Unavailable):
                return await self._copy_once(tenant, address)
            await asyncio.sleep(pause)
        return await self._copy_once(tenant, address)

    async def _copy_once(self, tenant: str, address: str) -> Draft:
        try:
            async with (
                self._from_s3(address) if address.startswith("s3://") else self._from_web(tenant, address) as chunks
            ):
                return await self._files.write(tenant, self._bounded(chunks))
        except PrivateAddress:
            raise _Refused("It leads to a private address, and input_networks does not allow that.") from None
        except (httpx.InvalidURL, ValueError):
            raise _Refused("The address, or the server's answer, is malformed.") from None
        except FileNotFoundError:
            raise _Refused("The bucket has no such object.") from None
        except BaseError as error:
            # Its message would show the operator's endpoint.
            raise _Refused(f"The bucket could not be read: {type(error).__name__}.") from None
        except (httpx.HTTPError, OSError) as error:
            raise _Unavailable(f"The server could not be reached, or broke off: {type(error).__name__}.") from None

    @contextlib.asynccontextmanager
    async def _from_web(self, tenant: str, address: str) -> AsyncIterator[AsyncIterator[bytes]]:
        url = httpx.URL(address)
        for _ in range(1 + _MOST_REDIRECTS):
            async with self._client.stream("GET", url, {"Accept-Encoding": "identity"}) as answer:
                if answer.status_code == httpx.codes.OK:
                    self._check_size(int(answer.headers.get("content-length", 0)))
                    # A small compressed chunk could grow past any limit before it was counted.
                    if answer.headers.get("content-encoding", "identity").lower() != "identity":
                        raise _Refused("The server sent it compressed, though it was asked not to.")
                    yield answer.aiter_raw()
                    return
            if not answer.has_redirect_location:
                may_pass = answer.is_server_error or answer.status_code == httpx.codes.TOO_MANY_REQUESTS
                raise (_Unavailable if may_pass else _Refused)(f"The server answered {answer.status_code}.")
            url = url.join(answer.headers["location"])
            if url.scheme == "s3" or not is_within(str(url), self._settings.tenant(tenant).input_prefixes):
                raise _Refused(f"It redirects to {_shown(str(url))}, outside tenants.{tenant}.input_prefixes.")
        raise _Refused(f"It redirects more than {_MOST_REDIRECTS} times.")

    @contextlib.asynccontextmanager
    async def _from_s3(self, address: str) -> AsyncIterator[AsyncIterator[bytes]]:
        bucket, _, key = address.removeprefix("s3://").partition("/")
        found = await s3_store(f"s3://{bucket}").get_async(key)
        self._check_size(found.meta["size"])
        yield (bytes(chunk) async for chunk in found.stream(_CHUNK_BYTES))

    async def _bounded(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in chunks:
            self._check_size(size := size + len(chunk))
            yield chunk

    def _check_size(self, size: int) -> None:
        if size > (most := self._settings.limits.max_upload_bytes):
            raise _Refused(f"It has more than {most} bytes (limits.max_upload_bytes).")


def _shown(address: str) -> str:
    """A query may hold a signature."""
    return quoted(address.partition("?")[0])


def _failed(option: str, address: str, why: str) -> Failure:
    return Failure(
        Code.FETCH_FAILED, f"input.{option}: {_shown(address)} could not be fetched. {why}", f"input.{option}"
    )
