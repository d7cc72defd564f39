"""Finding jobs by text, time, metadata and tenant."""

import json
from datetime import timedelta

import httpx
import pytest

from stoker import ApiError
from stoker_api.jobs.search import MOST_JOBS
from tests.support.cluster import bearer
from tests.support.scripted import script
from tests.support.tables import fill_ended

PROMPTS = ["Die Straße", "CAFE\u0301 Ωmega", "50% of a_b", 'a "b"\\ \x00 \ud800', "prompt"]


@pytest.fixture
def cluster(keyed):
    return keyed


def test_text_is_found_in_any_case_and_taken_literally(tenant):
    client = tenant("seeker")
    jobs = [client.submit("generation", {"prompt": prompt}, group=f"Run {n}") for n, prompt in enumerate(PROMPTS)]
    jobs.append(client.submit("generation", {"messages": [{"role": "user", "content": "At the STRASSE"}]}))
    expected = {"strasse": [5, 0], "café ω": [1], "%": [2], "_": [2], '"b"\\': [3], "prompt": [4], "N 2": [2], ".*": []}
    parts = [{"type": "text", "text": "Ahoy"}]
    jobs.append(client.submit("generation", {"messages": [{"role": "user", "content": parts}]}))
    expected |= {"ahoy": [6], "user": [], "text": []}
    for text, places in expected.items():
        assert [job.id for job in client.jobs(q=text)] == [jobs[place].id for place in places], text


def test_times_and_metadata_narrow_a_list(tenant):
    client = tenant("dated")
    tags = [{"n": 1, "a=b": "c"}, {"n": 1, "on": True}, {"n": 2}]
    first, second, third = (client.submit("generation", script(), metadata=tag) for tag in tags)
    for filters, expected in [
        ({"created_after": second.created_at}, [third, second]),
        ({"created_before": second.created_at}, [first]),
        ({"created_before": second.created_at.astimezone().replace(tzinfo=None)}, [first]),
        ({"created_before": first.created_at - timedelta(days=1)}, []),
        ({"created_after": "0001-01-01T00:00:00Z", "created_before": "9999-12-31T23:59:59Z"}, [third, second, first]),
        ({"metadata": {"n": 1}}, [second, first]),
        ({"metadata": {"n": 1, "on": True}}, [second]),
        ({"metadata": {"a=b": "c"}}, [first]),
        ({"metadata": {"n": 1}, "created_after": third.created_at}, []),
    ]:
        assert [job.id for job in client.jobs(**filters)] == [job.id for job in expected], filters


@pytest.mark.parametrize(
    ("filters", "param"),
    [
        ({"metadata": "n"}, "metadata"),
        ({"created_after": "2026-01-01T00:00:00"}, "created_after"),
        ({"created_after": "2026-01-02T00:00:00Z", "created_before": "2026-01-01T00:00:00Z"}, "created_before"),
        ({"q": "a", "order": "finished"}, "order"),
        ({"tenant": "a", "all_tenants": True}, "tenant"),
    ],
)
def test_a_bad_search_is_refused_by_name(cluster, filters, param):
    answer = cluster.http.get("/v1/jobs", params=filters)
    assert (answer.status_code, answer.json()["error"]["param"]) == (422, param)


def test_an_admin_sees_that_other_tenants_jobs_exist_and_nothing_of_what_they_hold(cluster, client, tenant):
    other = tenant("private")
    given = script(then="fail") | {"stop": ["hush"]}
    job = other.wait(other.submit("generation", given, group="sought", metadata={"hush": "hush"}))
    own = client.submit("generation", script(), group="sought")
    listed = [(one.id, one.tenant) for one in client.jobs(all_tenants=True, group="sought")]
    assert listed == [(own.id, None), (job.id, "private")]
    [seen] = cluster.http.get("/v1/jobs", params={"tenant": "private"}).json()["data"]
    assert (seen["status"], seen["error"]["code"], seen["input"]) == ("failed", job.error.code, {})
    assert not any(secret in json.dumps(seen) for secret in ("hush", "outputs", job.error.message))
    for filters in ({"q": "hush"}, {"metadata": {"hush": "hush"}}):
        assert [one.id for one in other.jobs(**filters)] == [job.id]
        assert [*client.jobs(tenant="private", **filters), *client.jobs(all_tenants=True, **filters)] == []


@pytest.mark.parametrize("filters", [{"all_tenants": True}, {"tenant": "private"}])
def test_only_an_admins_key_lists_other_tenants(cluster, client, tenant, filters):
    with pytest.raises(ApiError, match="Needs a key with role admin"):
        list(tenant("plain").jobs(**filters))
    token = cluster.http.post("/v1/tokens", json={"all_jobs": True}).json()["token"]
    assert httpx.get(f"{cluster.url}/v1/jobs", headers=bearer(token)).status_code == 200
    assert httpx.get(f"{cluster.url}/v1/jobs", params=filters, headers=bearer(token)).status_code == 403


@pytest.mark.slow
def test_a_long_search_says_how_far_it_looked_and_goes_on(deploy):
    cluster = deploy(admins_read_jobs=True)
    cluster.start(workers=[])
    fill_ended(cluster.settings.database_url, MOST_JOBS * 3 // 2)
    oldest = [f"job_{number:028x}" for number in (2, 1)]
    for filters in ({"q": "RAR"}, {"all_tenants": True, "status": "failed"}, {"all_tenants": True, "q": "rar"}):
        first = cluster.http.get("/v1/jobs", params=filters).json()
        assert (first["data"], first["has_more"], bool(first["searched_to"])) == ([], True, True), filters
        last = cluster.http.get("/v1/jobs", params=filters | {"after": first["next"]}).json()
        assert ([job["id"] for job in last["data"]], last["has_more"], last["searched_to"]) == (oldest, False, None)
    # The setting opens them.
    found = list(cluster.client.jobs(tenant="small", q="{}"))
    assert [(job.tenant, job.input) for job in found] == [("small", {"prompt": "{}"})] * 58
    assert len({job.id for job in cluster.client.jobs(tenant="other", q="{}")}) == (MOST_JOBS * 3 // 2 - 60) // 10


def test_a_deleted_job_that_waits_for_its_webhook_is_in_no_admins_list(cluster, tenant):
    job = tenant("leaver").run("generation", script(), group="left")
    cluster.sql("UPDATE jobs SET webhook_due_at = now() + interval '1 day' WHERE id = %s", job.id)
    tenant("leaver").delete(job)
    assert cluster.sql("SELECT FROM jobs WHERE id = %s", job.id)
    assert list(cluster.client.jobs(all_tenants=True, group="left")) == []
