"""What workers record about themselves and their models."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import delete, func, select, text, update
from sqlalchemy.dialects.postgresql import insert

from stoker_schemas.codec import Json, dumps, storable
from stoker_schemas.facts import ModelFacts, ModelLimits
from stoker_schemas.model_config import LATER_SETTINGS, ModelConfig
from stoker_store.postgres.database import Database
from stoker_store.postgres.tables import config_changes, models, pools, workers

_PREFIXES_AT_ONCE = 10_000
_FORGET_PREFIXES = text(f"""
    DELETE FROM prefixes WHERE hash = ANY(ARRAY(
        SELECT hash FROM prefixes WHERE used_at < now() - interval '10 minutes'
        LIMIT {_PREFIXES_AT_ONCE} FOR UPDATE SKIP LOCKED))
    RETURNING hash
""")


@dataclass(slots=True)
class WorkerRow:
    id: str
    model: str
    host: str
    pid: int
    slots: int
    state: str = "loading"
    detail: str | None = None
    model_revision: str | None = None
    running: int = 0
    job_seconds: float | None = None
    """A moving average of how long its jobs take."""
    engine: dict[str, float] = field(default_factory=dict)
    metrics: str = ""
    """In Prometheus's text format. Empty keeps what is stored."""
    started_at: datetime | None = None
    drain_requested: bool = False
    presence: str | None = None
    """Names the subscription that it holds in Redis, whose end shows its death. None while it has none."""
    idle_seconds: float | None = None
    """Since its last job left. None until it has had one."""
    memory: list[Json] = field(default_factory=list)
    """Each is a `HeldMemory`."""


class Instructions(NamedTuple):
    """The answer to a worker's report."""

    drain_requested: bool
    config_version: str


@dataclass(slots=True)
class ModelRow:
    name: str
    source: str
    revision: str | None
    limits: ModelLimits | None
    loaded_at: datetime | None
    error: str | None
    failed_at: datetime | None
    failing_since: datetime | None
    loaded_with: str | None


@dataclass(slots=True)
class Overview:
    workers: list[WorkerRow]
    """Those that have reported within a lease."""
    models: list[ModelRow]
    queued_models: list[str]
    any_running: bool
    removed_since: dict[str, datetime]
    keeper_absent_seconds: float | None
    """How long no replica has led the keepers. 0 while one does, and None if none ever has."""
    config_version: str
    paused: list[str]
    waits_for_memory: dict[str, str]


# Skips along the index from one model to the next, so that no backlog is read.
QUEUED_MODELS = """ARRAY(
    WITH RECURSIVE queued(model) AS (
        (SELECT model FROM jobs WHERE status = 'queued' ORDER BY model LIMIT 1) UNION ALL
        SELECT next.model FROM queued, LATERAL (
            SELECT model FROM jobs WHERE status = 'queued' AND model > queued.model ORDER BY model LIMIT 1) AS next
    ) TABLE queued)"""
# Of a worker that has fallen silent: it was loading, and no load has been done since it started.
DEAD_LOADER = """state = 'loading'
    AND NOT EXISTS (SELECT FROM models WHERE name = workers.model AND loaded_at > workers.started_at)"""

