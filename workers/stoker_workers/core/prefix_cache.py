"""What a worker's engine probably has cached, judged from the jobs that it has run."""

from collections import OrderedDict

from stoker_schemas.declarations import tokens_cached, tokens_used
from stoker_store.jobs.transitions import RecentJob
from stoker_workers.core.attempt import Attempt

# A claim searches the queue for each.
_MOST_RECENT_JOBS = 32
# Two hashes fewer is half of the prompt.
_UNSHARED_HASHES = 2


class PrefixCache:
    def __init__(self, capacity_tokens: int) -> None:
        self._capacity = capacity_tokens
        self._written = 0
        """Tokens that ended jobs have put in the cache. Older ones make way for them."""
        self._recent: OrderedDict[RecentJob, float] = OrderedDict()
        """The newest last, each with the value of `_written` at which it will have been evicted."""
        self._readers: dict[int, Attempt] = {}
        """For each prefix that is being read for the first time, the attempt that reads it."""

    def recent_jobs(self) -> list[RecentJob]:
        return [job for job, evicted_at in reversed(self._recent.items()) if evicted_at > self._written]

    def claimed(self, attempt: Attempt) -> None:
        """Also sets its `leader`, if an earlier job is still reading much the same prompt."""
        if not attempt.prefix_hashes:
            return
        cached = {one for job in self.recent_jobs() for one in job.hashes}
        for depth, one in enumerate(attempt.prefix_hashes, 1):
            if reader := self._readers.get(one):
                if depth + _UNSHARED_HASHES >= len(reader.prefix_hashes):
                    attempt.leader = reader.responded
            elif one not in cached:
                self._readers[one] = attempt
        attempt.responded.add_done_callback(lambda _: self._has_read(attempt))
        self._remember(attempt, evicted_at=float("inf"))

    def ended(self, attempt: Attempt) -> None:
        tokens = sum(tokens_used(attempt.row.result))
        self._written += max(0, tokens - tokens_cached(attempt.row.result))
        if attempt.prefix_hashes:
            self._remember(attempt, evicted_at=self._written + self._capacity - tokens)

    def _has_read(self, attempt: Attempt) -> None:
        for one in attempt.prefix_hashes:
            if self._readers.get(one) is attempt:
                del self._readers[one]

    def _remember(self, attempt: Attempt, evicted_at: float) -> None:
        job = RecentJob(attempt.tenant, attempt.prefix_hashes)
        self._recent[job] = evicted_at
        self._recent.move_to_end(job)
        if len(self._recent) > _MOST_RECENT_JOBS:
            self._recent.popitem(last=False)
