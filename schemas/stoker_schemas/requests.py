"""Bodies that clients send."""

from datetime import UTC, datetime, timedelta
from functools import cache, reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    AwareDatetime,
    ConfigDict,
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    create_model,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from stoker_schemas.base import Label, Request, quoted, refuse
from stoker_schemas.codec import Json, dumps
from stoker_schemas.errors import Failure, refused, validated
from stoker_schemas.inputs import JobInput
from stoker_schemas.jobs import StatusName
from stoker_schemas.kinds import KINDS
from stoker_schemas.references import has_references
from stoker_schemas.unresolved import UnresolvedInput

MAX_METADATA_BYTES = 16_384
MAX_SEQ = 2**53 - 1
MAX_PARENTS = 256

_YEAR_SECONDS = 366 * 86_400
_EARLIEST_START = datetime(2000, 1, 1, tzinfo=UTC)
_AS_IT_STANDS = "no references"


class Webhook(Request):
    url: str = Field(max_length=2000, pattern=r"^https?://[!-~]+$")

    @model_validator(mode="after")
    def _names_a_host(self) -> Self:
        parts = urlsplit(self.url)
        if not parts.hostname or parts.port == 0 or "@" in parts.netloc:
            raise refuse("url", "Must name a host, with no user or password.")
        return self


def _small(metadata: Json) -> Json:
    if metadata and (size := len(dumps(metadata))) > MAX_METADATA_BYTES:
        reason = f"Must be at most {MAX_METADATA_BYTES} bytes of JSON (got {size})."
        raise PydanticCustomError("explained", "{reason}", {"reason": reason})
    return metadata


def _within_a_year(moment: datetime) -> datetime:
    if not _EARLIEST_START < moment < datetime.now(UTC) + timedelta(seconds=_YEAR_SECONDS):
        raise ValueError("Must be after the year 2000, and at most a year ahead")
    return moment


Metadata = Annotated[dict[str, Any], AfterValidator(_small)]
StartAt = Annotated[AwareDatetime, Field(strict=False), AfterValidator(_within_a_year)]
Retention = Annotated[float, Field(gt=0)]


class JobOptions(Request):
    """What a job and a workflow's step both take."""

    model: Label | None = None
    """A configured model or one of its aliases. The default is the first one of the kind's task."""
    priority: int = Field(0, ge=-10, le=10)
    """Higher runs first."""
    deadline_seconds: float | None = Field(None, gt=0, le=_YEAR_SECONDS)
    """The job expires if it has not ended this long after submit."""
    start_at: StartAt | None = None
    """The job waits until this time, which has a zone, as in `2030-01-31T22:00:00Z`."""
    after: list[Label] = Field([], max_length=MAX_PARENTS)
    """Jobs that must succeed first. [A reference](workflows.md#references) in the input adds its job."""
    group: Label | None = None
    """Your name for a set of jobs, to list, count or cancel them together."""
    webhook: Webhook | None = None
    """`{"url": ...}`, which is sent the terminal event, signed with the tenant's `webhook_secret`."""
    metadata: Metadata = Field(default_factory=dict)
    """Anything of yours, up to 16 KB. It comes back with the job."""


class JobRequest(JobOptions):
    kind: str
    input: JobInput
    retention_seconds: Retention | None = None
    """Keep the job and its files for only this long after its end. The most is the setting of that name."""

    @field_validator("input", mode="wrap")
    @classmethod
    def _may_refer(cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        if isinstance(value, dict) and info.context != _AS_IT_STANDS and has_references(value):
            return UnresolvedInput.of(value)
        return validate(value)

    def given(self) -> Json:
        """The fields that were set."""
        options = self.model_dump(exclude_unset=True, exclude={"input"})
        is_unresolved = isinstance(self.input, UnresolvedInput)
        return options | {"input": self.input.stored() if is_unresolved else self.input.model_dump(exclude_unset=True)}


@cache
def _request_of(kind: str) -> type[JobRequest]:
    fields: Json = {"kind": Literal[kind], "input": KINDS[kind].input}
    return create_model(f"{kind.title()}JobRequest", __base__=JobRequest, **fields)


if TYPE_CHECKING:
    AnyJobRequest = JobRequest
else:
    AnyJobRequest = reduce(or_, map(_request_of, KINDS))


def job_request(body: Json, references: bool = False) -> JobRequest:
    """Without `references`, what looks like one is ordinary data."""
    if not (isinstance(kind := body.get("kind"), str) and kind in KINDS):
        raise unknown_kind(kind)
    return validated(_request_of(kind), body, context=None if references else _AS_IT_STANDS)


def unknown_kind(kind: Any) -> Failure:
    return refused("kind", f"Must be one of {', '.join(KINDS)} (got {quoted(kind)}).")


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
    q: str | None = Field(None, min_length=1, max_length=200)
    """Text in the input or the group's name, in any letter case. No character of it has a special meaning."""
    created_after: AwareDatetime | None = None
    """Jobs submitted at this time or later."""
    created_before: AwareDatetime | None = None
    metadata: list[Annotated[str, Field(max_length=2000)]] = Field([], max_length=16)
    """Each is `name=value`. A value that is no string is written as JSON."""
    tenant: Label | None = None
    """For an admin: this tenant's jobs."""
    all_tenants: bool = False
    """For an admin: every tenant's jobs."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        for pair in self.metadata:
            if "=" not in pair:
                raise refuse("metadata", f"Must be name=value (got {quoted(pair)}).")
        if self.tenant and self.all_tenants:
            raise refuse("tenant", "Cannot be combined with all_tenants.")
        if self.created_after and self.created_before and self.created_before <= self.created_after:
            raise refuse("created_before", "Must be later than created_after.")
        if self.order == "finished" and (self.is_search or self.tenant or self.all_tenants):
            raise refuse("order", "Must be newest with q, times, metadata or other tenants.")
        return self

    @property
    def is_search(self) -> bool:
        """It has a filter that no index serves."""
        return bool(self.q or self.metadata or self.created_after or self.created_before)


class UsageQuery(Request):
    model_config = ConfigDict(strict=False, use_attribute_docstrings=True)

    days: int = Field(30, ge=1, le=3660)
    """Today counts as one."""
    all_tenants: bool = False
    """For an admin."""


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
