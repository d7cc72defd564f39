"""What one attempt has in its job's replay log, so that it can keep the log small."""

from collections import deque
from typing import NamedTuple

from stoker_store.redis.entries import MAX_EVENT_BYTES, opens_epoch
from stoker_store.redis.event_log import Logged

MAX_LOG_BYTES = 2 * 2**20
"""Once an attempt has this much in Redis, its events go to Postgres, until a checkpoint lets the log be trimmed."""

# What is kept of the events before the checkpoint, for clients that reconnect.
_REPLAY_EVENTS, _REPLAY_BYTES = 2048, MAX_LOG_BYTES // 2
# Events that a later one overwrites are kept while they add up to less, so that a replay shows each step.
_WORTH_DROPPING_BYTES = 4096


class _Kept(NamedTuple):
    seq: int
    needs: int
    size: int
    in_postgres: bool
    overwrites: set[str] | None


class LogIndex:
    def __init__(self) -> None:
        self._kept: deque[_Kept] = deque()
        self._bytes = self._bytes_in_redis = 0
        self.uses_postgres = False

    def has_room(self, logged: Logged) -> bool:
        return logged.size <= MAX_EVENT_BYTES and self._bytes_in_redis + logged.size <= MAX_LOG_BYTES

    def add(self, logged: Logged, in_postgres: bool = False) -> Logged:
        """Note an event. Returns it as it is to be logged: in place of those that it makes needless."""
        overwrites = logged.overwrites
        if overwrites is not None and logged.checkpoint:
            overwrites = overwrites | {"the checkpoint"}
        if needless := self._needless_after(overwrites):
            for _ in needless:
                self._count(self._kept.pop(), -1)
            entry = logged.entry._replace(needs=needless[0].needs)
            logged = logged._replace(entry=entry, obsoletes=[kept.seq for kept in needless])
        self._kept.append(_Kept(logged.entry.seq, logged.entry.needs, logged.size, in_postgres, overwrites))
        self._count(self._kept[-1], 1)
        self.uses_postgres |= in_postgres
        return logged

    def trim(self, saved_seq: int) -> int | None:
        """Forget the oldest events that a checkpoint has made up for. Returns the first seq to keep, if any went."""
        kept, count = self._kept, len(self._kept)
        while len(kept) > 1 and kept[0].seq < saved_seq and (len(kept) > _REPLAY_EVENTS or self._bytes > _REPLAY_BYTES):
            self._count(kept.popleft(), -1)
        return kept[0].seq if len(kept) < count else None

    def _needless_after(self, overwrites: set[str] | None) -> list[_Kept]:
        if overwrites is None:
            return []
        found = []
        for kept in reversed(self._kept):
            # An attempt's first event stays, since it tells the attempt's seqs from those of a lost history.
            if kept.overwrites is None or not kept.overwrites <= overwrites or opens_epoch(kept.needs):
                break
            found.append(kept)
        return found[::-1] if sum(kept.size for kept in found) >= _WORTH_DROPPING_BYTES else []

    def _count(self, kept: _Kept, sign: int) -> None:
        self._bytes += sign * kept.size
        self._bytes_in_redis += 0 if kept.in_postgres else sign * kept.size
