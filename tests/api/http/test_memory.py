"""Tenants share the memory budget, and take turns at heavy work."""

import asyncio
import threading

import pytest

from stoker_api.http import memory
from stoker_api.http.memory import MemoryBudget
from stoker_api.http.turns import in_turn, offload, space_out
from stoker_schemas.errors import Failure

MB = 2**20


async def started(coroutine):
    """Its task, once it has finished or has begun to wait."""
    task = asyncio.ensure_future(coroutine)
    for _ in range(5):
        await asyncio.sleep(0)
    return task


async def test_a_tenant_gets_half_and_then_waits_while_another_does_not():
    budget = MemoryBudget(100 * MB)
    holds = [budget.hold("noisy") for _ in range(8)]
    tasks = [await started(hold.reserve_upload(10 * MB)) for hold in holds]
    assert [task.done() for task in tasks] == [True] * 5 + [False] * 3
    assert (await started(budget.hold("quiet").reserve_upload(10 * MB))).done()
    assert (await started(budget.hold("noisy").reserve_upload(100))).done()
    for hold in holds[:5]:
        hold.release()
    await asyncio.gather(*tasks)
    assert budget.used == 40 * MB + 100


async def test_uploads_that_fill_a_share_are_parsed_one_at_a_time():
    budget = MemoryBudget(40 * MB)
    first, second = budget.hold("one"), budget.hold("one")
    for hold in (first, second):
        await hold.reserve_upload(10 * MB)
    await first.reserve(50 * MB)
    waiting = await started(second.reserve(50 * MB))
    assert not waiting.done()
    first.release()
    await waiting
    second.release()
    assert budget.used == 0


async def test_a_long_line_is_refused_by_the_settings_name(monkeypatch):
    monkeypatch.setattr(memory, "_MAX_WAITING", 1)
    budget = MemoryBudget(MB)
    await budget.hold("one").reserve_upload(MB)
    waiting = await started(budget.hold("one").reserve_upload(MB))
    with pytest.raises(Failure, match=r"limits\.max_memory_bytes"):
        await budget.hold("one").reserve_upload(MB)
    assert waiting.cancel()


async def test_large_work_is_spaced_out_only_beside_another_tenant():
    budget = MemoryBudget(1000 * MB)
    await budget.hold("noisy").reserve(100 * MB)
    assert (await started(budget.hold("noisy").reserve(100 * MB))).done()
    quiet = budget.hold("quiet")
    paused = await started(budget.hold("noisy").reserve(100 * MB))
    assert (await started(quiet.reserve(100 * MB))).done()
    assert paused.cancel()


async def test_one_tenants_flood_does_not_queue_anothers_work():
    budget, gate = MemoryBudget(MB), threading.Event()

    async def work(tenant, call):
        with budget.serving(tenant):
            return await in_turn(call)

    flood = [await started(work("noisy", gate.wait)) for _ in range(20)]
    try:
        assert await asyncio.wait_for(work("quiet", lambda: "done"), 60) == "done"
    finally:
        gate.set()
    await asyncio.gather(*flood)


async def test_only_a_large_request_leaves_the_event_loop():
    with MemoryBudget(10 * MB).serving("one") as hold:
        assert await offload(threading.current_thread) is threading.current_thread()
        await hold.reserve(MB)
        assert await offload(threading.current_thread) is not threading.current_thread()


async def test_a_tenants_burst_is_spaced_out_only_while_another_is_active():
    budget = MemoryBudget(100 * MB)

    async def let_through(line):
        tasks = [await started(space_out(budget.hold("noisy"), line, seconds=60)) for _ in range(3)]
        return [task.done() or not task.cancel() for task in tasks]

    assert await let_through("alone") == [True, True, True]
    quiet = budget.hold("quiet")
    assert await let_through("in company") == [True, False, False]
    assert (await started(space_out(quiet, "in company", seconds=60))).done()