_WORKER_COLUMNS = ", ".join(name for name in WorkerRow.__slots__ if name != "metrics")
# By now(), which is read before the rows, a worker that has just left could seem alive.
_OVERVIEW = text(f"""
    SELECT
        (SELECT coalesce(json_agg(alive ORDER BY started_at), '[]')
            FROM (SELECT {_WORKER_COLUMNS} FROM workers WHERE alive_until > clock_timestamp()) AS alive) AS workers,
        (SELECT coalesce(json_agg(known), '[]')
            FROM (SELECT {", ".join(ModelRow.__slots__)} FROM models) AS known) AS models,
        {QUEUED_MODELS} AS queued_models,
        EXISTS (SELECT FROM jobs WHERE status = 'running') AS any_running,
        (SELECT coalesce(json_object_agg(name, since), '{{}}') FROM removed_models) AS removed_since,
        (SELECT greatest(0, extract(epoch FROM now() - expires_at))::float8 FROM leases WHERE name = 'keeper')
            AS keeper_absent_seconds,
        (SELECT version FROM config_changes) AS config_version,
        ARRAY(SELECT model FROM pools WHERE paused) AS paused,
        (SELECT coalesce(json_object_agg(model, waits_for), '{{}}') FROM pools WHERE waits_until > now())
            AS waits_for_memory
""")
_OVERVIEW_TYPE = TypeAdapter(Overview)
_TAKE_DEAD_LOADERS = text(
    f"DELETE FROM workers WHERE {DEAD_LOADER} AND alive_until < :before RETURNING id, model, detail"
)
_SERVED = text("SELECT DISTINCT model FROM workers WHERE alive_until > :since AND state <> 'draining'")
_MARK_REMOVED = text("""
    WITH returned AS (
        DELETE FROM removed_models WHERE name <> ALL(CAST(:names AS text[]))
    ), marked AS (
        INSERT INTO removed_models (name) SELECT unnest(CAST(:names AS text[])) ON CONFLICT DO NOTHING
        RETURNING name, since
    )
    TABLE marked UNION ALL SELECT name, since FROM removed_models WHERE name = ANY(CAST(:names AS text[]))
""")
_NOTE_WAITS = text("""
    WITH waits AS (SELECT * FROM json_each_text(CAST(:waits AS json))), over AS (
        UPDATE pools SET waits_until = NULL WHERE waits_until IS NOT NULL AND model NOT IN (SELECT key FROM waits)
    )
    INSERT INTO pools (model, waits_for, waits_until) SELECT *, now() + make_interval(secs => :seconds) FROM waits
    ON CONFLICT (model) DO UPDATE SET waits_for = excluded.waits_for, waits_until = excluded.waits_until
""")


def settings_digest(config: ModelConfig) -> str:
    """Of the settings that a model's limits depend on."""
    irrelevant = {"aliases", "slots", "min_workers", "max_workers", "idle_seconds", "reorder_seconds"}
    # These count only when changed, so that the digest agrees with that of a release that does not know them.
    for name in LATER_SETTINGS:
        if getattr(config, name) == ModelConfig.model_fields[name].default:
            irrelevant.add(name)
    relevant = config.model_dump(exclude=irrelevant)
    relevant["engine"].pop("gpu_memory_utilization", None)
    return hashlib.sha256(json.dumps(relevant, sort_keys=True, default=str).encode()).hexdigest()


