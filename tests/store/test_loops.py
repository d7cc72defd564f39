"""Stopping background tasks leaves none behind, whatever they do with the first cancellation."""

import asyncio
import contextlib

import pytest

from stoker_store.runtime.loops import Tasks


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("stoker_store.runtime.loops._CANCEL_AGAIN_SECONDS", 0.01)


async def stops(tasks):
    await asyncio.sleep(0)
    done, _ = await asyncio.wait([asyncio.create_task(tasks.stop())], timeout=10)
    return bool(done)


async def lose_a_cancellation():
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.Event().wait()
    await asyncio.Event().wait()


async def test_a_task_that_loses_its_cancellation_is_stopped():
    tasks = Tasks()
    task = tasks.start(lose_a_cancellation())
    assert await stops(tasks)
    assert task.cancelled()


async def test_so_is_one_that_belongs_to_another_task():
    outer, inner = Tasks(), Tasks()
    task = inner.start(lose_a_cancellation())

    async def schedule():
        try:
            await asyncio.Event().wait()
        finally:
            await inner.stop()

    outer.start(schedule())
    assert await stops(outer)
    assert task.cancelled()


async def test_a_task_that_starts_during_the_stop_is_stopped():
    tasks, late = Tasks(), []
    tasks.start(asyncio.Event().wait()).add_done_callback(lambda _: late.append(tasks.start(asyncio.Event().wait())))
    assert await stops(tasks)
    assert [task.cancelled() for task in late] == [True]


async def test_a_task_has_time_to_clean_up(monkeypatch):
    monkeypatch.setattr("stoker_store.runtime.loops._CANCEL_AGAIN_SECONDS", 60)
    tasks, cleaned = Tasks(), asyncio.Event()

    async def work():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.02)
            cleaned.set()

    tasks.start(work())
    assert await stops(tasks)
    assert cleaned.is_set()
