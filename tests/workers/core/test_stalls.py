"""One job that hangs is stopped, and neither its batch-mates nor a job that waits its turn."""

import pytest

from tests.support.scripted import script
from tests.workers.core.support import endings, stored, submit


@pytest.fixture
async def busy(store, start_worker, tmp_path):
    """A worker with one silent job and one that moves, and a function that lets time pass."""
    worker = await start_worker()
    silent_id = await submit(store, script(after=str(tmp_path / "never")))
    silent, settled = await worker.start(silent_id)
    mate, _ = await worker.start(await submit(store, script(after=str(tmp_path / "never"))))

    def tick(times, gauges):
        for _ in range(times):
            mate.alive()
            worker.me.engine = gauges
            worker.lifecycle.check_for_stall()
        assert (mate.stop_reason, worker.lifecycle.crashed.is_set()) == (None, False)

    return worker, silent, settled, tick


async def test_a_silent_job_with_nothing_to_wait_for_moves_with_its_reason(store, busy):
    _, silent, settled, tick = busy
    tick(300, {"waiting": 0})
    assert silent.stop_reason is None
    tick(1, {"waiting": 0})
    await settled
    row = await stored(store, silent.row.id)
    assert (row.status, endings(row), row.suspect) == ("queued", ["crashed"], False)
    assert "no progress for 300 s (stall_seconds)" in row.attempts[0]["error"]


@pytest.mark.parametrize("gauges", [{"waiting": 1}, {}])
async def test_a_job_that_may_be_waiting_its_turn_hangs_only_once_a_much_later_one_has_passed_it(store, busy, gauges):
    worker, silent, _, tick = busy
    await submit(store, script())
    await worker.ticket()
    tick(2000, gauges)
    tick(1, {"waiting": 0})
    assert silent.stop_reason is None
    await submit(store, script())
    await worker.ticket()
    tick(1, gauges)
    assert silent.stop_reason == "crashed"
