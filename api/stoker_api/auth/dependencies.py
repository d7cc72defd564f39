"""Who is asking, and which routes are theirs. A route names its callers by the type of its first parameter."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends
from starlette.requests import HTTPConnection

from stoker_api.auth.keys import Grant
from stoker_api.jobs.submit import Sender
from stoker_api.models.catalog import Catalog
from stoker_api.state import Service
from stoker_schemas.access import Role, Scope
from stoker_schemas.errors import Code, Failure
from stoker_store.keys import KeyRow

Identify = Callable[[HTTPConnection], Awaitable["Caller"]]

_USERS = (Role.TENANT, Role.ADMIN)


class Caller:
    __slots__ = ("desk", "grant", "key", "service", "tenant", "traceparent")

    def __init__(self, service: Service, key: KeyRow, grant: Grant | None, traceparent: str | None) -> None:
        self.service, self.desk, self.key, self.tenant = service, service.desk, key, key.tenant
        self.grant, self.traceparent = grant, traceparent

    @property
    def admin(self) -> bool:
        return self.key.role == Role.ADMIN

    @property
    def catalog(self) -> Catalog:
        return self.desk.intake.catalog_of(self.tenant)

    @property
    def sender(self) -> Sender:
        return Sender(self.tenant, self.admin, self.traceparent)

    def require(self, scope: Scope | None, job_id: str | None = None) -> None:
        """With no scope, no browser token will do."""
        if not self.service.keyring.holds(self.key):
            raise Failure(Code.UNAUTHORIZED, "The key has been revoked.")
        if self.grant and not self.grant.allows(scope, job_id):
            raise Failure(Code.FORBIDDEN, "This browser token does not allow that.")


def _of(*roles: Role, scope: Scope | None = None, each_op_is_checked: bool = False) -> Identify:
    async def identify(connection: HTTPConnection) -> Caller:
        caller: Caller = connection.scope["caller"]
        if caller.key.role not in roles:
            raise Failure(Code.FORBIDDEN, f"This needs a key with role {' or '.join(roles)} (got {caller.key.role}).")
        if not each_op_is_checked:
            caller.require(scope, connection.path_params.get("job_id"))
        return caller

    return identify


key_holder = _of(*_USERS)
Asking = Annotated[Caller, Depends(key_holder)]
Reading = Annotated[Caller, Depends(_of(*_USERS, scope="read"))]
Cancelling = Annotated[Caller, Depends(_of(*_USERS, scope="cancel"))]
Uploading = Annotated[Caller, Depends(_of(*_USERS, scope="upload"))]
Conversing = Annotated[Caller, Depends(_of(*_USERS, each_op_is_checked=True))]
Admin = Annotated[Caller, Depends(_of(Role.ADMIN))]
Observing = Annotated[Caller, Depends(_of(Role.ADMIN, Role.METRICS))]
AnyKey = Annotated[Caller, Depends(_of(*Role))]
