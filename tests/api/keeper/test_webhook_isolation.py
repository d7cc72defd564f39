"""No tenant's webhooks hold up another's, none is dropped, and none is tried for ever."""

import asyncio
import base64
import contextlib
import json
import tracemalloc

import pytest
from sqlalchemy import text
from standardwebhooks import Webhook

from stoker_api.auth.signed_urls import UrlSigner
from stoker_api.keeper.webhooks import LEAST_WINDOW, Webhooks
from stoker_schemas.config import Settings
from stoker_schemas.errors import Failure, validated
from stoker_store.jobs.rows import new_id
from stoker_store.jobs.transitions import NewJob
from stoker_store.runtime.loops import Tasks
from tests.support.receiver import receiver

SECRET, OLD_SECRET = ("whsec_" + base64.b64encode(letter * 24).decode() for letter in (b"a", b"b"))


def webhooks(store, tenants, tasks=None, **tenant):
    config = {name: {"webhook_secret": SECRET} | tenant for name in tenants}
    settings = Settings(tenants=config, webhook_networks=["127.0.0.1/32"], webhook_retry_seconds=[0])
    return Webhooks(store.deliveries, settings, UrlSigner(store.files, settings), tasks or Tasks())


async def end_jobs(store, tenants, url, **fields):
    webhook = {"url": url, "status": "pending", "attempts": 0}
    jobs = [NewJob(new_id("job"), tenant, "generation", "m", webhook=webhook, **fields) for tenant in tenants]
    await store.transitions.submit(jobs)
    await store.transitions.cancel(ids := [job.id for job in jobs])
    return ids


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


@contextlib.asynccontextmanager
async def hanging(store, tenants, monkeypatch):
    """Delivers for these tenants. Gives the URL of a receiver that reads nothing, and its connections."""
    # So that a delivery that waits for a hanging one would wait for ever.
    monkeypatch.setattr("stoker_api.keeper.webhooks._TIMEOUT", 3600)
    connections, tasks = [], Tasks()

    def accept(_, writer):
        writer.transport.pause_reading()
        connections.append(writer)

    async def deliver():
        hooks = webhooks(store, tenants, tasks)
        while True:
            await hooks.deliver_due()
            await asyncio.sleep(0.05)

    async with await asyncio.start_server(accept, "127.0.0.1", 0, backlog=1024) as server:
        tasks.start(deliver())
        try:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", connections
        finally:
            await tasks.stop()
            for writer in connections:
                writer.close()


@pytest.mark.slow
async def test_eighty_tenants_with_hanging_receivers_do_not_delay_another(store, monkeypatch):
    stuck = [f"stuck-{number}" for number in range(80)]
    async with hanging(store, [*stuck, "healthy"], monkeypatch) as (url, connections):
        await end_jobs(store, stuck * 10, url)
        await until(lambda: len(connections) >= 80 * LEAST_WINDOW)
        with receiver() as hook:
            ids = await end_jobs(store, ["healthy"] * 20, hook.url)
            await until(lambda: len(hook.got) == 20)
        assert sorted(got.headers["webhook-id"] for got in hook.got) == ids
        assert len(connections) == 80 * LEAST_WINDOW


@pytest.mark.slow
async def test_large_jobs_wait_for_their_receivers_outside_memory(store, monkeypatch):
    stuck, large = [f"stuck-{number}" for number in range(8)], {"prompt": "a" * 5_000_000}
    async with hanging(store, [*stuck, "healthy"], monkeypatch) as (url, connections):
        encoded = json.dumps(large)
        tracemalloc.start()
        try:
            for tenant in stuck:
                await end_jobs(store, [tenant], url, input=encoded)
            await until(lambda: len(connections) == len(stuck))
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert held < 3 * len(encoded)
        with receiver() as hook:
            await end_jobs(store, ["healthy"], hook.url, input=encoded)
            await until(lambda: hook.got)
    assert Webhook(SECRET).verify(hook.got[0].body, hook.got[0].headers)["data"]["input"] == large


async def test_a_deleted_jobs_webhook_is_delivered_and_then_the_job_is_erased(store):
    with receiver(500) as hook:
        (job_id,) = await end_jobs(store, ["shop"], hook.url, input='{"prompt": "kept"}', idempotency_key="once")
        assert [await store.transitions.delete(job_id) for _ in range(2)] == [True, False]
        (hidden,) = await store.queries.get([job_id])
        assert (hidden.tenant != "shop", await store.queries.by_key("shop", "once")) == (True, None)
        assert await store.transitions.purge(10) == []
        await webhooks(store, ["shop"]).deliver_due()
    inputs = [Webhook(SECRET).verify(got.body, got.headers)["data"]["input"] for got in hook.got]
    assert (inputs, await store.transitions.purge(10)) == ([{"prompt": "kept"}] * 2, [job_id])


async def test_during_a_rotation_either_secret_verifies(store):
    with receiver() as hook:
        (job_id,) = await end_jobs(store, ["shop"], hook.url)
        await webhooks(store, ["shop"], old_webhook_secrets=[OLD_SECRET]).deliver_due()
    (got,) = hook.got
    assert [Webhook(secret).verify(got.body, got.headers)["job_id"] for secret in (SECRET, OLD_SECRET)] == [job_id] * 2


async def test_tries_end_even_if_each_raises_or_never_reports(store):
    with receiver() as hook:
        ids = broken, cut_off = await end_jobs(store, ["shop"] * 2, hook.url)
        # A TypeError, which nothing expects.
        no_url = text("""UPDATE jobs SET webhook = webhook || '{"url": null}' WHERE id = :id""")
        await store.database.fetch(no_url, id=broken)
        many_tries = text("""UPDATE jobs SET webhook = webhook || '{"attempts": 9}' WHERE id = :id""")
        await store.database.fetch(many_tries, id=cut_off)
        await webhooks(store, ["shop"]).deliver_due()
    outcomes = [(row.webhook["status"], row.webhook["attempts"]) for row in await store.queries.get(ids)]
    assert (outcomes, hook.got) == ([("failed", 2), ("failed", 10)], [])


@pytest.mark.parametrize("secret", ["whsec_" + "s" * 33, "whsec_" + "s" * 33 + "===", "whsec_sss", "s" * 32, ""])
def test_a_secret_that_cannot_sign_is_refused_and_not_shown(secret):
    for tenant in ({"webhook_secret": secret}, {"webhook_secret": SECRET, "old_webhook_secrets": [secret]}):
        with pytest.raises(Failure, match=r"tenants\.shop\.\w*webhook_secret.*openssl") as refused:
            validated(Settings, {"tenants": {"shop": tenant}})
        assert "sss" not in refused.value.message
