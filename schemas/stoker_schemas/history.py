"""What the queues and the workers have done lately."""

from datetime import datetime
from typing import Self

from pydantic import ConfigDict, Field, model_validator

from stoker_schemas.base import Answer, Label, Request, refuse

DAY_MINUTES = 24 * 60


class HistoryQuery(Request):
    model_config = ConfigDict(strict=False, use_attribute_docstrings=True)

    minutes: int = Field(60, ge=1, le=DAY_MINUTES)
    """How far back. Up to 60, a point covers 10 seconds, and beyond that 5 minutes."""
    model: Label | None = None
    tenant: Label | None = None
    """For an admin."""
    all_tenants: bool = False
    """For an admin."""

    @model_validator(mode="after")
    def _names_one_scope(self) -> Self:
        if self.tenant and self.all_tenants:
            raise refuse("tenant", "Cannot be combined with all_tenants.")
        return self


class HistoryPoint(Answer):
    at: datetime
    """The start of its step."""
    queued: int
    """The most that a sample found, for each tenant and model, added up."""
    running: int
    """Likewise."""
    succeeded_per_second: float
    failed_per_second: float
    tokens_per_second: float
    """Output tokens, counted as they are written."""
    wait_seconds: float | None = None
    """The mean time in the queue of the jobs that ended. Null if none that had started did."""
    cache_hit_rate: float | None = None
    """The share of their prompt tokens that came from a cache. Null if they had none."""


class HistoryTotal(Answer):
    tenant: str
    model: str
    succeeded: int
    failed: int


class History(Answer):
    until: datetime
    """When it was read, by the server's clock."""
    step_seconds: int
    data: list[HistoryPoint]
    """Oldest first. A step is missing if no API replica ran during it."""
    totals: list[HistoryTotal]
    """Over the whole time, for each tenant and model that had a job succeed or fail."""


class WorkerEvent(Answer):
    at: datetime
    worker: str
    model: str
    event: str
    """`started`, `loaded`, `failed`, `evicted` (told to give way to another model), `slept`, `woke`, `drained`,
    `stopped` or `lost` (it fell silent)."""
    detail: str | None = None


class WorkerEventList(Answer):
    data: list[WorkerEvent]
