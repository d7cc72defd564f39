"""A job moves to another worker in several steps. Between whichever two a follower looks, it tells of the move once."""

import asyncio
import contextlib
import math
from datetime import UTC, datetime
from unittest import mock

import pytest

from stoker import Event
from stoker_api.state import AppState
from stoker_api.streaming.hub import Budget, Hub
from stoker_schemas.codec import loads
from stoker_store.jobs.transitions import Partial, Reason
from stoker_store.redis.connection import RedisDown
from stoker_workers.core.attempt import Attempt
from tests.api.keeper.support import submit
from tests.support.events import check_stream

MOVED_ONCE = ["queued", "started", "progress", "queued", "started", "snapshot", "progress", "done"]


class Client:
    """Follows a job, and gets on only when told to look."""

    def __init__(self, hub, follower):
        self._hub, self._batches = hub, follower.batches()
        self.events = []

    @property
    def types(self):
        return [event.type for event in self.events]

    async def look(self):
        await self._hub.check_postgres()
        while batch := await self._next_batch():
            self.events += [Event(**loads(entry.json)) for entry in batch]
        return self.events

    async def _next_batch(self):
        batch = asyncio.ensure_future(anext(self._batches, []))
        while not (await asyncio.wait([batch], timeout=0.002))[0]:
            await self._hub.ping()
        return batch.result()


@pytest.fixture
async def follow(settings, store):
    """On a replica that runs nothing in the background, so that a test decides the order of all steps."""
    state = AppState(settings)
    hub = Hub(state.store.events, state.store.queries)

    async def follow(job_id, after=0):
        follower = state.follow("default", job_id, after, Budget(2**20), hub=hub)
        client = Client(hub, await followers.enter_async_context(follower))
        await client.look()
        return client

    follow.events = state.store.events
    async with contextlib.AsyncExitStack() as followers:
        yield follow
    await state.store.close()


async def start(store):
    (claim,) = await store.transitions.claim("scripted", "w", "r", 1)
    attempt = Attempt(claim, math.inf, store.files, lambda *_: None)
    attempt.open()
    await store.events.append(attempt.emit(publishing=True))
    return attempt


async def say(store, attempt, text):
    attempt.report({"deltas": [{"index": 0, "text": text}], "progress": {"done": 1, "unit": "tokens"}})
    await store.events.append(attempt.emit(publishing=True))


async def finish(store, attempt):
    await say(store, attempt, "end")
    await store.announce(await store.transitions.settle([Partial.of(attempt.row, Reason.SUCCEEDED)]))


async def revoke(store):
    (row,) = await store.transitions.revoke(datetime.max.replace(tzinfo=UTC), 1)
    return row


async def requeue(store, revoked):
    await store.events.recover(revoked)
    await store.announce(await store.transitions.settle([Partial.of(revoked, Reason.LOST)]))


@pytest.mark.parametrize("revokes", [1, 2], ids=["one keeper", "the first keeper dies"])
async def test_a_rescue_under_way_is_no_start(store, follow, revokes):
    job_id = await submit(store)
    client = await follow(job_id)
    for _ in range(2):
        await say(store, await start(store), "a ")
        for _ in range(revokes):
            revoked = await revoke(store)
            assert (await client.look())[1:] == (await follow(job_id)).events[1:]
        await requeue(store, revoked)
    await finish(store, await start(store))
    await client.look()
    assert client.types == [*MOVED_ONCE[:-1], *MOVED_ONCE[3:]]
    assert [event.data["attempt"] for event in client.events if event.type == "started"] == [1, 2, 3]
    assert check_stream(client.events).text == "a a end"


async def test_what_a_worker_says_before_the_rescue_fences_it_is_not_skipped(store, follow):
    client = await follow(await submit(store))
    attempt = await start(store)
    revoked = await revoke(store)
    await client.look()
    await say(store, attempt, "late ")
    await requeue(store, revoked)
    await finish(store, await start(store))
    assert check_stream(await client.look()).text == "late end"
    assert client.types == MOVED_ONCE


async def test_a_start_that_overtakes_the_news_of_the_requeue_still_comes_after_it(store, follow):
    job_id = await submit(store)
    client, first = await follow(job_id), await start(store)
    await say(store, first, "a ")
    await client.look()
    requeued = await store.transitions.settle([Partial.of(first.row, Reason.PREEMPTED)])
    second = await start(store)
    await store.announce(requeued)
    await client.look()
    await finish(store, second)
    events = await client.look()
    assert (client.types, check_stream(events).text) == (MOVED_ONCE, "a end")
    for count, event in enumerate(events[:-1], 1):
        assert (await follow(job_id, after=event.seq)).events == events[count:]


async def test_a_replica_without_redis_tells_of_each_move_from_the_row(store, follow):
    client = await follow(await submit(store))
    with mock.patch.object(follow.events, "read", side_effect=RedisDown):
        await say(store, await start(store), "a ")
        await client.look()
        revoked = await revoke(store)
        await client.look()
        await requeue(store, revoked)
        await start(store)
        await client.look()
    assert client.types == ["queued", "started", "snapshot", "queued", "started"]
