"""Tells whether two requests are tries of the same call. The clients of these dialects send no id for that."""

import hashlib
import time

from python_multipart.multipart import parse_options_header
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

from stoker_api.http.bodies import JsonRoute
from stoker_schemas.codec import dumps


class CallIdentity:
    """Made of the request's path, `Idempotency-Key` and body, which is hashed as it arrives."""

    def __init__(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        # OpenAI's SDKs number their tries. Of any other client's request, nobody knows.
        earlier_tries = headers.get("x-stainless-retry-count")
        self.is_first_try = earlier_tries == "0"
        self.is_retry = earlier_tries not in (None, "0")
        self.upload_seconds = 0.0
        """How long the body took to arrive, as a retry's will again."""
        self._began = time.monotonic()
        self._hash = hashlib.sha256(dumps([scope["path"], headers.get("idempotency-key")]).encode())
        # A form has a new random boundary each time that it is sent, so that is left out.
        kind, options = parse_options_header(headers.get("content-type"))
        self._boundary = options.get(b"boundary", b"") if kind.lower() == b"multipart/form-data" else b""
        self._tail = b""
        """The end of the last chunk, where a boundary may have begun."""

    def add(self, chunk: bytes) -> None:
        self.upload_seconds = time.monotonic() - self._began
        if self._boundary:
            *pieces, last = (self._tail + chunk).split(self._boundary)
            cut = max(0, len(last) - len(self._boundary) + 1)
            chunk, self._tail = b"".join([*pieces, last[:cut]]), last[cut:]
        self._hash.update(chunk)

    def digest(self, key_id: str) -> str:
        """What follows a form's last boundary is left out, since its reader may stop before that has arrived."""
        return hashlib.sha256(self._hash.digest() + key_id.encode()).hexdigest()


class DialectRoute(JsonRoute):
    """Leaves the request's `CallIdentity` in its scope."""

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        identity = scope["call_identity"] = CallIdentity(scope)

        async def receive_and_hash() -> Message:
            message = await receive()
            if message.get("body"):
                identity.add(message["body"])
            return message

        await super().handle(scope, receive_and_hash, send)
