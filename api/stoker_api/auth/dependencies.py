"""Which callers may use a route. A route names its callers by the type of its first parameter."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends
from starlette.requests import HTTPConnection

from stoker_api.auth.authenticator import authenticator_of
from stoker_api.auth.caller import Caller
from stoker_schemas.access import Role, Scope
from stoker_schemas.errors import Code, Failure

Identify = Callable[[HTTPConnection], Awaitable[Caller]]

_USERS = (Role.TENANT, Role.ADMIN)


def _with_role(*roles: Role, scope: Scope | None = None, each_op_is_checked: bool = False) -> Identify:
    async def identify(connection: HTTPConnection) -> Caller:
        caller: Caller = connection.scope["caller"]
        if caller.key.role not in roles:
            raise Failure(Code.FORBIDDEN, f"This needs a key with role {' or '.join(roles)} (got {caller.key.role}).")
        if not each_op_is_checked:
            await authenticator_of(connection).authorize_for_job(caller, scope, connection.path_params.get("job_id"))
        return caller

    return identify


key_holder = _with_role(*_USERS)
KeyHolder = Annotated[Caller, Depends(key_holder)]
# These four also accept a browser token that has the scope.
Reader = Annotated[Caller, Depends(_with_role(*_USERS, scope="read"))]
Canceller = Annotated[Caller, Depends(_with_role(*_USERS, scope="cancel"))]
Uploader = Annotated[Caller, Depends(_with_role(*_USERS, scope="upload"))]
JobSender = Annotated[Caller, Depends(_with_role(*_USERS, scope="submit"))]
# Any browser token may connect, since the socket checks each op.
SocketUser = Annotated[Caller, Depends(_with_role(*_USERS, each_op_is_checked=True))]
Admin = Annotated[Caller, Depends(_with_role(Role.ADMIN))]
MetricsReader = Annotated[Caller, Depends(_with_role(Role.ADMIN, Role.METRICS))]
AnyKey = Annotated[Caller, Depends(_with_role(*Role))]
