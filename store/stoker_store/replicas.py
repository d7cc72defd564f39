"""What API replicas record about themselves, and the lease by which one of them leads the keepers.

The lease is a row, because a session's lock would not survive a pooler, and a frozen process would hold it for ever.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from stoker_schemas.codec import dumps
from stoker_schemas.config import Settings
from stoker_schemas.kinds import KINDS
from stoker_store.fleet import DEAD_LOADER, QUEUED_MODELS
from stoker_store.history import ANY_UNCOUNTED
from stoker_store.jobs.rows import WAITING
from stoker_store.jobs.waits import ANY_DUE
from stoker_store.postgres.database import Database
from stoker_store.postgres.tables import SCHEMA_REVISION
from stoker_store.worker_events import UNRECORDED_LOSS

_UNTIL = "now() + make_interval(secs => :seconds)"
_ID = "CAST(:id AS text)"

# A replica gives way to one that reaches Redis when it does not, and then to a newer release.
_ELECTION = f"""
    reported AS (
        INSERT INTO replicas (id, models, has_redis, schema_revision, alive_until)
        VALUES ({_ID}, CAST(:models AS jsonb), :has_redis, {SCHEMA_REVISION}, {_UNTIL})
        ON CONFLICT (id) DO UPDATE SET has_redis = excluded.has_redis, alive_until = excluded.alive_until,
            -- Keeping the stored value spares a large one from being written again.
            models = CASE WHEN replicas.models = excluded.models THEN replicas.models ELSE excluded.models END
    ), preferred AS (
        SELECT FROM replicas WHERE id <> {_ID} AND alive_until > now()
            AND (has_redis, schema_revision) > (:has_redis, {SCHEMA_REVISION})
    ), resigned AS (
        UPDATE leases SET expires_at = now()
        WHERE name = 'keeper' AND holder = {_ID} AND expires_at > now() AND EXISTS (TABLE preferred)
    ), held AS (
        INSERT INTO leases (name, holder, expires_at)
        SELECT 'keeper', {_ID}, {_UNTIL} WHERE NOT EXISTS (TABLE preferred)
        ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, expires_at = excluded.expires_at
            WHERE leases.holder = excluded.holder OR leases.expires_at <= now()
        RETURNING name
    )"""

# Only a leader gets a row of this, so the others pay nothing for it.
_WORK = f"""
    SELECT ARRAY(SELECT name FROM unnest({QUEUED_MODELS}) AS name WHERE NOT starts_with(name, '{WAITING}'))
            AS queued_models,
        ARRAY(SELECT DISTINCT model FROM jobs WHERE status = 'running') AS running_models,
        ARRAY(SELECT DISTINCT model FROM workers WHERE state IN ('ready', 'busy') AND alive_until > now())
            AS served_models,
        ARRAY(SELECT name FROM models WHERE failing_since IS NOT NULL) AS failing_models,
        ARRAY(SELECT name FROM removed_models) AS removed_models,
        EXISTS (SELECT FROM jobs WHERE status = 'running' AND lease_expires_at < now()) AS leases_lapsed,
        EXISTS (SELECT FROM workers WHERE {DEAD_LOADER} AND alive_until < now()) AS loaders_died,
        EXISTS (SELECT FROM workers WHERE alive_until < now() AND {UNRECORDED_LOSS}) AS workers_lost,
        {ANY_UNCOUNTED} AS jobs_ended,
        EXISTS (SELECT FROM jobs WHERE status = 'queued' AND deadline_at <= now()) AS deadlines_passed,
        EXISTS (SELECT FROM jobs WHERE webhook_due_at <= now()) AS webhooks_due,
        EXISTS (SELECT FROM batches WHERE webhook_due_at <= now()) AS batch_webhooks_due,
        EXISTS (SELECT FROM workflows WHERE webhook_due_at <= now()) AS workflow_webhooks_due
    FROM held"""

_SURVEY = text(f"""
    WITH {_ELECTION}
    SELECT now(), EXISTS (SELECT FROM batches WHERE due_at <= now()) AS batches_due, {ANY_DUE} AS waits_due,
        (SELECT to_json(work) FROM ({_WORK}) AS work) AS work
