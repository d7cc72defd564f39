"""The URLs in a job: signed, expiring ones for its files, and its own. They are made on each read, and never stored."""

import copy
import hmac
import math
import time
from typing import Self

from stoker_schemas.codec import Json, dumps, loads
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_schemas.kinds import may_have_files, with_urls
from stoker_store.files.records import Files
from stoker_store.redis.entries import Entry


class UrlSigner:
    def __init__(self, files: Files, settings: Settings) -> None:
        self._files = files
        self._seconds = settings.signed_url_seconds
        self._base = (settings.public_url or settings.api_url).rstrip("/")
        self._prefix = settings.path_prefix
        self._key = b""

    async def load(self) -> None:
        """Call before anything else. The key is in Postgres, so that every replica has the same one."""
        self._key = self._key or await self._files.signing_key()

    def lasting(self, seconds: float) -> Self:
        """One whose URLs work for at least this long."""
        longer = copy.copy(self)
        longer._seconds = max(self._seconds, math.ceil(seconds))
        return longer

    def url(self, file_id: str) -> str:
        # The same for a whole period, so that a browser can cache the file.
        expires = (int(time.time()) // self._seconds + 2) * self._seconds
        return f"{self._base}/v1/files/{file_id}/content?expires={expires}&signature={self._sign(file_id, expires)}"

    def check(self, file_id: str, expires: int, signature: str) -> None:
        if not hmac.compare_digest(self._sign(file_id, expires).encode(), signature.encode()):
            raise Failure(Code.BAD_SIGNATURE, "The URL's signature is wrong.", "signature")
        if expires < time.time():
            raise Failure(Code.BAD_SIGNATURE, "The URL has expired. Read the job or the file again for a new one.")

    def job(self, job: Json) -> Json:
        """Give each output file of a job, or of a progress event, its `url`, and a job's `urls` the path prefix."""
        job = with_urls(job, self.url)
        return job | {"urls": self._prefixed(job["urls"])} if self._prefix and "urls" in job else job

    def entry(self, entry: Entry) -> Entry:
        if may_have_files(entry.json):
            event = loads(entry.json)
            return entry._replace(json=dumps(event | {"data": self.job(event["data"])}))
        # A result can be large, so only the `urls` are decoded.
        if self._prefix and (start := entry.json.rfind(f'{{"self":"/v1/jobs/{entry.job_id}",')) >= 0:
            end = entry.json.index("}", start) + 1
            urls = dumps(self._prefixed(loads(entry.json[start:end])))
            return entry._replace(json=entry.json[:start] + urls + entry.json[end:])
        return entry

    def _prefixed(self, paths: Json) -> Json:
        return {name: self._prefix + path for name, path in paths.items()}

    def _sign(self, file_id: str, expires: int) -> str:
        return hmac.digest(self._key, f"{expires} {file_id}".encode(), "sha256")[:20].hex()
