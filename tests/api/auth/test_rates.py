"""Whatever costs real work is counted, and no allowance can use up another."""

import asyncio
import contextlib

import httpx
import pytest

from stoker_schemas.errors import Failure
from stoker_store.redis.throttle import FREQUENT_BURST, Throttle
from stoker_store.store import Store
from tests.support.cluster import bearer, scripted_model
from tests.support.events import ask, socket


def use_up(cluster, tenant, allowance):
    """How many more were allowed."""

    async def count():
        store, allowed = Store(cluster.settings), 0
        throttle = Throttle(store.redis, cluster.settings)
        with contextlib.suppress(Failure):
            while allowed < 2 * FREQUENT_BURST:
                await throttle.admit(tenant, allowance)
                allowed += 1
        await store.close()
        return allowed

    return asyncio.run(count())


@pytest.mark.slow
def test_cancels_sockets_and_signed_downloads_each_have_a_limit_of_their_own(deploy):
    tenants = {"slower": {"requests_per_second": 0.001}}
    cluster = deploy(models={"ears": scripted_model(task="whisper")}, tenants=tenants).start(workers=[])
    headers = bearer(key := cluster.new_key("slower"))

    def post(path, **options):
        return httpx.post(cluster.url + path, headers=headers, **options)

    def forget_requests():
        cluster.redis.delete(f"{cluster.settings.redis_prefix}:rate:slower")

    file = post("/v1/files", files={"file": b"sound"}).json()
    forget_requests()
    with socket(cluster.url, "/v1/ws", additional_headers=bearer(key)) as opened:
        forget_requests()
        job_id = post("/v1/jobs", json={"kind": "whisper", "input": {"file_id": file["id"]}}).json()["id"]
        assert post("/v1/tokens", json={"all_jobs": True}).status_code == 429
        assert [post("/v1/jobs/cancel", json={"group": "none"}).status_code for _ in range(2)] == [200, 429]

        assert httpx.get(file["url"]).content == b"sound"
        assert FREQUENT_BURST / 2 < use_up(cluster, "slower", "downloads") < 2 * FREQUENT_BURST
        assert httpx.get(file["url"]).status_code == 429

        use_up(cluster, "slower", "subscriptions")
        assert ask(opened, op="subscribe", job_id=job_id)["error"]["code"] == "rate_limited"

        assert post(f"/v1/jobs/{job_id}/cancel").json()["status"] == "cancelled"
        use_up(cluster, "slower", "cancels")
        assert post(f"/v1/jobs/{job_id}/cancel").status_code == 429
        assert ask(opened, op="cancel", job_id=job_id)["error"]["code"] == "rate_limited"
