"""Whether there is a place for one more job, in its model's queue and in its tenant's."""

import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from stoker_api.models.fleet_view import FleetView
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_store.jobs.rows import WAITING

# Batches leave the rest of each queue to callers who are waiting for an answer.
BATCH_SHARE = 0.5


class _Queue(NamedTuple):
    owner: str
    setting: str
    limit: int
    queued: int

    def free_places(self, share: float) -> float:
        return share * self.limit - self.queued


class Admission:
    """`share` is the part of each queue that the jobs in question may fill."""

    def __init__(self, fleet_view: FleetView, settings: Settings) -> None:
        self._fleet_view = fleet_view
        self._settings = settings

    @contextlib.asynccontextmanager
    async def admit(self, model: str, tenant: str, share: float) -> AsyncIterator[None]:
        """Hold a place while the block stores the job, or raise `Failure` if a queue is full."""
        if self._full_queue(model, tenant, share):
            # Jobs may have left since the last count.
            await self._fleet_view.recount(tenant)
            if full := self._full_queue(model, tenant, share):
                raise Failure(Code.QUEUE_FULL, f"{full.owner} has {full.limit} jobs waiting ({full.setting}).")
        with self._fleet_view.storing_job(model, tenant):
            yield

    def free_places(self, tenant: str, share: float) -> int:
        """How many more of its jobs would be admitted, whichever of its models they name."""
        fullest = max(self._settings.models_of(tenant), key=self._fleet_view.queued, default="")
        return int(min(queue.free_places(share) for queue in self._queues(fullest, tenant)))

    def _full_queue(self, model: str, tenant: str, share: float) -> _Queue | None:
        for queue in self._queues(model, tenant):
            if queue.free_places(share) <= 0:
                return queue
        return None

    def _queues(self, model: str, tenant: str) -> list[_Queue]:
        model_queue = _Queue(
            owner=f"Model {model.removeprefix(WAITING)!r}",
            setting="limits.max_queued",
            limit=self._settings.limits.max_queued,
            queued=self._fleet_view.queued(model),
        )
        if not (tenant_limit := self._settings.tenant(tenant).max_queued):
            return [model_queue]
        tenant_queue = _Queue(
            owner="This tenant",
            setting=f"tenants.{tenant}.max_queued",
            limit=tenant_limit,
            queued=self._fleet_view.queued_by(tenant),
        )
        return [model_queue, tenant_queue]
