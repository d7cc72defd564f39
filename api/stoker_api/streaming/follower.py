"""Gives one client one job's events, in order and with no hole, whatever Redis has kept.

While it waits for the client, it holds one batch of events and no row.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Iterable, Iterator
from typing import Protocol, Self

from stoker_api.auth.signed_urls import UrlSigner
from stoker_api.jobs.queue_position import QueuePositions
from stoker_api.jobs.service import job_not_found
from stoker_api.streaming.hub import Budget, Hub
from stoker_api.streaming.large_entries import LargeEntries
from stoker_schemas.errors import Code, Failure, refused
from stoker_schemas.jobs import Status
from stoker_store.jobs.outlines import Outlines
from stoker_store.jobs.rows import JobRow, is_id
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.redis.connection import RedisDown
from stoker_store.redis.entries import (
    FIRST_SEQ,
    Entry,
    derived_entries,
    epoch_of,
    is_lost,
    snapshot_entry,
    status_seq,
    with_requeues,
)
from stoker_store.redis.event_log import EventLog

# While a hole cannot be filled, every live event shows it again.
_RETRY_SECONDS = 0.5
# A cursor that is further past the job than this is a client's mistake, and not the mark of a restore.
_MOST_LOST_EPOCHS = 128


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
        outlines: Outlines,
        large_entries: LargeEntries,
        events: EventLog,
        positions: QueuePositions,
        signer: UrlSigner,
    ) -> None:
        self._tenant = tenant
        self._job_id = job_id
        self._after = after
        self._budget = budget
        self._hub = hub
        self._outlines = outlines
        self._large_entries = large_entries
        self._events = events
        self._positions = positions
        self._signer = signer
        self._row: JobRow | None = None
        self._behind = True
        """The log or the row has more to give."""
        self._reference: Entry | None = None
        """The next event, if it has to be fetched."""
        self._gone_seq = 0
        """That of a reference that led to nothing."""
        self._hole = False
        self._retry_at = 0.0
        self.finished = False
        """The client has the terminal event."""

    async def __aenter__(self) -> Self:
        # Watch first and read second, so that nothing falls between the two.
        self._watch = self._hub.watch(self._job_id, self._budget)
        self._watch.cursor = self._after
        try:
            row = self._row = await self._find()
            mistaken = epoch_of(self._after) > row.epoch + _MOST_LOST_EPOCHS
            if mistaken and not row.ended:
                raise refused("after", f"The job has no event {self._after}.")
        except BaseException:
            self._hub.forget(self._watch)
            raise
        self.finished = row.ended and (mistaken or self._after == status_seq(row.epoch, row.status))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._hub.forget(self._watch)

    async def batches(
        self, replay_lock: asyncio.Lock | None = None, *, copies: bool = True
    ) -> AsyncGenerator[list[Entry], None]:
        """Ends after the terminal event, or early if this process stops. An empty batch means all is quiet.

        Followers that share `replay_lock` replay one at a time. `copies` is false if large events are sent in pieces.
        """
        watch, turn = self._watch, replay_lock or asyncio.Lock()
        if turn.locked():
            self._row = None
        while not (self.finished or watch.closed):
            try:
                if self._reference:
                    reference, self._reference = self._reference, None
                    async with turn, self._large_entries.fetch(reference, self._budget.hold, copies=copies) as entry:
                        if batch := self._accept_fetched(reference, entry):
                            yield batch
                        if not self.finished:
                            # Or it would stay in memory, uncounted, until the next event.
                            batch.clear()
                        del entry
                elif self._behind or watch.stale or (self._hole and time.monotonic() > self._retry_at):
                    watch.stale = self._behind = False
                    self._retry_at = time.monotonic() + _RETRY_SECONDS
                    async with turn:
                        if batch := await self._catch_up():
                            with self._counting(batch):
                                yield batch
                else:
                    arrived = await watch.take()
                    with self._counting(batch := self._accept(arrived)):
                        yield batch
                    # The row has all that an ending needs, so there is no reason to wait.
                    self._behind |= any(entry.terminal for entry in arrived)
                    del arrived
            except Failure as failure:
                if not (isinstance(failure, DatabaseUnavailable) or failure.code is Code.SHARE_FULL):
                    raise
                self._behind, self._hole = False, True

    async def _catch_up(self) -> list[Entry]:
        """One batch from the log and the row."""
        watch = self._watch
        row, self._row = self._row or await self._find(), None
        if is_lost(watch.cursor, row.epoch, row.status, row.result_seq):
            # Postgres was restored to a time before what the client holds, so its seq has to go back, once.
            watch.drain()
            watch.cursor, self._behind = 0, True
            return self._accept([snapshot_entry(row)])
        needs_position = row.status == Status.QUEUED and watch.cursor < status_seq(row.epoch, row.status)
        queue = await self._positions.of(row) if needs_position else None
        derived = derived_entries(row, queue)
        logged, more = await self._read(row)
        # A status from the row must not jump over pages that are still unread.
        known = [entry for entry in derived if not more or entry.seq == FIRST_SEQ]
        batch = self._accept(sorted([*logged, *known], key=lambda entry: entry.seq))
        if not (batch or self._reference):
            if watch.cursor < row.result_seq:
                batch, more = self._accept([snapshot_entry(row)]), True
            elif more:
                batch, more = self._accept(derived), False
        self._behind |= more or watch.cursor < row.result_seq
        return batch

    async def _find(self) -> JobRow:
        row = await self._outlines.get(self._job_id) if is_id("job", self._job_id) else None
        if row is None or row.tenant != self._tenant:
            raise job_not_found(self._job_id)
        return row

    async def _read(self, row: JobRow) -> tuple[list[Entry], bool]:
        with contextlib.suppress(RedisDown):
            if row.attempts:
                page, more = await self._events.read_known(row, self._watch.cursor)
                return [logged.entry for logged in page if logged.entry.seq != self._gone_seq], more
        return [], False

    def _accept(self, entries: Iterable[Entry]) -> list[Entry]:
        """Those that follow the client's cursor, up to the first reference."""
        watch, accepted = self._watch, []
        for entry in with_requeues(entries):
            if self._reference or self.finished:
                self._behind = True
                break
            if not entry.follows(watch.cursor):
                self._hole |= entry.seq > watch.cursor
            elif entry.is_reference:
                self._reference = entry
            else:
                accepted.append(self._signer.entry(entry))
                watch.cursor, self.finished, self._hole = entry.seq, entry.terminal, False
        return accepted

    def _accept_fetched(self, reference: Entry, entry: Entry | None) -> list[Entry]:
        if entry and entry.follows(self._watch.cursor):
            self._watch.cursor, self.finished, self._hole = entry.seq, entry.terminal, False
            return [entry]
        # Like any hole, it is filled from the row, once that has passed it.
        self._gone_seq, self._behind = reference.seq, True
        return []

    @contextlib.contextmanager
    def _counting(self, batch: list[Entry]) -> Iterator[None]:
        size = sum(len(entry.json) for entry in batch)
        self._budget.hold.add(size)
        try:
            yield
        finally:
            self._budget.hold.remove(size)


class FollowerFactory(Protocol):
    """`Follower`, with the arguments that are the same for every client filled in."""

    def __call__(self, tenant: str, job_id: str, after: int, budget: Budget) -> Follower: ...
