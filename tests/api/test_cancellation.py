"""A loop ends when it is cancelled, even in the moment that what it waits for arrives.

A wake-up takes a few turns of the event loop to reach its task, so each test cancels at every one of them.
"""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from stoker_api.keeper.webhooks import Webhooks
from stoker_api.streaming.hub import Hub
from stoker_api.workflows.service import WorkflowService
from stoker_schemas.config import Settings
from stoker_store.jobs.deliveries import Delivery
from stoker_store.runtime.loops import Tasks

pytestmark = pytest.mark.parametrize("turns", range(7))


async def pass_turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def ends_when_cancelled(task, turns):
    await pass_turns(turns)
    task.cancel()
    await pass_turns(20)
    return task.cancelled()


async def test_the_webhook_pass_as_a_delivery_ends(turns):
    due, recorded = [Delivery("job_1", "tenant-without-a-secret", "http://127.0.0.1/", 1)], asyncio.Event()

    async def take(*_, **__):
        return [due.pop()] if due else await asyncio.Event().wait()

    deliveries = SimpleNamespace(take=take, record=lambda *_: recorded.wait())
    delivering = asyncio.create_task(Webhooks(deliveries, Settings(), Mock(), Tasks()).deliver_due())
    await pass_turns(20)
    recorded.set()
    assert await ends_when_cancelled(delivering, turns)


async def test_the_wait_for_a_workflow_as_its_tenant_has_news(turns, monkeypatch):
    """The time limit of `Prefer: wait` is such a cancellation."""
    monkeypatch.setattr("stoker_api.workflows.service._SHORTEST_PAUSE_SECONDS", 0)
    hub, quiet = Hub(Mock(), Mock()), asyncio.Event()
    workflows = AsyncMock(**{"find.return_value": Mock(tenant="shop"), "to_json.return_value": {"finished_at": None}})
    watch = hub.watch_tenant("shop", Mock())
    monkeypatch.setattr(hub, "watch_tenant", lambda *_: watch)

    async def follow():
        async for state in WorkflowService(workflows, Mock(), hub, Mock()).states(Mock(), Mock()):
            if state is None:
                quiet.set()

    following = asyncio.create_task(follow())
    await quiet.wait()
    await pass_turns(20)
    watch.wake()
    assert await ends_when_cancelled(following, turns)
