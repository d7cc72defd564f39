"""What has happened to workers lately, kept after they have gone."""

from datetime import datetime
from typing import Literal

from sqlalchemy import delete, func, insert, select, text

from stoker_schemas.codec import storable
from stoker_schemas.history import WorkerEvent
from stoker_store.fleet import DEAD_LOADER
from stoker_store.postgres.database import Database
from stoker_store.postgres.tables import worker_events

EVENTS_KEPT = 1000
_DETAIL_CHARACTERS = 1000

Event = Literal["started", "loaded", "failed", "evicted", "slept", "woke", "drained", "stopped"]

# Of a worker that has fallen silent. One that leaves is `draining` with no job. One that died loading has `failed`.
UNRECORDED_LOSS = f"""(state <> 'draining' OR running > 0) AND NOT ({DEAD_LOADER}) AND NOT EXISTS (
    SELECT FROM worker_events WHERE worker = workers.id AND event = 'lost' AND at >= workers.alive_until)"""
_RECORD_LOSSES = text(f"""
    INSERT INTO worker_events (at, worker, model, event, detail)
    SELECT alive_until, id, model, 'lost', format('On %s. Jobs that it ran: %s.', host, running)
    FROM workers WHERE alive_until < :before AND {UNRECORDED_LOSS}
""")


class WorkerEvents:
    def __init__(self, database: Database) -> None:
        self._fetch = database.fetch

    async def record(self, worker: str, model: str, event: Event, detail: str | None = None) -> None:
        detail = detail and storable(detail, _DETAIL_CHARACTERS)
        await self._fetch(insert(worker_events).values(worker=worker, model=model, event=event, detail=detail))

    async def record_losses(self, before: datetime) -> None:
        await self._fetch(_RECORD_LOSSES, before=before)

    async def forget_old(self) -> None:
        newest = select(func.max(worker_events.c.id)).scalar_subquery()
        await self._fetch(delete(worker_events).where(worker_events.c.id <= newest - EVENTS_KEPT))

    async def newest(self, limit: int, model: str | None = None) -> list[WorkerEvent]:
        columns = worker_events.c
        statement = select(*(columns[name] for name in WorkerEvent.model_fields))
        if model is not None:
            statement = statement.where(columns.model == model)
        found = await self._fetch(statement.order_by(columns.at.desc(), columns.id.desc()).limit(limit))
        return [WorkerEvent(**row._asdict()) for row in found]
