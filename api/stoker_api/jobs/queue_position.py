"""A queued job's position, how long it may wait, and why."""

from datetime import UTC, datetime
from functools import partial

from stoker_api.models.fleet_view import FleetView
from stoker_schemas.codec import Json
from stoker_schemas.config import Settings
from stoker_store.jobs.queries import EXACT_POSITIONS, Queries
from stoker_store.jobs.rows import JobRow
from stoker_store.postgres.grouping import Grouper

_REASON_BY_POOL_STATE = {
    "loading": "loading",
    "failing": "workers_failing",
    "stopped": "no_workers",
    "removed": "model_removed",
    "paused": "paused",
    "waiting_for_memory": "waiting_for_memory",
}


class QueuePositions:
    def __init__(self, queries: Queries, fleet_view: FleetView, settings: Settings) -> None:
        self._queries = queries
        self._fleet_view = fleet_view
        self._settings = settings
        self._exact_by_model: dict[str, Grouper[str, int | None]] = {}

    async def of(self, row: JobRow) -> Json:
        """The `queue` of a queued job."""
        if row.waiting:
            return _not_yet_due(row)
        if row.model not in self._exact_by_model:
            self._exact_by_model[row.model] = Grouper(partial(self._queries.positions, row.model))
        position = await self._exact_by_model[row.model](row.id) or self._estimate_position(row)
        seconds = self._estimate_seconds(row, position)
        reason = "tenant_limit" if self._fleet_view.may_start(row.tenant) <= 0 else "busy"
        return {
            "position": position,
            "eta_seconds": seconds and round(seconds, 1),
            "reason": _REASON_BY_POOL_STATE.get(self._fleet_view.state(row.model), reason),
        }

    def _estimate_seconds(self, row: JobRow, position: int) -> float | None:
        if self._fleet_view.state(row.model) == "paused":
            return None
        workers = [worker for worker in self._fleet_view.workers if worker.model == row.model]
        serving = [worker for worker in workers if worker.state not in ("draining", "sleeping")]
        jobs_per_second = sum(worker.slots / worker.job_seconds for worker in serving if worker.job_seconds)
        if not jobs_per_second:
            return None
        seconds = position / jobs_per_second
        if max_running := self._settings.tenant(row.tenant).max_running:
            slots = sum(worker.slots for worker in serving)
            return max(seconds, self._own_jobs_ahead(row) * slots / jobs_per_second / max_running)
        return seconds

    def _estimate_position(self, row: JobRow) -> int:
        """As if all jobs cost the same, so that each other tenant starts as many as this one does."""
        own_ahead = self._own_jobs_ahead(row)
        ahead = sum(
            band.jobs if band.priority > row.priority else min(band.jobs, own_ahead)
            for band in self._fleet_view.bands(row.model)
            if band.priority >= row.priority
        )
        # The count may be older than a burst of submits. A job that has left a short queue was next.
        least = EXACT_POSITIONS + 1 if self._fleet_view.queued(row.model) > EXACT_POSITIONS else 1
        return max(least, round(ahead))

    def _own_jobs_ahead(self, row: JobRow) -> float:
        """Of its tenant and priority, as if they had come at an even rate."""
        for band in self._fleet_view.bands(row.model):
            if (band.tenant, band.priority) == (row.tenant, row.priority):
                span = band.newest - band.oldest
                return band.jobs * (min(1, max(0, (row.created_at - band.oldest) / span)) if span else 1)
        return 0


def _not_yet_due(row: JobRow) -> Json:
    seconds = (row.start_at - datetime.now(UTC)).total_seconds() if row.start_at else 0
    if seconds > 0:
        return {"position": 0, "eta_seconds": round(seconds, 1), "reason": "waiting_for_time"}
    reason = "waiting_for_parent" if row.parents else "waiting_for_time" if row.start_at else "waiting_for_file"
    return {"position": 0, "eta_seconds": None, "reason": reason}
