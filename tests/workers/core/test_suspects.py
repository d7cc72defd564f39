"""A job is not failed for crashes that others cause, and does not stay a suspect."""

import asyncio

from tests.support.scripted import expected_text, script
from tests.workers.core.support import endings, eventually, stored, submit


async def test_a_new_poison_job_for_every_attempt_does_not_fail_an_innocent_one(store, start_worker, tmp_path):
    gate = tmp_path / "gate"
    innocent = await submit(store, script(after=str(gate)))
    for last in (False, False, False, True):
        worker = await start_worker()
        _, settled = await worker.start(innocent)
        poison = await submit(store, script(then="crash"))
        poisoned = worker.ticket()
        if last:
            # Its ticket is held, so there is no sign to wait for. A claim would take far less than this.
            await asyncio.wait([poisoned], timeout=0.5)
            gate.touch()
        await settled
        await poisoned
        await store.transitions.cancel([poison])
    row = await stored(store, innocent)
    assert endings(row) == ["suspected", "crashed", "crashed", "succeeded"]
    assert row.result["outputs"][0]["text"] == expected_text(3)


async def test_a_suspect_that_gets_past_the_crash_is_cleared_and_the_next_one_starts(store, start_worker):
    worker = await start_worker()
    jobs = [await submit(store, script(100_000, step=0.01)) for _ in range(2)]
    for job in jobs:
        await worker.start(job)
    worker.lifecycle.crash("A test killed it.")
    await worker.lifecycle.idle()
    assert [(await stored(store, job)).suspect for job in jobs] == [True, True]

    worker = await start_worker(lease_seconds=0.12)
    first, _ = await worker.start(jobs[0])
    await eventually(lambda: not first.row.suspect)
    assert not (await stored(store, jobs[0])).suspect
    await worker.start(jobs[1])
    assert first.in_runner
