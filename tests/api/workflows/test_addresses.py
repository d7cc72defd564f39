"""Inputs by address. Every address leads to this test's own server."""

import pytest

from stoker import ApiError
from stoker_schemas.addresses import is_within
from tests.api.workflows.support import echo
from tests.support.cluster import scripted_model
from tests.support.scripted import script
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def read(client, *addresses):
    return client.run("custom", {"files": list(addresses)}, model="reader")


def test_a_file_is_fetched_once_and_a_retry_reads_the_same_bytes(client, site):
    address = f"{site.url}/open/once.txt"
    job = read(client, address, address)
    assert job.result.texts == client.wait(client.retry(job)).result.texts == ["/open/once.txt 1"] * 2
    assert (client.download(job.input["files"][0]), site.asked["/open/once.txt"]) == (b"/open/once.txt 1", 1)


def test_the_submit_does_not_wait_for_the_file(client, site):
    job = client.submit("whisper", {"file_id": f"{site.url}/open/slow.wav?stall=1"})
    assert job.queue.reason == "waiting_for_file"
    until(lambda: site.asked["/open/slow.wav"])
    assert read(client, f"{site.url}/open/beside").status == "succeeded"
    assert "limits.max_fetch_seconds" in client.wait(job).error.message


def test_slow_downloads_hold_up_no_job_that_waits_for_a_parent(client, site):
    stalled = [client.submit("whisper", {"file_id": f"{site.url}/open/many?stall=1"}) for _ in range(140)]
    assert client.run("generation", echo(client.submit("generation", script()))).status == "succeeded"
    assert sum(client.get(job).status == "queued" for job in stalled) > 130


def test_a_redirect_within_the_list_and_a_passing_error_are_followed(client, site):
    job = read(client, f"{site.url}/open/a?status=302&to=/open/b", f"{site.url}/open/c?status=503&times=1")
    assert job.result.texts == ["/open/b 1", "/open/c 2"]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("status=404", "The server answered 404."),
        ("size=100001", "limits.max_upload_bytes"),
        ("size=100001&unsized=1", "limits.max_upload_bytes"),
        ("size=50&gzip=1", "compressed"),
        ("status=302&to=/closed/secret", "outside tenants.default.input_prefixes"),
        ("status=302&to=/open/../closed/secret", "outside tenants.default.input_prefixes"),
    ],
)
def test_a_fetch_that_fails_says_why_and_leaves_no_file(cluster, client, site, query, words):
    job = read(client, f"{site.url}/open/failing?{query}&signature=private")
    assert (job.error.code, words in job.error.message, "private" in job.error.message) == ("fetch_failed", True, False)
    assert cluster.sql("SELECT FROM files WHERE job_id = %s", job.id) == []
    assert site.asked["/closed/secret"] == 0


def test_an_address_outside_the_tenants_prefixes_is_refused_at_submit(cluster, client, site):
    with pytest.raises(ApiError, match=r"tenants\.default\.input_prefixes"):
        client.submit("whisper", {"file_id": f"{site.url}/closed/secret"})
    with cluster.client_with(cluster.new_key("other")) as other, pytest.raises(ApiError, match="input_prefixes"):
        other.submit("whisper", {"file_id": f"{site.url}/open/a.wav"})


def test_a_private_address_needs_input_networks(deploy, site):
    tenants = {"default": {"input_prefixes": [f"{site.url}/"]}}
    cluster = deploy(models={"ears": scripted_model(task="whisper")}, tenants=tenants).start(workers=[])
    assert "input_networks" in cluster.client.run("whisper", {"file_id": f"{site.url}/private"}).error.message
    assert site.asked["/private"] == 0


@pytest.mark.parametrize(
    ("path", "allowed"),
    [("a..b/c.wav", True), ("a?x=/../", True), ("../a", False), ("%2e%2e/a", False), ("%252e%252e%5ca", False)],
)
def test_no_path_climbs_out_of_a_prefix(path, allowed):
    assert is_within(f"https://files.test/open/{path}", ["https://files.test/open/"]) == allowed
