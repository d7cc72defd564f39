"""Who gets memory next, and who gives way for it.

A loaded model stays while it has work. It gives way to a higher priority, or once another has waited for a turn.
"""

import time
from collections.abc import Callable, Iterable, Sequence

from stoker_cli.stack.pools import LocalPool
from stoker_cli.stack.workers import LocalWorker, Phase

# A turn is at least this many times as long as its load took, so that most of the time goes to jobs.
_TURN_IN_LOADS = 4
# An idle worker stays for as long as its load took, within these bounds, since its next job is often on its way.
_LEAST_LINGER, _MOST_LINGER = 1, 5
# The part of a turn for which a starved model is safe from the priorities that starved it.
_SAFE_PART = 0.25


class Turns:
    def __init__(self, turn_seconds: float) -> None:
        self._turn = turn_seconds
        self._served_at: dict[int, float] = {}
        """When a worker last had jobs of each priority."""

    def observe(self, workers: Iterable[LocalWorker]) -> None:
        for worker in workers:
            if worker.is_active and worker.pool.priority is not None:
                self._served_at[worker.pool.priority] = time.monotonic()

    def in_order(self, waiting: Iterable[LocalPool]) -> list[LocalPool]:
        return sorted(waiting, key=lambda pool: (not self.is_starved(pool), -_priority(pool), pool.waiting_since))

    def is_overdue(self, pool: LocalPool) -> bool:
        return pool.waiting_since is not None and time.monotonic() > pool.waiting_since + self._turn

    def is_starved(self, pool: LocalPool) -> bool:
        """For a whole turn, only higher priorities have been served."""
        own_level = [at for priority, at in self._served_at.items() if priority <= _priority(pool)]
        return self.is_overdue(pool) and all(time.monotonic() > at + self._turn for at in own_level)

    def to_give_way(
        self, pool: LocalPool, workers: Sequence[LocalWorker], is_enough: Callable[[list[LocalWorker]], bool]
    ) -> list[LocalWorker] | None:
        """The workers that should make room for one of this pool's, or None if those that may would not make enough."""
        chosen: list[LocalWorker] = []
        for worker in self._in_order_of_leaving(pool, workers):
            chosen.append(worker)
            if is_enough(chosen):
                break
        else:
            return None
        # Some may be on another card, or too small to matter beside a later one.
        for worker in reversed(chosen[:-1]):
            if is_enough(others := [other for other in chosen if other is not worker]):
                chosen = others
        return chosen

    def _in_order_of_leaving(self, pool: LocalPool, workers: Sequence[LocalWorker]) -> list[LocalWorker]:
        serving = [worker for worker in workers if worker.phase is Phase.SERVING and worker.pool is not pool]
        leaving = [worker for worker in workers if worker.phase is Phase.LEAVING]
        idle = [worker for worker in serving if worker.pool.priority is None and _has_lingered(worker, pool)]
        asleep = [worker for worker in workers if worker.phase is Phase.SLEEPING and worker.pool is not pool]
        order = [*leaving, *sorted(idle, key=_idle_since), *sorted(asleep, key=_idle_since)]
        if pool.waiting_since is None:
            # It has a worker, and one more is not worth another model's.
            return order
        busy = [worker for worker in serving if worker.pool.priority is not None]
        firsts = {worker.pool: worker for worker in reversed(busy)}.values()
        order += [worker for worker in busy if worker not in firsts and _priority(worker.pool) <= _priority(pool)]
        yielding = [worker for worker in busy if worker not in order and self._yields(worker, pool)]
        return order + sorted(yielding, key=lambda worker: (_priority(worker.pool), worker.phase_began))

    def _yields(self, worker: LocalWorker, pool: LocalPool) -> bool:
        turn = max(self._turn, _TURN_IN_LOADS * worker.load_seconds)
        if is_more_urgent(pool, worker):
            return not worker.was_starved or worker.seconds_in_phase > _SAFE_PART * turn
        is_next = self.is_overdue(pool) if _priority(pool) == _priority(worker.pool) else self.is_starved(pool)
        return is_next and worker.seconds_in_phase > turn


def is_more_urgent(pool: LocalPool, worker: LocalWorker) -> bool:
    return _priority(pool) > _priority(worker.pool)


def _priority(pool: LocalPool) -> int:
    return pool.priority or 0


def _idle_since(worker: LocalWorker) -> float:
    reported = float("-inf") if worker.idle_seconds is None else time.monotonic() - worker.idle_seconds
    return max(reported, worker.pool.used_at)


def _has_lingered(worker: LocalWorker, pool: LocalPool) -> bool:
    if is_more_urgent(pool, worker):
        return True
    linger = min(_MOST_LINGER, max(_LEAST_LINGER, worker.load_seconds))
    # Quick jobs come and go between two looks at the queue, so only the worker knows.
    says_idle = worker.idle_seconds is None or worker.idle_seconds > linger
    return says_idle and time.monotonic() > worker.pool.used_at + linger
