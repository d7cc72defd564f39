"""Which keys and browser tokens are good. A copy of the keys is held here, and read again every second."""

import base64
import hmac
import secrets
import time
from dataclasses import replace
from typing import Any

from stoker_api.auth.caller import Grant
from stoker_schemas.access import DEFAULT_TENANT, Role, SubmitGrant, TokenRequest
from stoker_schemas.codec import dumps, loads
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_store.files.records import Files
from stoker_store.keys import KeyRow, Keys, key_hash
from stoker_store.postgres.grouping import Grouper

TOKEN_PREFIX = "stt_"
# Every caller has this one until the first key is made.
ANONYMOUS_KEY = KeyRow("open", "", DEFAULT_TENANT, Role.ADMIN)


class KeyCache:
    def __init__(self, keys: Keys, files: Files, settings: Settings) -> None:
        self._keys = keys
        self._files = files
        self._secret = b""
        # Its id depends on the key, so that changing the key ends its tokens.
        hashed = key_hash(settings.admin_key) if settings.admin_key else None
        self._configured = [KeyRow(key_hash(hashed)[:12], hashed, DEFAULT_TENANT, Role.ADMIN)] if hashed else []
        self._by_id: dict[str, KeyRow] = {}
        self._by_hash: dict[str, KeyRow] = {}
        self._refresh = Grouper(self._read)

    @property
    def keyless(self) -> bool:
        """No key has ever been made."""
        return ANONYMOUS_KEY.id in self._by_id

    async def load(self) -> None:
        if not self._secret:
            await self.refresh()

    async def refresh(self) -> None:
        await self._refresh(None)

    def tenants(self) -> set[str]:
        return {key.tenant for key in self._by_id.values()}

    def is_valid(self, key: KeyRow) -> bool:
        return key.id in self._by_id

    async def find(self, key: str) -> KeyRow | None:
        # A key that was made a moment ago works at once.
        if (hashed := key_hash(key)) not in self._by_hash and key.startswith("stk_"):
            await self.refresh()
        return self._by_hash.get(hashed)

    def issue_token(self, key: KeyRow, request: TokenRequest) -> tuple[str, int]:
        expires = int(time.time()) + request.ttl_seconds + 1
        body = _encoded([key.id, request.scopes, None if request.all_jobs else request.job_ids, expires])
        if "submit" in request.scopes:
            # In a part of its own, so that a release that cannot enforce it finds the signature wrong.
            body += "." + _encoded([secrets.token_hex(12), request.models, request.max_jobs, request.file_ids, expires])
        return f"{TOKEN_PREFIX}{body}.{self._sign(body)}", expires

    async def verify_token(self, token: str) -> tuple[KeyRow, Grant]:
        body, _, signature = token.removeprefix(TOKEN_PREFIX).rpartition(".")
        if not (token.isascii() and hmac.compare_digest(signature, self._sign(body))):
            raise Failure(Code.UNAUTHORIZED, "The token is not one that POST /v1/tokens made.")
        claims, _, submit_claims = body.partition(".")
        grant = Grant(*_decoded(claims))
        if submit_claims:
            grant = replace(grant, submit=SubmitGrant(*_decoded(submit_claims)))
        if time.time() >= grant.expires:
            raise Failure(Code.UNAUTHORIZED, "The token has expired.")
        if grant.key_id not in self._by_id:
            await self.refresh()
        if (key := self._by_id.get(grant.key_id)) is None:
            raise Failure(Code.UNAUTHORIZED, "The key that made this token has been revoked.")
        return key, grant

    def _sign(self, body: str) -> str:
        return hmac.digest(self._secret, f"token {body}".encode(), "sha256")[:20].hex()

    async def _read(self, waiters: list[None]) -> list[None]:
        secret = self._secret or await self._files.signing_key()
        all_keys = [*self._configured, *await self._keys.all()]
        self._by_hash = {key.hash: key for key in all_keys if key.revoked_at is None}
        self._by_id = {key.id: key for key in (self._by_hash.values() if all_keys else [ANONYMOUS_KEY])}
        self._secret = secret
        return waiters


def _encoded(claims: list[Any]) -> str:
    return base64.urlsafe_b64encode(dumps(claims).encode()).decode().rstrip("=")


def _decoded(part: str) -> Any:
    return loads(base64.urlsafe_b64decode(part + "=="))
