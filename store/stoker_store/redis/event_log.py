"""Publishes events and logs them for replay, in one step.

Each job has a Redis stream whose ids are `epoch-counter`. A stream refuses an id below its last one, which is
the fence: once a later epoch has written, an earlier one can neither log nor publish.

Postgres decides what is true. After it has lost commits, a log may hold events that by its account never happened.
Readers stop at those, and the job's rightful writer, once they fence it out, deletes the log.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stoker_schemas.codec import dumps, loads
from stoker_store.jobs.large_events import LargeEvents
from stoker_store.jobs.outlines import Outlines
from stoker_store.jobs.rows import JobRow
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.redis.connection import Cause, RedisConnection, RedisDown
from stoker_store.redis.entries import FIRST_SEQ, Entry, epoch_of, seq_of

PAGE = 256
_LIVE_SECONDS = 6 * 3600
_FIRST_START = seq_of(1, 1)
# One call is one message to every replica, and Redis drops a subscriber that falls 32 MB behind.
_CALL_BYTES = 2**20

# ARGV: the channel, two lifetimes, then the seven values of `_values` for each key.
_APPEND = """
local lines, orphans, refused = {}, {}, {}
for i, key in ipairs(KEYS) do
  local action, id, line, checkpoint, claim, previous, obsolete = unpack(ARGV, 7 * i - 3, 7 * i + 3)
  local accepted = true
  if action ~= 'announce' then
    local orphan = previous ~= '' and #redis.call('XRANGE', key, previous, previous) == 0
    local reply = redis.pcall('XADD', key, id, 'e', action == 'end' and '' or line, 'c', checkpoint, 'a', claim)
    if type(reply) == 'table' and reply.err then
      if not string.find(reply.err, 'equal or smaller') then return reply end
      accepted = false
      local last = redis.call('XREVRANGE', key, '+', '-', 'COUNT', 1)[1]
      refused[#refused + 1] = {i - 1, last and last[1] or ''}
    else
      if orphan then orphans[#orphans + 1] = i - 1 end
      for old in string.gmatch(obsolete, '%S+') do redis.call('XDEL', key, old) end
      redis.call('EXPIRE', key, action == 'end' and ARGV[3] or ARGV[2])
    end
  end
  if accepted and line ~= '' then lines[#lines + 1] = line end
end
if #lines > 0 then redis.call('PUBLISH', ARGV[1], table.concat(lines, '\\n')) end
return {orphans, refused}
"""

# Only if its last id is still ARGV[1], for since then a later epoch may have set a true fence.
_DELETE_IF_UNCHANGED = """
local last = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
if (last and last[1] or '') == ARGV[1] then redis.call('UNLINK', KEYS[1]) end
"""


class Logged(NamedTuple):
    entry: Entry
    checkpoint: str = ""
    """The runner's own state after this event. It is logged, but no client sees it."""
    overwrites: set[str] | None = None
    """As `overwritten_by` gives it, for a progress event."""
    obsoletes: Sequence[int] = ()
    """The seqs of the events just before it, in order, whose place it takes in the log."""

    @property
    def size(self) -> int:
        return len(self.entry.json) + len(self.checkpoint)


@dataclass(slots=True)
class Appended:
    """The jobs for which something went wrong."""

    broken: set[str] = field(default_factory=set)
    """Their logs lack an event."""
    fenced: set[tuple[str, str]] = field(default_factory=set)
    """With the claim that, by Postgres's account too, no longer holds them."""

    def is_fenced(self, logged: Logged) -> bool:
        return (logged.entry.job_id, logged.entry.claim) in self.fenced


class EventLog:
    def __init__(
        self, connection: RedisConnection, outlines: Outlines, large_events: LargeEvents, replay_seconds: int
    ) -> None:
        self._connection = connection
        self._replay_seconds = replay_seconds
        self._outlines = outlines
        self._large_events = large_events
        self._redis = connection.redis
        self._append = self._redis.register_script(_APPEND)
        self._delete_if_unchanged = self._redis.register_script(_DELETE_IF_UNCHANGED)
        # Channels ignore the database number, so they carry it.
        scope = f"{connection.prefix}:{connection.url.db}"
        self._events = f"{scope}:events"
        self._nudges = f"{scope}:nudges"
        self._parents = f"{scope}:parents"
        self._still_full = False

    async def append(self, batch: Sequence[Logged]) -> Appended:
        """An event that is too large goes as a reference, so it must be in Postgres by now."""
        appended = Appended()
        for part in _parts(batch):
            orphans, refused = await self._run(part)
            appended.broken |= orphans
            if refused:
                await self._settle_refusals(refused, appended)
        return appended

    async def read(self, job_id: str, after: int) -> tuple[list[Logged], bool]:
        """A page of the events past `after`, and whether the log goes on."""
        key, start = self._key(job_id), f"({_stream_id(after)}"
        found: Any = await self._connection.call(lambda: self._redis.xrange(key, start, "+", PAGE))
        page = [Logged(Entry.parse(item["e"], item.get("a", "")), item["c"]) for _, item in found if item["e"]]
        return page, len(found) == PAGE

    async def read_known(self, row: JobRow, after: int) -> tuple[list[Logged], bool]:
        """The same, up to the first event of an epoch or an attempt that the row does not know."""
        page, more = await self.read(row.id, after)
        claims = {"", *(attempt["started_at"] for attempt in row.attempts)}
        for index, logged in enumerate(page):
            if epoch_of(logged.entry.seq) > row.epoch or logged.entry.claim not in claims:
                return page[:index], False
        return page, more

    async def resolve(self, reference: Entry) -> Logged | None:
        """The progress event that a reference stands for, unless it has been deleted."""
        if not (stored := await self._large_events.get(reference.job_id, reference.seq)):
            return None
        line, checkpoint = stored
        return Logged(Entry.parse(line)._replace(needs=reference.needs), checkpoint)

    async def catch_up(self, row: JobRow) -> bool:
        """Fold into the row what was logged after its checkpoint. Says whether that is all that clients saw."""
        if row.result_omitted:
            return False
        whole = False
        # From one early: the checkpoint's own event proves that the log was not wiped.
        cursor = row.result_seq - 1
        with contextlib.suppress(RedisDown, DatabaseUnavailable):
            more = True
            while more:
                page, more = await self.read_known(row, cursor)
                for logged in page:
                    cursor = logged.entry.seq
                    if cursor == row.result_seq:
                        whole = True
                    elif logged.entry.type in ("progress", "snapshot") or cursor == _FIRST_START:
                        whole = await self._fold_into(row, logged)
            return whole
        return False

    async def recover(self, row: JobRow) -> None:
        """Shut every earlier epoch out of the log, then take over what they published."""
        fence = Entry(row.id, row.tenant, seq_of(row.epoch, 0), 0, "fence", row.status, "", row.claim)
        row.stale = True
        with contextlib.suppress(RedisDown):
            _, refused = await self._run([Logged(fence)])
            row.stale = not await self.catch_up(row) or bool(refused)
            if refused:
                await self._settle_refusals(refused, Appended())

    async def trim(self, job_id: str, keep_from: int) -> None:
        key, first = self._key(job_id), _stream_id(keep_from)
        await self._connection.call(lambda: self._redis.xtrim(key, minid=first, approximate=False))

    async def erase(self, job_ids: Sequence[str]) -> None:
        """Best effort: a log that is missed here expires by itself."""
        with contextlib.suppress(RedisDown):
            await self._connection.call(lambda: self._redis.unlink(*map(self._key, job_ids)))

    async def make_room(self) -> None:
        """While Redis is full, delete the logs of ended jobs, and if it still is at the next call, all logs."""
        cause = self._connection.fault.cause if self._connection.fault else None
        everything, self._still_full = self._still_full and cause is Cause.FULL, cause is Cause.FULL
        if cause in (Cause.FULL, Cause.EVICTING):
            cursor = await self._delete_some(0, everything)
            while cursor:
                cursor = await self._delete_some(cursor, everything)

    async def nudge(self, ids: Sequence[str]) -> None:
        """Tell workers of cancelled jobs, by id, or of preempted attempts. Heartbeats make up for a lost one."""
        with contextlib.suppress(RedisDown):
            await self._connection.call(lambda: self._redis.publish(self._nudges, dumps(ids)))

    async def tell_of_parents(self) -> None:
        """Some have ended. If this is lost, a keeper's next survey finds them."""
        await self._connection.call(lambda: self._redis.publish(self._parents, ""))

    async def listen_for_parents(self, on_ended: Callable[[], None]) -> None:
        await self._connection.listen(self._parents, lambda _: on_ended(), lambda: None)

    async def listen(self, on_lines: Callable[[list[str]], None], on_subscribed: Callable[[], None]) -> None:
        await self._connection.listen(self._events, lambda message: on_lines(message.split("\n")), on_subscribed)

    async def listen_for_nudges(self, on_nudge: Callable[[list[str]], None]) -> None:
        await self._connection.listen(self._nudges, lambda message: on_nudge(loads(message)), lambda: None)

    async def _run(self, batch: Sequence[Logged]) -> tuple[set[str], list[tuple[Logged, str]]]:
        """Gives the jobs whose logs lack an earlier event, and each refused event with its log's last id."""
        keys = [self._key(logged.entry.job_id) for logged in batch]
        arguments: list[Any] = [self._events, _LIVE_SECONDS, self._replay_seconds]
        for logged in batch:
            arguments += _values(logged)
        orphans, refused = await self._connection.write(lambda: self._append(keys, arguments))
        return {batch[index].entry.job_id for index in orphans}, [(batch[index], last) for index, last in refused]

    async def _settle_refusals(self, refused: list[tuple[Logged, str]], appended: Appended) -> None:
        """An epoch is committed before it is logged. So if the writer's is still the row's, the fence is false."""
        try:
            rows = await asyncio.gather(*(self._outlines.get(logged.entry.job_id) for logged, _ in refused))
        except DatabaseUnavailable:
            appended.broken.update(logged.entry.job_id for logged, _ in refused)
            return
        for (logged, last_id), row in zip(refused, rows, strict=True):
            entry = logged.entry
            if row and (row.epoch, row.claim) == (epoch_of(entry.seq), entry.claim):
                await self._start_log_again(logged, last_id)
                appended.broken.add(entry.job_id)
            else:
                appended.fenced.add((entry.job_id, entry.claim))

    async def _start_log_again(self, logged: Logged, last_id: str) -> None:
        await self._connection.call(lambda: self._delete_if_unchanged([self._key(logged.entry.job_id)], [last_id]))
        await self._run([logged])

    async def _fold_into(self, row: JobRow, logged: Logged) -> bool:
        """Fold one event into the row, unless there is a hole before it."""
        if not logged.entry.follows(row.result_seq):
            return False
        if logged.entry.is_reference:
            if not (resolved := await self.resolve(logged.entry)):
                return False
            logged = resolved
        entry, data = logged.entry, loads(logged.entry.json)["data"]
        if not row.can_fold(entry.type, data):
            return False
        if entry.type == "snapshot":
            row.restore(data)
        elif entry.type == "progress":
            row.advance(entry.seq, data)
        row.result_seq = entry.seq
        if logged.checkpoint:
            row.checkpoint = loads(logged.checkpoint)
        return True

    async def _delete_some(self, cursor: int, everything: bool) -> int:
        """One step of a scan. Returns where it goes on, or 0."""
        after, keys = await self._connection.call(lambda: self._redis.scan(cursor, self._key("*"), 1000))
        if not everything:
            pipeline = self._redis.pipeline(transaction=False)
            for key in keys:
                pipeline.ttl(key)
            lifetimes = await self._connection.call(pipeline.execute)
            keys = [key for key, seconds in zip(keys, lifetimes, strict=True) if seconds <= self._replay_seconds]
        if keys:
            await self._connection.call(lambda: self._redis.unlink(*keys))
        return int(after)

    def _key(self, job_id: str) -> str:
        return f"{self._connection.prefix}:log:{job_id}"


def _parts(batch: Sequence[Logged]) -> Iterator[list[Logged]]:
    part: list[Logged] = []
    size = 0
    for logged in batch:
        part.append(logged._replace(entry=logged.entry.reference()) if logged.entry.large else logged)
        if (size := size + part[-1].size) >= _CALL_BYTES:
            yield part
            part, size = [], 0
    if part:
        yield part


def _values(logged: Logged) -> list[str]:
    entry = logged.entry
    previous = logged.obsoletes[-1] if logged.obsoletes else entry.needs
    return [
        _action(entry),
        _stream_id(entry.seq),
        "" if entry.type == "fence" else entry.line,
        logged.checkpoint,
        entry.claim,
        _stream_id(previous) if entry.type == "progress" else "",
        " ".join(map(_stream_id, logged.obsoletes)),
    ]


def _action(entry: Entry) -> str:
    # A job that never ran has no log, and its row can supply all of its events.
    if entry.seq == FIRST_SEQ or (entry.terminal and entry.needs == FIRST_SEQ):
        return "announce"
    return "end" if entry.terminal else "log"


def _stream_id(seq: int) -> str:
    return f"{seq >> 32}-{seq & 0xFFFFFFFF}"
