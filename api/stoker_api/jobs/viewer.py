"""Who lists jobs, and how much they see of other tenants'."""

from typing import NamedTuple

from stoker_api.auth.caller import Caller
from stoker_schemas.codec import Json
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, refused
from stoker_schemas.requests import JobQuery

# Whatever is not named here stays closed, since logs, messages and warnings can quote an input.
_OPERATIONAL = (
    "id",
    "kind",
    "model",
    "model_revision",
    "status",
    "cancel_requested",
    "priority",
    "group",
    "progress",
    "queue",
    "attempt",
    "worker",
    "timings",
    "start_at",
    "created_at",
    "started_at",
    "finished_at",
    "deadline_at",
)


class Viewer(NamedTuple):
    tenant: str
    reads_others: bool = False

    @classmethod
    def of(cls, caller: Caller, query: JobQuery, settings: Settings) -> "Viewer":
        asks_for_others = query.all_tenants or query.tenant not in (None, caller.tenant)
        if asks_for_others and (caller.grant or not caller.admin):
            name = "all_tenants" if query.all_tenants else "tenant"
            raise refused(name, "Needs a key with role admin.", Code.FORBIDDEN)
        return cls(caller.tenant, settings.admins_read_jobs)

    def may_read(self, owner: str) -> bool:
        return owner == self.tenant or self.reads_others

    def shown(self, job: Json, owner: str) -> Json:
        if owner == self.tenant:
            return job
        if self.reads_others:
            return job | {"tenant": owner, "urls": {}}
        error = job["error"] and {name: job["error"][name] for name in ("code", "type")} | {"message": ""}
        return {name: job[name] for name in _OPERATIONAL} | {"tenant": owner, "input": {}, "error": error}
