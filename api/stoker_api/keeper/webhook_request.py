"""One signed request to a webhook's receiver, to the Standard Webhooks specification."""

import base64
import hmac
import tempfile
import time
from collections.abc import AsyncIterator, Sequence

_CHUNK_BYTES = 2**16


class Undeliverable(Exception):
    """Trying again cannot help."""


class SignedBody:
    """An event and its headers. All but a small one waits on disk, since its receiver may be slow to read it."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_CHUNK_BYTES)  # noqa: SIM115
        self.size = 0
        self.headers: dict[str, str] = {}

    def write(self, job_id: str, event: bytes, keys: Sequence[bytes]) -> None:
        now = str(int(time.time()))
        signatures = []
        for key in keys:
            signature = hmac.new(key, f"{job_id}.{now}.".encode(), "sha256")
            signature.update(event)
            signatures.append(f"v1,{base64.b64encode(signature.digest()).decode()}")
        if len(event) > _CHUNK_BYTES:
            self._file.rollover()
        self.size = self._file.write(event)
        self.headers = {
            "webhook-id": job_id,
            "webhook-timestamp": now,
            "webhook-signature": " ".join(signatures),
            "Content-Type": "application/json",
            "Content-Length": str(self.size),
        }

    async def chunks(self) -> AsyncIterator[bytes]:
        self._file.seek(0)
        while chunk := self._file.read(_CHUNK_BYTES):
            yield chunk

    def close(self) -> None:
        self._file.close()
