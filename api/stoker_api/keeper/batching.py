"""A pass changes a bounded number of rows in each statement."""

from collections.abc import Awaitable, Callable

from stoker_store.jobs.rows import JobRow
from stoker_store.store import Store

BATCH = 256


async def in_batches(store: Store, change: Callable[[], Awaitable[list[JobRow]]]) -> int:
    """Repeat a change of up to `BATCH` jobs until none is left, and announce each. Returns how many there were."""
    changed = 0
    while True:
        rows = await change()
        await store.announce(rows)
        changed += len(rows)
        if len(rows) < BATCH:
            return changed