class Fleet:
    def __init__(self, database: Database) -> None:
        self._fetch = database.fetch

    async def report(self, worker: WorkerRow, lease_seconds: float) -> Instructions:
        """A worker that is stopping reports a lease of 0."""
        values = asdict(worker) | {"alive_until": func.now() + timedelta(seconds=lease_seconds)}
        del values["started_at"], values["drain_requested"]
        if not worker.metrics:
            del values["metrics"]
        statement = insert(workers).values(values).on_conflict_do_update(index_elements=["id"], set_=values)
        version = select(config_changes.c.version).scalar_subquery()
        return Instructions(*(await self._fetch(statement.returning(workers.c.drain_requested, version)))[0])

    async def request_drain(self, worker_id: str) -> None:
        await self._fetch(update(workers).where(workers.c.id == worker_id).values(drain_requested=True))

    async def withdraw_drain(self, worker_id: str) -> None:
        """The worker then starts again, under the same id."""
        drained = update(workers).where(workers.c.id == worker_id, workers.c.drain_requested)
        await self._fetch(drained.values(drain_requested=False, started_at=func.now()))

    async def set_paused(self, model: str, paused: bool) -> None:
        statement = insert(pools).values(model=model, paused=paused)
        await self._fetch(statement.on_conflict_do_update(index_elements=["model"], set_={"paused": paused}))

    async def note_waits_for_memory(self, waits: dict[str, str], seconds: float) -> None:
        """Just these pools wait, each for what its text says. That lapses unless it is said again in time."""
        await self._fetch(_NOTE_WAITS, waits=dumps(waits), seconds=seconds)

    async def overview(self) -> Overview:
        return _OVERVIEW_TYPE.validate_python((await self._fetch(_OVERVIEW))[0]._asdict())

    async def workers(self) -> list[WorkerRow]:
        return (await self.overview()).workers

    async def served_models(self, since: datetime) -> set[str]:
        """Those with a worker that was alive at this time or later, and is not leaving."""
        return {row.model for row in await self._fetch(_SERVED, since=since)}

    async def mark_removed(self, names: list[str]) -> dict[str, datetime]:
        """Record that just these models are removed. Says since when each has been."""
        return {row.name: row.since for row in await self._fetch(_MARK_REMOVED, names=names)}

    async def metrics(self) -> Sequence[tuple[str, str, str]]:
        """Each worker's id, model and metrics. Those that left lately count too, so that a scrape gets their last."""
        return await self._fetch(select(workers.c.id, workers.c.model, workers.c.metrics))

    async def forget_dead_workers(self) -> None:
        await self._fetch(delete(workers).where(workers.c.alive_until < func.now() - timedelta(minutes=10)))

    async def forget_old_prefixes(self) -> None:
        while len(await self._fetch(_FORGET_PREFIXES)) == _PREFIXES_AT_ONCE:
            pass

    async def model_loaded(self, name: str, config: ModelConfig, facts: ModelFacts, source: str | None = None) -> None:
        """`source` is what the worker chose, if the config left that to it."""
        learned = facts.model_dump(include={"revision", "limits", "tokenizer"})
        learned |= {"source": source or config.source, "loaded_with": settings_digest(config)}
        await self._save_model(name, loaded_at=func.now(), error=None, failed_at=None, failing_since=None, **learned)

    async def model_updated(self, name: str, config: ModelConfig, limits: ModelLimits) -> None:
        """A worker has taken new settings without loading again."""
        changes = {"limits": limits.model_dump(), "loaded_with": settings_digest(config)}
        await self._fetch(update(models).where(models.c.name == name).values(changes))

    async def forget_failure(self, name: str) -> None:
        """Its settings are about to change, so it has to be tried again."""
        failing = update(models).where(models.c.name == name, models.c.error.is_not(None))
        await self._fetch(failing.values(error=None, failed_at=None, failing_since=None, loaded_with=None))

    async def model_failed(self, name: str, source: str | None, error: str) -> None:
        """With no source, for a model that is only in other replicas' configs, the stored one is kept."""
        stored = select(models.c.source).where(models.c.name == name).scalar_subquery()
        await self._save_model(
            name, source=func.coalesce(source, stored, ""), error=storable(error), failed_at=func.now()
        )
        first = (models.c.name == name) & models.c.failing_since.is_(None)
        await self._fetch(update(models).where(first).values(failing_since=models.c.failed_at))

    async def model_serves(self, name: str) -> None:
        await self._fetch(update(models).where(models.c.name == name).values(failing_since=None))

    async def take_dead_loaders(self, before: datetime) -> Sequence[tuple[str, str, str | None]]:
        """The id, model and last step of each worker that fell silent while it loaded, with no load done since."""
        return await self._fetch(_TAKE_DEAD_LOADERS, before=before)

    async def tokenizer(self, name: str) -> str | None:
        found = await self._fetch(select(models.c.tokenizer).where(models.c.name == name))
        return found[0].tokenizer if found else None

    async def _save_model(self, name: str, **values: object) -> None:
        statement = insert(models).values(name=name, **values)
        changes = {column: statement.excluded[column] for column in values}
        await self._fetch(statement.on_conflict_do_update(index_elements=["name"], set_=changes), timeout=30)
