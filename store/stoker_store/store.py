"""One process's connections, and everything that is built on them."""

import asyncio
import contextlib
from collections.abc import Sequence

from stoker_schemas.config import Settings
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.jobs import Status
from stoker_store.batches import Batches
from stoker_store.config_changes import ConfigChanges
from stoker_store.files.records import Files
from stoker_store.fleet import Fleet
from stoker_store.history import QueueHistory
from stoker_store.jobs.deliveries import Deliveries
from stoker_store.jobs.large_events import LargeEvents
from stoker_store.jobs.outlines import Outlines
from stoker_store.jobs.parked_calls import ParkedCalls
from stoker_store.jobs.queries import Queries
from stoker_store.jobs.rows import JobRow
from stoker_store.jobs.transitions import Transitions
from stoker_store.jobs.waits import Waits
from stoker_store.keys import Keys
from stoker_store.postgres.database import Database
from stoker_store.redis.connection import RedisConnection, RedisDown
from stoker_store.redis.entries import status_entry
from stoker_store.redis.event_log import EventLog, Logged
from stoker_store.redis.tickets import Tickets
from stoker_store.runtime.tracing import Tracer
from stoker_store.tokens import Tokens
from stoker_store.worker_events import WorkerEvents
from stoker_store.workflows import Workflows


def required_url(settings: Settings, name: str) -> str:
    if not (url := getattr(settings, name)):
        raise ConfigError(
            f"{name} is not set. Set STOKER_{name.upper()}, put it in the file given by --config, "
            "or join a local stack with --data DIR."
        )
    return str(url)


class Store:
    def __init__(self, settings: Settings, connections: int | None = None) -> None:
        """`connections` to Postgres, at most. The default is an API process's."""
        redis_url = required_url(settings, "redis_url")
        self.database = Database(required_url(settings, "database_url"), connections or settings.api_connections)
        self.transitions = Transitions(self.database, settings)
        self.queries = Queries(self.database, settings)
        self.outlines = Outlines(self.database)
        self.large_events = LargeEvents(self.database)
        self.fleet = Fleet(self.database)
        self.worker_events = WorkerEvents(self.database)
        self.history = QueueHistory(self.database)
        self.config_changes = ConfigChanges(self.database)
        self.files = Files(self.database, settings)
        self.batches = Batches(self.database, settings)
        self.waits = Waits(self.database, settings)
        self.workflows = Workflows(self.database, settings)
        self.keys = Keys(self.database)
        self.tokens = Tokens(self.database)
        self.deliveries = Deliveries(self.database, self.transitions.large_values)
        self.parked_calls = ParkedCalls(self.database)
        self.tracer = Tracer()
        self.redis = RedisConnection(redis_url, settings.redis_prefix)
        self.events = EventLog(self.redis, self.outlines, self.large_events, settings.replay_seconds)
        self.tickets = Tickets(redis_url, self.redis)

    async def announce(self, rows: Sequence[JobRow]) -> None:
        """Publish statuses that were just committed. Best effort: subscribers also check Postgres."""
        if not rows:
            return
        with contextlib.suppress(RedisDown):
            await self.events.append([Logged(status_entry(row)) for row in rows])
            if any(row.has_children and row.ended for row in rows):
                await self.events.tell_of_parents()
        for row in rows:
            if row.status == Status.QUEUED and row.epoch:
                self.tickets.send(row.model)

    async def close(self) -> None:
        await asyncio.to_thread(self.tickets.close)
        await asyncio.to_thread(self.tracer.close)
        await self.redis.close()
        await self.database.aclose()
