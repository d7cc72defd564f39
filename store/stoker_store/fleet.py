"""What workers record about themselves and their models."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta

from sqlalchemy import delete, exists, func, select, update
from sqlalchemy.dialects.postgresql import insert

from stoker_schemas.codec import storable
from stoker_schemas.facts import ModelFacts, ModelLimits
from stoker_schemas.model_config import ModelConfig
from stoker_store.postgres.database import Database
from stoker_store.postgres.tables import models, workers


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


def settings_digest(config: ModelConfig) -> str:
    """Of the settings that a model's limits depend on."""
    relevant = config.model_dump(exclude={"aliases", "slots", "min_workers", "max_workers", "idle_seconds"})
    if config.memory_gib is None:
        # So that it agrees with a release that does not know this setting.
        del relevant["memory_gib"]
    relevant["engine"].pop("gpu_memory_utilization", None)
    return hashlib.sha256(json.dumps(relevant, sort_keys=True, default=str).encode()).hexdigest()


class Fleet:
    def __init__(self, database: Database) -> None:
        self._fetch = database.fetch

    async def report(self, worker: WorkerRow, lease_seconds: float) -> bool:
        """Says whether the worker should drain. A worker that is stopping reports a lease of 0."""
        values = asdict(worker) | {"alive_until": func.now() + timedelta(seconds=lease_seconds)}
        del values["started_at"], values["drain_requested"]
        if not worker.metrics:
            del values["metrics"]
        statement = insert(workers).values(values).on_conflict_do_update(index_elements=["id"], set_=values)
        return bool((await self._fetch(statement.returning(workers.c.drain_requested)))[0][0])

    async def request_drain(self, worker_id: str) -> None:
        await self._fetch(update(workers).where(workers.c.id == worker_id).values(drain_requested=True))

    async def workers(self) -> list[WorkerRow]:
        query = select(*(workers.c[name] for name in WorkerRow.__slots__ if name != "metrics"))
        found = await self._fetch(query.where(workers.c.alive_until > func.now()).order_by(workers.c.started_at))
        return [WorkerRow(**row._asdict()) for row in found]

    async def metrics(self) -> Sequence[tuple[str, str, str]]:
        """Each worker's id, model and metrics. Those that left lately count too, so that a scrape gets their last."""
        return await self._fetch(select(workers.c.id, workers.c.model, workers.c.metrics))

    async def forget_dead_workers(self) -> None:
        await self._fetch(delete(workers).where(workers.c.alive_until < func.now() - timedelta(minutes=10)))

    async def model_loaded(self, name: str, config: ModelConfig, facts: ModelFacts, source: str | None = None) -> None:
        """`source` is what the worker chose, if the config left that to it."""
        learned = facts.model_dump(include={"revision", "limits", "tokenizer"})
        learned |= {"source": source or config.source, "loaded_with": settings_digest(config)}
        await self._save_model(name, loaded_at=func.now(), error=None, failed_at=None, failing_since=None, **learned)

    async def model_failed(self, name: str, source: str, error: str) -> None:
        await self._save_model(name, source=source, error=storable(error), failed_at=func.now())
        first = (models.c.name == name) & models.c.failing_since.is_(None)
        await self._fetch(update(models).where(first).values(failing_since=models.c.failed_at))

    async def model_serves(self, name: str) -> None:
        await self._fetch(update(models).where(models.c.name == name).values(failing_since=None))

    async def take_dead_loaders(self, before: datetime) -> Sequence[tuple[str, str, str | None]]:
        """The id, model and last step of each worker that fell silent while it loaded, with no load done since."""
        loaded = exists().where(models.c.name == workers.c.model, models.c.loaded_at > workers.c.started_at)
        dead = delete(workers).where(workers.c.state == "loading", workers.c.alive_until < before, ~loaded)
        return await self._fetch(dead.returning(workers.c.id, workers.c.model, workers.c.detail))

    async def models(self) -> dict[str, ModelRow]:
        found = await self._fetch(select(*(models.c[name] for name in ModelRow.__slots__)))
        return {
            row.name: ModelRow(**row._asdict() | {"limits": row.limits and ModelLimits.model_validate(row.limits)})
            for row in found
        }

    async def tokenizer(self, name: str) -> str | None:
        found = await self._fetch(select(models.c.tokenizer).where(models.c.name == name))
        return found[0].tokenizer if found else None

    async def _save_model(self, name: str, **values: object) -> None:
        statement = insert(models).values(name=name, **values)
        changes = {column: statement.excluded[column] for column in values}
        await self._fetch(statement.on_conflict_do_update(index_elements=["name"], set_=changes), timeout=30)
