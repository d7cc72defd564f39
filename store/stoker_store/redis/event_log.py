"""Publishes events and logs them for replay, in one step.

Each job has a Redis stream whose ids are `epoch-counter`. A stream refuses an id below its last one, which is
the fence: once a later epoch has written, an earlier one can neither log nor publish.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stoker_schemas.codec import dumps, loads
from stoker_store.jobs.rows import JobRow
from stoker_store.redis.connection import RedisConnection, RedisDown
from stoker_store.redis.entries import FIRST_SEQ, Entry, seq_of

PAGE = 256
_LIVE_SECONDS = 6 * 3600
_FIRST_START = seq_of(1, 1)

# ARGV: the channel, two lifetimes, then four values for each key: what to do, stream id, line, checkpoint.
_APPEND = """
local lines, orphans = {}, {}
for i, key in ipairs(KEYS) do
  local action, id, line, checkpoint = unpack(ARGV, 4 * i, 4 * i + 3)
  local accepted = true
  if action ~= 'announce' then
    if action == 'continue' and redis.call('EXISTS', key) == 0 then orphans[#orphans + 1] = i - 1 end
    local reply = redis.pcall('XADD', key, id, 'e', action == 'end' and '' or line, 'c', checkpoint)
    if type(reply) == 'table' and reply.err then
      if not string.find(reply.err, 'equal or smaller') then return reply end
      accepted = false
    else
      redis.call('EXPIRE', key, action == 'end' and ARGV[3] or ARGV[2])
    end
  end
  if accepted and line ~= '' then lines[#lines + 1] = line end
end
if #lines > 0 then redis.call('PUBLISH', ARGV[1], table.concat(lines, '\\n')) end
return orphans
"""


class Logged(NamedTuple):
    entry: Entry
    checkpoint: str = ""
    """The runner's own state after this event. It is logged, but no client sees it."""


class EventLog:
    def __init__(self, connection: RedisConnection, replay_seconds: int) -> None:
        self._connection, self._replay_seconds = connection, replay_seconds
        self._redis = connection.redis
        self._append = self._redis.register_script(_APPEND)
        # Channels ignore the database number, so they carry it.
        scope = f"{connection.prefix}:{connection.url.db}"
        self._events, self._nudges = f"{scope}:events", f"{scope}:nudges"

    async def append(self, batch: Sequence[Logged]) -> set[str]:
        """Returns the jobs whose earlier events Redis has lost."""
        values: list[str] = []
        for entry, checkpoint in batch:
            values += _action(entry), _stream_id(entry.seq), entry.line, checkpoint
        orphans = await self._run([entry.job_id for entry, _ in batch], values)
        return {batch[index].entry.job_id for index in orphans}

    async def read(self, job_id: str, after: int) -> tuple[list[Logged], bool]:
        """A page of the events past `after`, and whether the log goes on."""
        key, start = self._key(job_id), f"({_stream_id(after)}"
        found: Any = await self._connection.call(lambda: self._redis.xrange(key, start, "+", PAGE))
        return [Logged(Entry.parse(item["e"]), item["c"]) for _, item in found if item["e"]], len(found) == PAGE

    async def catch_up(self, row: JobRow) -> bool:
        """Fold into the row what was logged after its checkpoint. Says whether that is all that clients saw."""
        whole = False
        # From one early: the checkpoint's own event proves that the log was not wiped.
        cursor = row.result_seq - 1
        with contextlib.suppress(RedisDown):
            more = True
            while more:
                page, more = await self.read(row.id, cursor)
                for logged in page:
                    cursor = logged.entry.seq
                    if cursor == row.result_seq:
                        whole = True
                    elif logged.entry.type in ("progress", "snapshot") or cursor == _FIRST_START:
                        whole = _fold_into(row, logged)
            return whole
        return False

    async def recover(self, row: JobRow) -> None:
        """Shut every earlier epoch out of the log, then take over what they published."""
        try:
            await self._run([row.id], ["open", _stream_id(seq_of(row.epoch, 0)), "", ""])
        except RedisDown:
            row.stale = True
        else:
            row.stale = not await self.catch_up(row)

    async def trim(self, job_id: str, keep_from: int) -> None:
        await self._connection.call(lambda: self._redis.xtrim(self._key(job_id), minid=_stream_id(keep_from)))

    async def erase(self, job_ids: Sequence[str]) -> None:
        """Best effort: a log that is missed here expires by itself."""
        with contextlib.suppress(RedisDown):
            await self._connection.call(lambda: self._redis.unlink(*map(self._key, job_ids)))

    async def nudge(self, ids: Sequence[str]) -> None:
        """Tell workers of cancelled jobs, by id, or of preempted attempts. Heartbeats make up for a lost one."""
        with contextlib.suppress(RedisDown):
            await self._connection.call(lambda: self._redis.publish(self._nudges, dumps(ids)))

    async def listen(self, on_lines: Callable[[list[str]], None], on_subscribed: Callable[[], None]) -> None:
        await self._connection.listen(self._events, lambda message: on_lines(message.split("\n")), on_subscribed)

    async def listen_for_nudges(self, on_nudge: Callable[[list[str]], None]) -> None:
        await self._connection.listen(self._nudges, lambda message: on_nudge(loads(message)), lambda: None)

    async def _run(self, job_ids: list[str], values: list[str]) -> list[int]:
        keys = [self._key(job_id) for job_id in job_ids]
        arguments: list[Any] = [self._events, _LIVE_SECONDS, self._replay_seconds, *values]
        orphans: list[int] = await self._connection.write(lambda: self._append(keys, arguments))
        return orphans

    def _key(self, job_id: str) -> str:
        return f"{self._connection.prefix}:log:{job_id}"


def _fold_into(row: JobRow, logged: Logged) -> bool:
    """Fold one event into the row, unless there is a hole before it."""
    entry = logged.entry
    if not entry.follows(row.result_seq):
        return False
    data = loads(entry.json)["data"]
    if entry.type == "snapshot":
        row.restore(data)
    elif entry.type == "progress":
        row.advance(entry.seq, data)
    row.result_seq = entry.seq
    if logged.checkpoint:
        row.checkpoint = loads(logged.checkpoint)
    return True


def _action(entry: Entry) -> str:
    # A job that never ran has no log, and its row can supply all of its events.
    if entry.seq == FIRST_SEQ or (entry.terminal and entry.needs == FIRST_SEQ):
        return "announce"
    return "end" if entry.terminal else "continue" if entry.type == "progress" else "open"


def _stream_id(seq: int) -> str:
    return f"{seq >> 32}-{seq & 0xFFFFFFFF}"
