"""Gives one client one job's events, in order and with no hole, whatever Redis has kept."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Iterable
from typing import Protocol, Self

from stoker_api.auth.signed_urls import UrlSigner
from stoker_api.jobs.queue_position import QueuePositions
from stoker_api.jobs.service import JobService
from stoker_api.streaming.hub import Budget, Hub
from stoker_schemas.errors import Code, Failure
from stoker_schemas.jobs import Status
from stoker_store.jobs.rows import JobRow
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.redis.connection import RedisDown
from stoker_store.redis.entries import FIRST_SEQ, Entry, first_entry, snapshot_entry, status_entry, status_seq
from stoker_store.redis.event_log import EventLog

# While a hole cannot be filled, every live event shows it again.
_RETRY_SECONDS = 0.5


class Follower:
    """Use as `async with`, which raises `Failure` if there is no such job."""

    def __init__(
        self,
        tenant: str,
        job_id: str,
        after: int,
        budget: Budget,
        *,
        hub: Hub,
        jobs: JobService,
        events: EventLog,
        positions: QueuePositions,
        signer: UrlSigner,
    ) -> None:
        self._tenant = tenant
        self._job_id = job_id
        self._after = after
        self._budget = budget
        self._hub = hub
        self._jobs = jobs
        self._events = events
        self._positions = positions
        self._signer = signer
        self._row: JobRow | None = None
        self._hole = False
        self._retry_at = 0.0
        self.finished = False
        """The client has the terminal event."""

    async def __aenter__(self) -> Self:
        # Watch first and read second, so that nothing falls between the two.
        self._watch = self._hub.watch(self._job_id, self._budget)
        self._watch.cursor = self._after
        try:
            row = self._row = await self._jobs.find(self._tenant, self._job_id)
            if not row.ended and self._after >> 32 > row.epoch:
                raise Failure(Code.INVALID_INPUT, f"after: The job has no event {self._after}.", "after")
        except BaseException:
            self._hub.forget(self._watch)
            raise
        self.finished = row.ended and self._after >= status_seq(row.epoch, row.status)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._hub.forget(self._watch)

    async def batches(self, replay_lock: asyncio.Lock | None = None) -> AsyncGenerator[list[Entry], None]:
        """Ends after the terminal event, or early if this process stops. An empty batch means all is quiet.

        Followers that share `replay_lock` replay one at a time.
        """
        watch = self._watch
        while not (self.finished or watch.closed):
            if self._row or watch.stale or (self._hole and time.monotonic() > self._retry_at):
                watch.stale = False
                self._retry_at = time.monotonic() + _RETRY_SECONDS
                try:
                    async with replay_lock or contextlib.nullcontext():
                        async for batch in self._catch_up():
                            yield batch
                except DatabaseUnavailable:
                    self._hole = True
            else:
                yield self._accept(await watch.take())

    async def _catch_up(self) -> AsyncGenerator[list[Entry], None]:
        row, self._row = self._row or await self._jobs.find(self._tenant, self._job_id), None
        needs_position = row.status == Status.QUEUED and self._watch.cursor < status_seq(row.epoch, row.status)
        queue = await self._positions.of(row) if needs_position else None
        derived = [first_entry(row, queue), status_entry(row, queue)]
        while not self.finished:
            logged, more = await self._read(row)
            # A status from the row must not jump over pages that are still unread.
            known = [entry for entry in derived if not more or entry.seq == FIRST_SEQ]
            batch = self._accept(sorted([*logged, *known], key=lambda entry: entry.seq))
            if not batch and self._watch.cursor < row.result_seq:
                batch, more = self._accept([snapshot_entry(row)]), True
            elif not batch and more:
                batch, more = self._accept(derived), False
            if batch:
                yield batch
            if not more and self._watch.cursor >= row.result_seq:
                return

    async def _read(self, row: JobRow) -> tuple[list[Entry], bool]:
        with contextlib.suppress(RedisDown):
            if row.attempts:
                page, more = await self._events.read(row.id, self._watch.cursor)
                return [logged.entry for logged in page], more
        return [], False

    def _accept(self, entries: Iterable[Entry]) -> list[Entry]:
        watch, accepted = self._watch, []
        for entry in entries:
            if entry.follows(watch.cursor) and not self.finished:
                accepted.append(self._signer.entry(entry))
                watch.cursor, self.finished, self._hole = entry.seq, entry.terminal, False
            elif entry.seq > watch.cursor:
                self._hole = True
        return accepted


class FollowerFactory(Protocol):
    """`Follower`, with the arguments that are the same for every client filled in."""

    def __call__(self, tenant: str, job_id: str, after: int, budget: Budget) -> Follower: ...
