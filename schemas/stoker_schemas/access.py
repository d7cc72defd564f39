"""Tenants, roles, browser tokens and usage."""

from datetime import date, datetime
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stoker_schemas.base import Answer, Closed, Label, Request, refuse

NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
Name = Annotated[str, Field(pattern=NAME)]
Scope = Literal["read", "cancel", "upload"]

DEFAULT_TENANT = "default"
"""The tenant of `admin_key`, and of every caller while there are no keys."""


class Role(StrEnum):
    TENANT = "tenant"
    ADMIN = "admin"
    METRICS = "metrics"


class TenantConfig(Closed):
    max_priority: int | None = Field(None, ge=0, le=10)
    """The highest `priority` that its jobs may have. The default is 0, or 10 for an admin."""
    max_running: int | None = Field(None, ge=1)
    """Jobs that run at once, over all models."""
    max_queued: int | None = Field(None, ge=1)
    """Jobs that wait, over all models."""
    max_sockets: int | None = Field(None, ge=1)
    """Its WebSockets, SSE streams and calls that wait for a job, on one API process. The default is nine tenths of
    what other tenants leave of `limits.max_sockets`."""
    requests_per_second: float | None = Field(None, gt=0)
    """Over all API replicas, with bursts of one second's worth. A cancel is never refused."""
    models: list[Name] | None = None
    """The models that it may see and use. The default is all."""
    webhook_secret: str | None = Field(None, pattern=r"^whsec_([A-Za-z0-9+/]{4}){8,}[A-Za-z0-9+/=]{0,4}$", repr=False)
    """Signs its webhooks: `whsec_` and then the output of `openssl rand -base64 24`."""


class TokenRequest(Request):
    scopes: list[Scope] = Field(["read"], min_length=1)
    """`read` and `cancel` apply to the jobs below, and `upload` to `POST /v1/files`."""
    job_ids: list[Label] = Field([], max_length=32)
    all_jobs: bool = False
    """Cover all of the caller's jobs, and allow `watch`."""
    ttl_seconds: int = Field(600, ge=1, le=86_400)

    @model_validator(mode="after")
    def _names_its_jobs(self) -> Self:
        if set(self.scopes) != {"upload"} and bool(self.job_ids) == self.all_jobs:
            raise refuse("job_ids", "To read or cancel, give either job_ids or all_jobs.")
        return self


class BrowserToken(Answer):
    token: str
    """Send it as a bearer, or as `?token=`."""
    expires_at: datetime


class DayOfUsage(Answer):
    tenant: str
    day: date
    """In UTC. Work counts when its attempt ends."""
    model: str
    jobs: int
    """Jobs that began to run."""
    prompt_tokens: int
    output_tokens: int
    run_seconds: float
    """How long they held slots."""
    units: dict[str, float] = {}
    """Work that is not counted in tokens, such as `audio_seconds` and `images`."""


class UsageList(Answer):
    data: list[DayOfUsage]
