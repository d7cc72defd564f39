"""Limits, turns, preemption and usage, as tenants see them."""

import httpx
import pytest

from stoker import ApiError
from tests.support.cluster import bearer
from tests.support.faults import Subscriber, long_script, numbers, reasons
from tests.support.scripted import script
from tests.support.waiting import until

pytestmark = pytest.mark.slow

ENDLESS = script(50_000, step=0.01)


@pytest.fixture
def cluster(keyed):
    return keyed


def test_nobody_outranks_the_others_unless_allowed_to(client, tenant):
    assert tenant("vip").submit("generation", script(), priority=5).priority == 5
    assert client.submit("generation", script(), priority=10).priority == 10
    for name, priority in (("vip", 6), ("plain", 1)):
        with pytest.raises(ApiError, match=f"tenants.{name}.max_priority") as refused:
            tenant(name).submit("generation", script(), priority=priority)
        assert (refused.value.status, refused.value.param) == (403, "priority")


def test_a_tenant_sees_only_its_own_models(tenant):
    small = tenant("small")
    assert [model.id for model in small.models()] == [pool.model for pool in small.pools()] == ["second"]
    assert small.run("generation", script()).model == "second"
    with pytest.raises(ApiError, match=r"Configured: second\."):
        small.submit("generation", script(), model="ears")


def test_running_and_queued_limits_hold_one_tenant_back_and_not_the_others(cluster, tenant):
    small = tenant("small")
    running = [small.submit("generation", ENDLESS) for _ in range(2)]
    until(lambda: all(small.get(job).text for job in running))
    waiting = [small.submit("generation", script()) for _ in range(6)]
    full = httpx.post(
        f"{cluster.url}/v1/jobs", json={"kind": "generation", "input": script()}, headers=bearer(small.key)
    )
    assert (full.status_code, "tenants.small.max_queued" in full.text) == (429, True)
    assert tenant("plain").run("generation", script(), model="second").status == "succeeded"
    assert {small.get(job).queue.reason for job in waiting} == {"tenant_limit"}
    small.cancel(running[0])
    assert {small.wait(job).status for job in waiting} == {"succeeded"}


def test_the_request_rate_is_shared_by_the_replicas_and_spares_cancels(cluster):
    headers = bearer(cluster.new_key("slow"))
    first, second = (httpx.get(f"{api.url}/v1/jobs", headers=headers) for api in cluster.apis)
    assert (first.status_code, second.json()["error"]["code"]) == (200, "rate_limited")
    assert 50 < int(second.headers["Retry-After"]) <= 100
    assert httpx.post(f"{cluster.url}/v1/jobs/cancel", json={"all": True}, headers=headers).status_code == 200


def test_a_newcomer_goes_ahead_of_ten_thousand_jobs_and_is_told_so(cluster, tenant):
    flood, newcomer = tenant("flood"), tenant("newcomer")
    flood.run("generation", script())
    blockers = [flood.submit("generation", ENDLESS) for _ in range(2)]
    until(lambda: all(flood.get(job).text for job in blockers))
    cluster.sql("""INSERT INTO jobs (id, tenant, kind, model, input, needs, metadata, priority)
        SELECT 'job_' || lpad(to_hex(n), 28, '0'), 'flood', 'generation', 'scripted', '{"prompt": "{}"}', '{}', '{}', 0
        FROM generate_series(1, 10000) AS n""")
    job = newcomer.submit("generation", script())
    assert (job.queue.position, job.queue.reason, job.queue.eta_seconds is not None) == (1, "busy", True)
    until(lambda: flood.pools()[0].queued > 10_000)
    assert 9000 < flood.submit("generation", script()).queue.position < 11_000
    flood.cancel(blockers[0])
    started = newcomer.wait(job).started_at
    assert cluster.sql("SELECT count(*) FROM jobs WHERE id < 'job_0001' AND started_at < %s", started)[0][0] <= 1


def test_an_urgent_job_takes_the_lowest_jobs_slot_and_nothing_is_lost(tenant, tmp_path):
    plan = long_script(500, then="pause", at=499, until=str(tmp_path / "gate"))
    plain, vip = tenant("plain"), tenant("vip")
    low, middle = (Subscriber(plain, plain.submit("generation", plan, priority=p)) for p in (-2, -1))
    seen = until(lambda: middle.text and low.text)
    assert vip.run("generation", script(), priority=1).status == "succeeded"
    (tmp_path / "gate").touch()
    low, middle = low.finish(), middle.finish()
    assert (reasons(low), reasons(middle)) == (["preempted", "succeeded"], ["succeeded"])
    assert (low.text.startswith(seen), numbers(low), low.warnings) == (True, list(range(500)), [])


def test_usage_counts_each_token_once_and_outlives_the_jobs(client, tenant, tmp_path):
    counted, gate = tenant("counted"), tmp_path / "gate"
    plan = long_script(200, then="pause", at=100, until=str(gate))
    jobs = [counted.submit("generation", plan, priority=priority) for priority in (-1, 0)]
    until(lambda: all(counted.get(job).text for job in jobs))
    client.run("generation", script(), priority=1)
    gate.touch()
    assert reasons(counted.wait(jobs[0])) == ["preempted", "succeeded"]
    for job in jobs:
        counted.delete(counted.wait(job))
    # A run that passes midnight has two.
    days = counted.usage()
    assert {day.model for day in days} == {"scripted"}
    assert (sum(day.jobs for day in days), sum(day.prompt_tokens for day in days)) == (2, 2)
    assert sum(day.output_tokens for day in days) == 400
    assert sum(day.run_seconds for day in days) >= 3.9
    assert [day for day in client.usage(all_tenants=True) if day.tenant == "counted"] == days
    with pytest.raises(ApiError, match="role admin"):
        counted.usage(all_tenants=True)


def test_another_tenants_long_backlog_does_not_fill_a_tenants_queue(deploy):
    cluster = deploy(tenants={"default": {"max_queued": 2}})
    cluster.sql("""INSERT INTO jobs (id, tenant, kind, model, input, needs, metadata, priority)
        SELECT n, 'other', 'generation', 'elsewhere', '{}', '{}', '{}', 0 FROM generate_series(1, 50000) AS n""")
    cluster.start()
    body, wait = {"kind": "generation", "input": script()}, {"Prefer": "wait=30"}
    assert {cluster.http.post("/v1/jobs", json=body, headers=wait).status_code for _ in range(20)} == {200}
