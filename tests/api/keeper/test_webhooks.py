"""Webhooks. Every one goes to this test's own receiver, whatever its URL says."""

import base64

import pytest
from standardwebhooks import Webhook

from stoker import ApiError
from stoker_api.auth.signed_urls import UrlSigner
from stoker_api.http.outbound import GuardedClient
from stoker_api.keeper.webhooks import Webhooks
from stoker_schemas.config import Settings
from stoker_store.jobs.rows import new_id
from stoker_store.jobs.transitions import NewJob
from stoker_store.runtime.loops import Tasks
from tests.support.cluster import kill
from tests.support.receiver import receiver
from tests.support.scripted import script
from tests.support.waiting import until

SECRET = "whsec_" + base64.b64encode(b"twenty-four bytes or more").decode()
SIGNING = {"tenants": {"default": {"webhook_secret": SECRET}}}
LOOPBACK = {"webhook_networks": ["127.0.0.1/32"]}


@pytest.fixture
def cluster(keyed):
    return keyed


@pytest.mark.slow
def test_every_ending_is_delivered_signed_even_if_no_api_was_alive_to_see_it(deploy, tmp_path):
    cluster = deploy(**SIGNING, **LOOPBACK, webhook_retry_seconds=[0]).start()
    with receiver(500) as hook:
        plans = [script(), script(then="fail"), script(50_000, step=0.01)]
        plans.append(script(then="pause", until=str(tmp_path / "gate")))
        jobs = [cluster.client.submit("generation", plan, webhook={"url": f"{hook.url}/in?a=1"}) for plan in plans]
        cluster.client.cancel(jobs[2])
        until(lambda: all(cluster.client.get(job).webhook.status == "delivered" for job in jobs[:3]))
        kill(cluster.apis[0])
        (tmp_path / "gate").touch()
        until(lambda: not cluster.sql("SELECT FROM jobs WHERE finished_at IS NULL"))
        cluster.start_api()
        until(lambda: len(hook.got) == 5)
    events = {got.headers["webhook-id"]: Webhook(SECRET).verify(got.body, got.headers) for got in hook.got}
    assert [events[job.id]["type"] for job in jobs] == ["done", "failed", "cancel", "done"]
    assert {got.path for got in hook.got} == {"/in?a=1"}


@pytest.mark.parametrize(
    ("url", "words"),
    [("ftp://hook.test", "pattern"), ("http://a:b@hook.test", "no user"), ("http://hook.test", "webhook_secret")],
)
def test_a_webhook_that_cannot_work_is_refused_at_submit(client, url, words):
    with pytest.raises(ApiError, match=words):
        client.submit("generation", script(), webhook={"url": url})


async def deliver(store, url, passes, **settings):
    """Runs the delivery pass for one ended job, with a resolver that takes every name for loopback."""
    settings = Settings(**SIGNING, **settings)

    async def resolve(host, port):
        return ["127.0.0.1"]

    hooks = Webhooks(store.deliveries, settings, UrlSigner(store.files, settings), Tasks(), resolve)
    webhook = {"url": url, "status": "pending", "attempts": 0}
    (row,) = await store.transitions.submit(
        [NewJob(new_id("job"), "default", "generation", "m", "{}", [], webhook=webhook)]
    )
    await hooks.deliver_due()
    assert (await store.queries.get([row.id]))[0].webhook == webhook
    await store.transitions.cancel([row.id])
    for _ in range(passes):
        await hooks.deliver_due()
    return (await store.queries.get([row.id]))[0].webhook


async def test_a_name_that_leads_to_a_private_address_is_not_called_unless_allowed(store):
    with receiver() as hook:
        refused = await deliver(store, f"http://hook.test:{hook.port}/", 2)
        assert (refused["status"], refused["attempts"], hook.got) == ("failed", 1, [])
        assert "webhook_networks" in refused["error"]
        assert (await deliver(store, f"http://hook.test:{hook.port}/", 1, **LOOPBACK))["status"] == "delivered"
    assert hook.got[0].headers["Host"] == f"hook.test:{hook.port}"


@pytest.mark.parametrize(
    ("statuses", "pauses", "outcome"),
    [
        ([307, 302, 500], [0, 0], ("failed", 3)),
        ([503], [0, 0], ("delivered", 2)),
        ([503, 503], [0, 600], ("pending", 2)),
        ([410], [0, 0], ("failed", 1)),
    ],
)
async def test_retries_back_off_and_end_and_no_redirect_is_followed(store, statuses, pauses, outcome):
    with receiver(*statuses) as hook:
        state = await deliver(store, f"{hook.url}/in", 5, **LOOPBACK, webhook_retry_seconds=pauses)
    assert (state["status"], state["attempts"]) == outcome
    assert [got.path for got in hook.got] == ["/in"] * outcome[1]
    assert not any("Cookie" in got.headers for got in hook.got)


def test_which_addresses_count_as_private():
    """The judgement alone: nothing is sent."""
    allows = GuardedClient(Settings(webhook_networks=["10.2.0.0/16"]).webhook_networks).allows
    private = ["127.0.0.1", "10.3.0.1", "192.168.1.1", "169.254.0.9", "100.64.0.1", "0.0.0.0", "224.0.0.1", "::1"]
    assert not any(map(allows, [*private, "fd00::1", "fe80::1", "::ffff:127.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"]))
    assert all(map(allows, ["10.2.0.1", "::ffff:10.2.0.1", "1.2.3.4", "2600::1"]))
