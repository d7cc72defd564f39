"""One Redis subscription for the process, fanned out to bounded queues, one for each thing a client follows."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from stoker_api.http.memory import Hold, current_hold
from stoker_store.jobs.queries import Queries, Version
from stoker_store.redis.entries import Entry, epoch_of, is_lost, status_seq
from stoker_store.redis.event_log import EventLog


@dataclass(slots=True, eq=False)
class Budget:
    """The bytes of events that one client may still leave unread."""

    left: int
    disconnect: Callable[[], object] | None = None
    """For a connection that would outlive its streams."""
    hold: Hold = field(default_factory=current_hold)
    """The client's part of the process's memory."""

    def spend(self, size: int) -> None:
        self.left -= size
        self.hold.add(size)

    def refund(self, size: int) -> None:
        self.left += size
        self.hold.remove(size)


class Watch:
    """Events that wait for a client. Those that do not fit are dropped, and `stale` says so."""

    __slots__ = ("_entries", "_size", "_waiter", "budget", "closed", "cursor", "key", "stale", "statuses_only")

    def __init__(self, key: str, budget: Budget, statuses_only: bool) -> None:
        self.key = key
        self.statuses_only = statuses_only
        self.budget = budget
        self.cursor = 0
        """The seq that the client has reached."""
        self.stale = False
        """Events may have been missed."""
        self.closed = False
        self._entries: list[Entry] = []
        self._size = 0
        self._waiter: asyncio.Future[None] | None = None

    def put(self, entry: Entry) -> None:
        if self.statuses_only and entry.type in ("progress", "snapshot"):
            return
        # One event is always let in, or a large one could never be delivered live.
        if self.budget.left > 0 and (not self._entries or self.budget.hold.has_room()):
            self._entries.append(entry)
            self._size += len(entry.json)
            self.budget.spend(len(entry.json))
        else:
            self.stale = True
        self.wake()

    def disagrees_with(self, job: Version, cursor_before: int) -> bool:
        """The row can supply a newer event, or has lost those that the client had before it was read."""
        if max(status_seq(job.epoch, job.status), job.result_seq) > self.cursor:
            return True
        if self.statuses_only:
            return epoch_of(cursor_before) > job.epoch
        return is_lost(cursor_before, job.epoch, job.status, job.result_seq)

    def wake(self, stale: bool = False) -> None:
        self.stale |= stale
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def take(self) -> list[Entry]:
        """What has arrived. Empty when the wait ended for another reason."""
        if not (self._entries or self.stale or self.closed):
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        return self.drain()

    def drain(self) -> list[Entry]:
        entries, self._entries = self._entries, []
        self.budget.refund(self._size)
        self._size = 0
        return entries


class Hub:
    def __init__(self, events: EventLog, queries: Queries) -> None:
        self._events = events
        self._queries = queries
        self._jobs: defaultdict[str, set[Watch]] = defaultdict(set)
        self._tenants: defaultdict[str, set[Watch]] = defaultdict(set)
        self._closed = False

    def watch(self, job_id: str, budget: Budget, statuses_only: bool = False) -> Watch:
        return self._add(self._jobs, Watch(job_id, budget, statuses_only))

    def watch_tenant(self, tenant: str, budget: Budget) -> Watch:
        return self._add(self._tenants, Watch(tenant, budget, statuses_only=True))

    def forget(self, watch: Watch) -> None:
        watch.drain()
        for index in (self._jobs, self._tenants):
            if watch in (watches := index.get(watch.key, set())):
                watches.remove(watch)
                if not watches:
                    del index[watch.key]

    async def listen(self) -> None:
        await self._events.listen(self._deliver, self._after_gap)

    async def check_postgres(self) -> None:
        """Find what was committed and never published, as when a worker dies between the two."""
        if cursors := {watch: watch.cursor for watches in self._jobs.values() for watch in watches}:
            jobs = {job.id: job for job in await self._queries.versions(list(self._jobs))}
            for watch, cursor in cursors.items():
                if watch.key not in jobs or watch.disagrees_with(jobs[watch.key], cursor):
                    watch.wake(stale=True)

    async def ping(self) -> None:
        """Wake every stream, so that an idle one can show its client that it is alive."""
        for watch in self._all():
            watch.wake()

    def close(self, clients: set[Budget] | None = None) -> None:
        """End these clients' streams, or else all of them, so that they reconnect to another replica."""
        self._closed |= clients is None
        for watch in self._all():
            if clients is None or watch.budget in clients:
                watch.closed = True
                watch.wake()

    def _add(self, index: defaultdict[str, set[Watch]], watch: Watch) -> Watch:
        watch.closed = self._closed
        index[watch.key].add(watch)
        return watch

    def _all(self) -> Iterator[Watch]:
        for watches in (*self._jobs.values(), *self._tenants.values()):
            yield from watches

    def _deliver(self, lines: list[str]) -> None:
        for line in lines:
            if self._tenants or line[: line.index(" ")] in self._jobs:
                entry = Entry.parse(line)
                for watch in self._tenants.get(entry.tenant, ()):
                    watch.put(entry)
                for watch in self._jobs.get(entry.job_id, ()):
                    if watch.statuses_only and entry.terminal and entry.is_reference:
                        # A long poll answers with the job, which only the row has.
                        watch.wake(stale=True)
                    else:
                        watch.put(entry)

    def _after_gap(self) -> None:
        for watch in self._all():
            watch.wake(stale=True)
