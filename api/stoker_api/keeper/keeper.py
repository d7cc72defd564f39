"""One replica's keeper. One statement, a few times a second, renews its lease and says which passes have work."""

import asyncio
import contextlib
import logging
import secrets
import socket
from collections.abc import AsyncIterator, Callable

from psycopg import errors

from stoker_api.keeper.disconnects import Disconnects
from stoker_api.keeper.grace import Grace
from stoker_api.keeper.passes import Passes
from stoker_api.models.health import KeeperStatus
from stoker_schemas.config import Settings
from stoker_store.postgres.database import Database, DatabaseUnavailable
from stoker_store.redis.presence import Presences
from stoker_store.replicas import Replicas, Survey
from stoker_store.runtime.loops import Repeated, Tasks, every, sleep_unless
from stoker_store.store import Store, required_url

log = logging.getLogger(__name__)

_PASS_CONNECTIONS = 2
_LEADER_TICKS = 3
_DISK_PROBE_TICKS = 10
# A step that has failed for this long is more than a short outage.
_FAILING_TICKS = 15


class Keeper:
    def __init__(self, settings: Settings, status: KeeperStatus, on_due: Callable[[Survey], None]) -> None:
        self.id = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self._tick = settings.tick_seconds
        self._status = status
        self._on_due = on_due
        self._store = store = Store(settings, _PASS_CONNECTIONS)
        # The lease must not wait for a connection behind a slow pass.
        self._database = Database(required_url(settings, "database_url"), connections=1)
        self._replicas = Replicas(self._database, settings, self.id)
        self._grace = Grace(settings.lease_seconds)
        self._passes = Passes(store, settings, Replicas(store.database, settings, self.id), self._grace)
        self._woken = asyncio.Event()
        self._disconnects = Disconnects(Presences(store.redis), store.transitions, on_forfeit=self._woken.set)
        self._jobs_run = False

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        tasks = Tasks()
        tasks.start(self._survey_for_ever())
        tasks.start(self._disconnects.run())
        tasks.start(self._watch_disk())
        tasks.start(every(self._tick, self._store.redis.check))
        try:
            yield
        finally:
            await tasks.stop()
            await self._passes.stop()
            with contextlib.suppress(DatabaseUnavailable):
                await self._replicas.leave()
            self._status.leads = False
            await self._database.aclose()
            await self._store.close()

    async def _survey_for_ever(self) -> None:
        surveys = Repeated("The keeper")
        while True:
            await surveys.run(self._take_turn)
            steps = {"survey": surveys} | self._passes.steps()
            patience = _FAILING_TICKS * self._tick
            self._status.failing_steps = tuple(name for name, step in steps.items() if step.failing_for() > patience)
            # An urgent job should not wait long for the slot of a running one.
            await sleep_unless(self._woken, self._tick / (4 if self._jobs_run else 2))

    async def _take_turn(self) -> None:
        survey = await self._survey()
        if survey.batches_due or survey.waits_due:
            self._on_due(survey)
        self._jobs_run = bool(survey.work and survey.work.running_models)
        if self._status.leads != (leads := survey.work is not None):
            log.info("Replica %s %s the keeper's passes", self.id, "now runs" if leads else "no longer runs")
            self._status.leads = leads
        if survey.work:
            self._passes.start_due(survey.work)
        else:
            self._passes.cancel()

    async def _survey(self) -> Survey:
        try:
            survey = await self._replicas.survey(has_redis=self._store.redis.up, seconds=_LEADER_TICKS * self._tick)
        except DatabaseUnavailable as error:
            self._grace.note_failure()
            self._status.leads = False
            self._status.postgres_read_only = _caused_by(error, errors.ReadOnlySqlTransaction)
            self._passes.cancel()
            raise
        if self._status.postgres_full:
            # This small write may succeed while workers' fail.
            self._grace.note_failure()
        else:
            self._grace.note_contact(survey.now)
        self._status.postgres_read_only = False
        return survey

    async def _watch_disk(self) -> None:
        probes = Repeated("The check of Postgres's disk")
        while True:
            await probes.run(self._probe_disk)
            await asyncio.sleep(self._tick * (1 if self._status.postgres_full else _DISK_PROBE_TICKS))

    async def _probe_disk(self) -> None:
        try:
            await self._replicas.probe_disk()
        except DatabaseUnavailable as error:
            # Any other cause is the survey's to report.
            self._status.postgres_full |= _caused_by(error, errors.DiskFull)
        else:
            self._status.postgres_full = False


def _caused_by(error: DatabaseUnavailable, cause: type[errors.Error]) -> bool:
    return isinstance(getattr(error.__cause__, "orig", None), cause)
