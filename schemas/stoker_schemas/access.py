"""Tenants, roles, browser tokens and usage."""

import base64
import re
from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stoker_schemas.addresses import Prefix
from stoker_schemas.base import Answer, Closed, Label, Request, refuse
from stoker_schemas.errors import Code, Failure

NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
Name = Annotated[str, Field(pattern=NAME)]
Scope = Literal["read", "cancel", "upload", "submit"]

_WEBHOOK_SECRET = re.compile(r"whsec_([A-Za-z0-9+/]{4}){8,}[A-Za-z0-9+/=]{0,4}")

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
    """Over all API replicas, with bursts of one second's worth. Bulk cancels are counted apart. So are cancels of
    one job, subscriptions on sockets and downloads by signed URL, each at ten times this rate, and reads of pools,
    workers, tenants and history, at this rate or at 5 a second if that is more."""
    models: list[Name] | None = None
    """The models that it may see and use. The default is all."""
    input_prefixes: list[Prefix] = Field([], max_length=64)
    """[Addresses](files.md#inputs-by-address) that its jobs may give in place of a file id, such as
    `s3://recordings/lab/` or `https://files.example.com/`."""
    webhook_secret: str | None = Field(None, repr=False)
    """Signs its webhooks: `whsec_` and then the output of `openssl rand -base64 24`."""
    old_webhook_secrets: list[str] = Field([], max_length=4, repr=False)
    """Secrets that also sign each webhook, while its receivers change to a new `webhook_secret`."""

    @model_validator(mode="after")
    def _secrets_can_sign(self) -> Self:
        if self.old_webhook_secrets and self.webhook_secret is None:
            raise refuse("old_webhook_secrets", "Needs a webhook_secret.")
        named = {f"old_webhook_secrets.{index}": secret for index, secret in enumerate(self.old_webhook_secrets)}
        for field, secret in {"webhook_secret": self.webhook_secret, **named}.items():
            try:
                if secret is not None:
                    _webhook_key(secret)
            except ValueError:
                reason = "Must be whsec_ and then 24 bytes or more in base64, as `openssl rand -base64 24` prints them."
                raise refuse(field, reason) from None
        return self

    @property
    def webhook_keys(self) -> list[bytes]:
        return [_webhook_key(secret) for secret in (self.webhook_secret, *self.old_webhook_secrets) if secret]


def _webhook_key(secret: str) -> bytes:
    if not _WEBHOOK_SECRET.fullmatch(secret):
        raise ValueError("not a webhook secret")
    # Padding is optional, as in the Standard Webhooks libraries.
    return base64.b64decode(secret.removeprefix("whsec_") + "==")


class Tenant(Answer):
    name: str
    max_priority: int | None = None
    max_running: int | None = None
    max_queued: int | None = None
    max_sockets: int | None = None
    requests_per_second: float | None = None
    models: list[str] | None = None
    input_prefixes: list[str] = []
    has_webhook_secret: bool
    changed: list[str]
    """The settings that were changed at run time, and so no longer follow the config file."""
    queued: int
    running: int


class TenantList(Answer):
    data: list[Tenant]


class TokenRequest(Request):
    scopes: list[Scope] = Field(["read"], min_length=1)
    """`read` and `cancel` apply to the jobs below, and `upload` to `POST /v1/files`. `submit` allows
    `POST /v1/jobs`, and reading and cancelling the jobs that the token itself submitted."""
    job_ids: list[Label] = Field([], max_length=32)
    all_jobs: bool = False
    """Cover all of the caller's jobs, and allow `watch`."""
    ttl_seconds: int = Field(600, ge=1, le=86_400)
    models: list[Label] = Field([], max_length=8)
    """For `submit`: the models that it may use."""
    max_jobs: int | None = Field(None, ge=1, le=10_000)
    """For `submit`: how many jobs it may make in all."""
    file_ids: list[Label] = Field([], max_length=32)
    """For `submit`: files that its jobs may read, beside its own uploads and its jobs' outputs."""

    @model_validator(mode="after")
    def _names_its_limits(self) -> Self:
        if "submit" in self.scopes:
            for name in ("models", "max_jobs"):
                if not getattr(self, name):
                    raise refuse(name, "Needed for the scope submit.")
            for name in ("job_ids", "all_jobs"):
                if getattr(self, name):
                    raise refuse(name, "A token with the scope submit covers only the jobs that it submits.")
            return self
        for name in ("models", "max_jobs", "file_ids"):
            if getattr(self, name):
                raise refuse(name, "Needs the scope submit.")
        if set(self.scopes) != {"upload"} and bool(self.job_ids) == self.all_jobs:
            raise refuse("job_ids", "To read or cancel, give either job_ids or all_jobs.")
        return self


@dataclass(frozen=True, slots=True)
class SubmitGrant:
    """What a browser token may submit."""

    token_id: str
    models: list[str]
    max_jobs: int
    file_ids: list[str]
    expires: int

    def spent(self) -> Failure:
        return Failure(Code.TOKEN_SPENT, f"This browser token has no jobs left (max_jobs is {self.max_jobs}).")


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
