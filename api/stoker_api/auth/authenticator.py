"""Works out who sent a request, and whether they may still act."""

import re
from dataclasses import replace

from starlette.requests import HTTPConnection

from stoker_api.auth.caller import Caller
from stoker_api.auth.keys import ANONYMOUS_KEY, TOKEN_PREFIX, KeyCache
from stoker_api.auth.local_only import check_local
from stoker_api.auth.signed_urls import UrlSigner
from stoker_schemas.access import Scope
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_store.redis.throttle import Allowance, Throttle
from stoker_store.tokens import Tokens

_CANCEL_ONE_JOB = re.compile(r"/v1/(jobs|responses)/[^/]+/cancel")
_FLEET_READS = re.compile(r"/v1/(me|pools|workers|tenants|history(/workers)?)")
_FILE_CONTENT = re.compile(r"/v1/files/\w+/content")


class Authenticator:
    def __init__(
        self, keys: KeyCache, signer: UrlSigner, throttle: Throttle, tokens: Tokens, settings: Settings
    ) -> None:
        self._keys = keys
        self._tokens = tokens
        self._signer = signer
        self._throttle = throttle
        self._settings = settings

    async def authenticate(self, request: HTTPConnection) -> Caller | None:
        """Also counts the request against its tenant's rate. None for a signed URL."""
        await self._keys.load()
        await self._signer.load()
        headers, method, path = request.headers, request.scope.get("method"), request.scope["path"]
        query = request.query_params if request.scope["query_string"] else {}
        if "signature" in query and method == "GET" and _FILE_CONTENT.fullmatch(path):
            # The route checks the signature, counts the download, and asks for no caller.
            return None
        if "token" in query and not query["token"].startswith(TOKEN_PREFIX):
            message = "token: Takes a token from POST /v1/tokens. A key never goes in a URL."
            raise Failure(Code.UNAUTHORIZED, message, "token")
        credential = _bearer(headers.get("authorization", "")) or headers.get("x-api-key") or query.get("token", "")
        grant = None
        if credential.startswith(TOKEN_PREFIX):
            key, grant = await self._keys.verify_token(credential)
        elif credential and (found := await self._keys.find(credential)):
            key = found
        elif self._keys.keyless:
            # OpenAI's clients insist on sending some key, so one that is unknown counts as none.
            check_local(request, self._settings)
            key = ANONYMOUS_KEY
        elif credential:
            raise Failure(Code.UNAUTHORIZED, "The API key is unknown or revoked.")
        else:
            raise Failure(Code.UNAUTHORIZED, "Send an API key as `Authorization: Bearer KEY`.")
        await self.count(key.tenant, _allowance(method, path))
        return Caller(key, grant, headers.get("traceparent"))

    async def count(self, tenant: str, allowance: Allowance) -> None:
        """Raises `Failure` if the tenant is over its rate."""
        await self._throttle.admit(tenant, allowance)

    def authorize(self, caller: Caller, scope: Scope | None, job_id: str | None = None) -> None:
        """With no scope, no browser token will do. A connection can outlive its key, so that is checked again."""
        if not self._keys.is_valid(caller.key):
            raise Failure(Code.UNAUTHORIZED, "The key has been revoked.")
        if caller.grant and not caller.grant.allows(scope, job_id):
            raise Failure(Code.FORBIDDEN, "This browser token does not allow that.")

    async def authorize_for_job(self, caller: Caller, scope: Scope | None, job_id: str | None) -> None:
        """The same, where a token may also read and cancel a job that it submitted."""
        grant = caller.grant
        if grant and grant.submit and job_id and await self._tokens.owns_job(grant.submit.token_id, job_id):
            caller = replace(caller, grant=replace(grant, scopes=["read", "cancel"], job_ids=[job_id]))
        self.authorize(caller, scope, job_id)


def authenticator_of(connection: HTTPConnection) -> Authenticator:
    """It needs the database, so it is made when the app starts: after the middleware and the routes."""
    authenticator: Authenticator = connection.app.state.authenticator
    return authenticator


def _allowance(method: str | None, path: str) -> Allowance:
    """A tenant whose submits have used up its requests must still be able to watch and to stop them."""
    if method == "GET" and _FLEET_READS.fullmatch(path):
        return "fleet reads"
    if method == "POST" and path == "/v1/jobs/cancel":
        return "bulk cancels"
    return "cancels" if method == "POST" and _CANCEL_ONE_JOB.fullmatch(path) else "requests"


def _bearer(authorization: str) -> str:
    scheme, _, credential = authorization.partition(" ")
    return credential.strip() if scheme.lower() == "bearer" else ""
