"""What the fleet learns of a worker between two beats."""

import asyncio

import pytest

from stoker_schemas.config import Settings
from stoker_store.fleet import WorkerRow
from stoker_workers.core.heartbeat import Heartbeat
from tests.api.keeper.support import eventually, sql


@pytest.fixture
async def heartbeat(settings, monkeypatch):
    """One that has made its first reports, and whose next beat is an hour away."""
    monkeypatch.setattr(Settings, "tick_seconds", 3600)
    heartbeat = Heartbeat(settings, WorkerRow("w", "scripted", "host", pid=1, slots=1), {})
    await eventually(lambda: sql(settings, "SELECT state FROM workers WHERE presence IS NOT NULL") == [("loading",)])
    yield heartbeat
    await asyncio.to_thread(heartbeat.leave)


async def test_each_new_state_is_reported_without_waiting_for_a_beat(heartbeat, settings):
    for state in ("ready", "draining", "sleeping", "loading"):
        heartbeat.set_state(state)
        await eventually(lambda state=state: sql(settings, "SELECT state FROM workers") == [(state,)])


async def test_a_worker_that_leaves_while_it_loads_is_not_taken_for_dead(heartbeat, store, settings):
    await asyncio.to_thread(heartbeat.leave)
    assert sql(settings, "SELECT state FROM workers") == [("draining",)]
    assert (await store.fleet.overview()).workers == []
