"""The queues' history counts each job and token once, and stays within its bounds."""

import asyncio

import pytest

from stoker_store.worker_events import EVENTS_KEPT
from tests.api.keeper.support import sql, submit

END = """UPDATE jobs SET status = %s, error = %s, result = '{}', lease_expires_at = NULL, finished_at = now(),
    finish_number = next_finish_number(), retained_until = now() + interval '1 day', prompt_tokens = 100,
    counted = '{"cached_tokens": 25}', output_tokens = %s, started_at = created_at + interval '2 s' WHERE id = %s"""
RUN = """UPDATE jobs SET status = 'running', worker = 'w', lease_expires_at = now() + interval '1 hour',
    progress = jsonb_build_object('unit', 'tokens', 'done', %s::int) WHERE id = %s"""


def end(settings, job_id, status="succeeded", tokens=0):
    sql(settings, END, status, "{}" if status == "failed" else None, tokens, job_id)


def stored(settings, measure):
    """Its sum in the short steps and in the long ones."""
    return [total for (total,) in sql(settings, f"SELECT sum({measure}) FROM history GROUP BY step ORDER BY step")]


async def sample(store):
    await store.history.sample(await store.queries.backlog())


async def read(store, minutes=60, tenant=None, model=None):
    return await store.history.read(reader="reader", minutes=minutes, tenant=tenant, model=model)


async def test_a_sample_holds_the_queue_and_the_jobs_that_ended_by_tenant_and_model(store, settings):
    for model, tenant, status in [("a", "x", "succeeded"), ("a", "x", "failed"), ("b", "y", "failed")]:
        end(settings, await submit(store, model, tenant), status)
    for _ in range(3):
        await submit(store, "b", "y")
    await submit(store, "b", "y", waits=True)
    await sample(store)

    for minutes, step in [(60, 10), (61, 300)]:
        history = await read(store, minutes)
        [point] = history.data
        assert (history.step_seconds, point.queued, point.wait_seconds, point.cache_hit_rate) == (step, 3, 2, 0.25)
        assert point.failed_per_second == pytest.approx(2 * point.succeeded_per_second)
        assert [tuple(total.model_dump().values()) for total in history.totals] == [("x", "a", 1, 1), ("y", "b", 0, 1)]
    assert [point.queued for point in (await read(store, tenant="x")).data] == [0]
    assert [total.tenant for total in (await read(store, model="b")).totals] == ["y"]


async def test_a_long_jobs_tokens_count_as_they_are_written_and_only_once(store, settings):
    job_id = await submit(store)
    for done in (100, 250):
        sql(settings, RUN, done, job_id)
        await sample(store)
        assert stored(settings, "output_tokens") == [done, done]
    sql(settings, "UPDATE jobs SET status = 'queued', lease_expires_at = NULL")
    await sample(store)
    assert stored(settings, "output_tokens") == [250, 250]
    end(settings, job_id, tokens=300)
    await asyncio.gather(*(sample(store) for _ in range(4)))
    assert (stored(settings, "output_tokens"), stored(settings, "succeeded")) == ([300, 300], [1, 1])


async def test_short_steps_are_kept_for_an_hour_and_long_ones_for_a_day(store, settings):
    await sample(store)
    for age, steps in [("50 minutes", [10, 300]), ("20 minutes", [300]), ("23 hours", [])]:
        sql(settings, "UPDATE history SET at = at - %s::interval", age)
        await store.history.forget_old()
        assert [step for (step,) in sql(settings, "SELECT step FROM history ORDER BY step")] == steps


async def test_only_the_newest_events_of_workers_are_kept(store, settings):
    fill = "INSERT INTO worker_events (worker, model, event) SELECT n, 'm', 'started' FROM generate_series(1, %s) AS n"
    sql(settings, fill, EVENTS_KEPT + 5)
    await store.worker_events.record("last", "other", "failed", "No\0 weights.")
    await store.worker_events.forget_old()
    events = await store.worker_events.newest(2 * EVENTS_KEPT)
    assert (len(events), events[0].worker, events[-1].worker) == (EVENTS_KEPT, "last", "7")
    assert [event.worker for event in await store.worker_events.newest(10, "other")] == ["last"]
