"""What is wrong with this replica or its servers, for `/readyz`, the metrics and the log alike."""

import logging
import time
from dataclasses import dataclass

from stoker_api.models.fleet_view import FleetView
from stoker_schemas.config import Settings
from stoker_store.redis.connection import Cause, RedisConnection

log = logging.getLogger(__name__)

_WITHOUT_REDIS = "so jobs start later, and their progress comes once a checkpoint."
_REDIS_PROBLEMS = {
    Cause.DOWN: f"Redis is out of reach, {_WITHOUT_REDIS}",
    Cause.FULL: f"Redis is full, {_WITHOUT_REDIS}",
    Cause.READ_ONLY: f"Redis is read-only, {_WITHOUT_REDIS}",
    Cause.REFUSING: f"Redis refuses writes, {_WITHOUT_REDIS}",
    Cause.EVICTING: "Redis is full and evicts keys, so streams may go on by snapshots.",
}


@dataclass(slots=True)
class KeeperStatus:
    """The keeper's thread writes this, and the API's reads it."""

    leads: bool = False
    postgres_read_only: bool = False
    postgres_full: bool = False
    failing_steps: tuple[str, ...] = ()


class HealthCheck:
    """Runs no statement. Anyone may read `/readyz`, so no problem quotes a server's own message."""

    def __init__(
        self, *, keeper: KeeperStatus, fleet_view: FleetView, redis: RedisConnection, settings: Settings
    ) -> None:
        self.keeper = keeper
        self._fleet_view = fleet_view
        self._redis = redis
        self._patience = settings.lease_seconds
        self._started = time.monotonic()
        self._logged: dict[str, str | None] = {}

    def postgres_problem(self) -> str | None:
        if self.keeper.postgres_read_only:
            return "Postgres is read-only, so no job can be stored."
        if self.keeper.postgres_full:
            return "Postgres's disk is full, so no job can be stored."
        return None

    def redis_problem(self) -> str | None:
        fault = self._redis.fault
        return _REDIS_PROBLEMS[fault.cause] if fault else None

    def keeper_problem(self) -> str | None:
        absent, uptime = self._fleet_view.keeper_absent_seconds, time.monotonic() - self._started
        if min(uptime, uptime if absent is None else absent) > self._patience:
            return "No replica runs the keeper, so the jobs of a dead worker are not rescued."
        if failing := self.keeper.failing_steps:
            return f"These steps of the keeper keep failing: {', '.join(failing)}. The log says why."
        return None

    def lesser_problems(self) -> list[str]:
        """Those that are no reason to take the replica out of a load balancer."""
        return [problem for problem in (self.redis_problem(), self.keeper_problem()) if problem]

    async def log_changes(self) -> None:
        """The connection to Redis logs its own."""
        problems = {
            "Postgres takes writes again": self.postgres_problem(),
            "The keeper runs again": self.keeper_problem(),
        }
        for recovery, problem in problems.items():
            if problem != self._logged.get(recovery):
                log.log(logging.ERROR if problem else logging.INFO, problem or recovery)
        self._logged = problems