""")
_LEAVE = text(f"""
    WITH resigned AS (UPDATE leases SET expires_at = now() WHERE holder = {_ID} AND expires_at > now())
    UPDATE replicas SET alive_until = now() WHERE id = {_ID}
""")
_MODELS = text("SELECT models FROM replicas WHERE alive_until > :since ORDER BY alive_until")
_FORGET = text("DELETE FROM replicas WHERE alive_until < now() - interval '10 minutes'")
# A small write can succeed on a full disk for as long as its page has room. This needs a new, temporary file.
_PROBE_DISK = text("SELECT count(*) FROM generate_series(length(set_config('work_mem', '64kB', true)), 5000)")


@dataclass(slots=True)
class ModelSummary:
    """What a leader needs to know of a model, which may be only in another replica's config."""

    aliases: list[str]
    kinds: list[str]
    barred_tenants: list[str]
    preemptible: bool


class Work(NamedTuple):
    """What the keeper's passes need to know to tell whether they have anything to do."""

    queued_models: list[str]
    running_models: list[str]
    served_models: list[str]
    failing_models: list[str]
    removed_models: list[str]
    leases_lapsed: bool
    loaders_died: bool
    workers_lost: bool
    jobs_ended: bool
    """Since history last counted them."""
    deadlines_passed: bool
    webhooks_due: bool
    batch_webhooks_due: bool
    workflow_webhooks_due: bool


class Survey(NamedTuple):
    now: datetime
    batches_due: bool
    waits_due: bool
    """Waiting jobs or workflows."""
    work: Work | None
    """None unless this replica leads."""


def summarize_models(settings: Settings) -> dict[str, ModelSummary]:
    allowed = {tenant: set(settings.models_of(tenant)) for tenant in settings.tenants}
    return {
        name: ModelSummary(
            aliases=config.aliases,
            kinds=[kind.name for kind in KINDS.values() if kind.task == config.task],
            barred_tenants=[tenant for tenant, models in allowed.items() if name not in models],
            preemptible=config.spec.resumes(config.engine),
        )
        for name, config in settings.models.items()
    }


class Replicas:
    """As the replica with this id sees them."""

    def __init__(self, database: Database, settings: Settings, replica_id: str) -> None:
        self._fetch = database.fetch
        self._id = replica_id
        self._settings = settings
        self._summarized: object = None

    @property
    def own_models(self) -> dict[str, ModelSummary]:
        # A change of the config replaces the tables, and never alters them.
        if self._summarized != (tables := (self._settings.models, self._settings.tenants)):
            self._summarized, self._own_models = tables, summarize_models(self._settings.model_copy())
        return self._own_models

    async def survey(self, *, has_redis: bool, seconds: float) -> Survey:
        """In one statement: report alive for `seconds`, take or renew the lease for as long, and look for work."""
        (row,) = await self._fetch(
            _SURVEY, id=self._id, models=dumps(self.own_models), has_redis=has_redis, seconds=seconds
        )
        return Survey(
            now=row.now, batches_due=row.batches_due, waits_due=row.waits_due, work=row.work and Work(**row.work)
        )

    async def leave(self) -> None:
        await self._fetch(_LEAVE, id=self._id)

    async def models(self, alive_since: datetime) -> dict[str, ModelSummary]:
        """Those of every replica that has been alive since then. Where configs differ, this replica's counts."""
        others = {
            name: ModelSummary(**{field: summary[field] for field in ModelSummary.__slots__})
            for row in await self._fetch(_MODELS, since=alive_since)
            for name, summary in row.models.items()
        }
        return others | self.own_models

    async def forget_dead(self) -> None:
        await self._fetch(_FORGET)

    async def probe_disk(self) -> None:
        """Raises if Postgres has no room for another file."""
        await self._fetch(_PROBE_DISK)
