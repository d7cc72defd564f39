"""A suspect is a job that was running when an engine died. A worker runs one at a time, and charges it for a crash.

It may still be innocent, and a newer job the cause. So the attempt that could fail it runs with no other job.
"""

import asyncio
from collections import Counter

from stoker_schemas.config import Settings
from stoker_schemas.declarations import amount
from stoker_store.jobs.rows import JobRow
from stoker_store.jobs.transitions import Reason
from stoker_workers.core.attempt import Attempt


def must_run_alone(row: JobRow, settings: Settings) -> bool:
    return row.suspect and (_endings(row)[Reason.CRASHED] + 1 >= settings.max_crashes or _at_last_loss(row, settings))


def may_be_cleared(row: JobRow, settings: Settings) -> bool:
    # A loss is charged to every job of the worker, suspect or not.
    return row.suspect and not _at_last_loss(row, settings)


async def shown_harmless(attempt: Attempt, tick_seconds: float) -> None:
    """Returns once the job has passed the point where the engine died, and has kept going for a while."""
    row = attempt.row
    endings = _endings(row)
    await _passes(attempt, amount(row.progress, "done"), tick_seconds)
    # Twice as long each time, so that a job that kills engines now and then is not cleared for ever.
    await asyncio.sleep(tick_seconds * 2 ** min(endings[Reason.SUSPECTED] + endings[Reason.LOST], 30))
    await _passes(attempt, amount(row.progress, "done"), tick_seconds)


async def _passes(attempt: Attempt, done: float, tick_seconds: float) -> None:
    while amount(attempt.row.progress, "done") <= done:
        await asyncio.sleep(tick_seconds)


def _at_last_loss(row: JobRow, settings: Settings) -> bool:
    losses = _endings(row)[Reason.LOST]
    return losses > 0 and losses + 1 >= settings.max_losses


def _endings(row: JobRow) -> Counter[str]:
    return Counter(attempt["reason"] for attempt in row.attempts)
