"""Bodies that clients send."""

from functools import cache, reduce
from operator import or_
from typing import TYPE_CHECKING, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, create_model, model_validator

from stoker_schemas.base import Label, Request, quoted, refuse
from stoker_schemas.codec import Json, dumps
from stoker_schemas.errors import Code, Failure, validated
from stoker_schemas.inputs import JobInput
from stoker_schemas.jobs import StatusName
from stoker_schemas.kinds import KINDS

MAX_METADATA_BYTES = 16_384
MAX_SEQ = 2**53 - 1


class Webhook(Request):
    url: str = Field(max_length=2000, pattern=r"^https?://[!-~]+$")

    @model_validator(mode="after")
    def _names_a_host(self) -> Self:
        parts = urlsplit(self.url)
        if not parts.hostname or parts.port == 0 or "@" in parts.netloc:
            raise refuse("url", "Must name a host, with no user or password.")
        return self


class JobRequest(Request):
    kind: str
    input: JobInput
    model: Label | None = None
    """A configured model or one of its aliases. The default is the first one of the kind's task."""
    priority: int = Field(0, ge=-10, le=10)
    """Higher runs first."""
    deadline_seconds: float | None = Field(None, gt=0, le=366 * 86_400)
    """The job expires if it has not ended this long after submit."""
    group: Label | None = None
    """Your name for a set of jobs, to list, count or cancel them together."""
    webhook: Webhook | None = None
    """`{"url": ...}`, which is sent the terminal event, signed with the tenant's `webhook_secret`."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    """Anything of yours, up to 16 KB. It comes back with the job."""

    @model_validator(mode="after")
    def _metadata_is_small(self) -> Self:
        if self.metadata and (size := len(dumps(self.metadata))) > MAX_METADATA_BYTES:
            raise refuse("metadata", f"Must be at most {MAX_METADATA_BYTES} bytes of JSON (got {size}).")
        return self


@cache
def _request_of(kind: str) -> type[JobRequest]:
    fields: Json = {"kind": Literal[kind], "input": KINDS[kind].input}
    return create_model(f"{kind.title()}JobRequest", __base__=JobRequest, **fields)


if TYPE_CHECKING:
    AnyJobRequest = JobRequest
else:
    AnyJobRequest = reduce(or_, map(_request_of, KINDS))


def job_request(body: Json) -> JobRequest:
    if not (isinstance(kind := body.get("kind"), str) and kind in KINDS):
        raise unknown_kind(kind)
    return validated(_request_of(kind), body)


def unknown_kind(kind: Any) -> Failure:
    return Failure(Code.INVALID_INPUT, f"kind: Must be one of {', '.join(KINDS)} (got {quoted(kind)}).", "kind")


class JobFilter(Request):
    status: StatusName | None = None
    kind: Label | None = None
    model: Label | None = None
    group: Label | None = None


class JobQuery(JobFilter):
    # FastAPI describes query parameters from the fields themselves.
    model_config = ConfigDict(strict=False, use_attribute_docstrings=True)

    order: Literal["newest", "finished"] = "newest"
    """`finished` lists ended jobs in the order that they ended, and never skips one."""
    after: Label | None = None
    """The `next` of the page before, or the id of its last job."""
    limit: int = Field(50, ge=1, le=1000)
    brief: bool = False
    """Leave each `result` out and shorten each `input`, for a list that only shows how jobs are doing."""


class CancelRequest(JobFilter):
    all: bool = False
    """Cancel every job. Needed when there is no filter."""

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if not (self.all or self.status or self.kind or self.model or self.group):
            raise refuse("all", 'Give a filter (status, kind, model or group), or {"all": true}.')
        return self


class SocketOp(Request):
    op: Literal["subscribe", "unsubscribe", "cancel", "watch"]
    job_id: Label | None = None
    after: int = Field(0, ge=0, le=MAX_SEQ)
