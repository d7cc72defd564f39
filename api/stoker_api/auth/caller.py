"""Who sent a request."""

import time
from dataclasses import dataclass

from stoker_schemas.access import Role, Scope, SubmitGrant
from stoker_store.keys import KeyRow


@dataclass(frozen=True, slots=True)
class Grant:
    """What a browser token may do, of all that its key may."""

    key_id: str
    scopes: list[Scope]
    job_ids: list[str] | None
    expires: int
    submit: SubmitGrant | None = None

    def allows(self, scope: Scope | None, job_id: str | None) -> bool:
        covered = scope in ("upload", "submit") or self.job_ids is None or job_id in self.job_ids
        return scope in self.scopes and covered and time.time() < self.expires


@dataclass(slots=True)
class Caller:
    key: KeyRow
    grant: Grant | None
    """Set if it sent a browser token, and not the key itself."""
    traceparent: str | None

    @property
    def tenant(self) -> str:
        return self.key.tenant

    @property
    def admin(self) -> bool:
        return self.key.role == Role.ADMIN

    @property
    def submit_grant(self) -> SubmitGrant | None:
        return self.grant.submit if self.grant else None
