"""Behind the nginx of docs/proxy.md, everything stays under the path prefix."""

import json
import re
from urllib.parse import urljoin

import httpx
import pytest
from playwright.sync_api import expect

from stoker import Stoker
from tests.support.cluster import bearer
from tests.support.events import ask, socket
from tests.support.scripted import expected_text, script

pytestmark = pytest.mark.slow


@pytest.fixture
def public(proxied):
    return proxied.settings.public_url


@pytest.fixture
def http(proxied):
    with httpx.Client(headers=bearer(proxied.settings.admin_key), timeout=30) as client:
        yield client


def test_a_jobs_location_and_urls_lead_to_it(public, http):
    answer = http.post(f"{public}/v1/jobs", json={"kind": "generation", "input": script()})
    job = answer.json()
    assert answer.headers["Location"] == job["urls"]["self"] == f"/stoker/v1/jobs/{job['id']}"
    last_event = http.get(urljoin(public, job["urls"]["events"])).text.rpartition("\ndata: ")[2]
    assert json.loads(last_event)["data"]["urls"] == job["urls"]
    assert http.get(f"{public}/v1/jobs").json()["data"][0]["urls"] == job["urls"]
    waited = http.post(f"{public}/v1/jobs/{job['id']}/retry", headers={"Prefer": "wait=30"}).json()
    assert http.get(urljoin(public, waited["urls"]["self"])).json()["status"] == "succeeded"


def test_the_docs_page_and_its_document_keep_the_prefix(public, http):
    link = re.search(r"url: '(.*)'", http.get(f"{public}/docs").text)[1]
    assert http.get(urljoin(f"{public}/docs", link)).json()["servers"] == [{"url": "/stoker"}]


@pytest.mark.parametrize(
    ("path", "target"),
    [("", "/console"), ("/", "/console"), ("/console/", "/console"), ("/v1/jobs/?limit=1", "/v1/jobs?limit=1")],
)
def test_redirects_keep_the_prefix_whether_or_not_the_proxy_strips_it(proxied, public, http, path, target):
    for base in (public, f"{proxied.url}/stoker"):
        answer = http.get(base + path, follow_redirects=True)
        assert (answer.status_code, answer.url) == (200, base + target)


def test_the_sdk_sockets_and_signed_urls(proxied, public):
    key, content = proxied.settings.admin_key, b"more than nginx takes by default" * 50_000
    with Stoker(public, key) as client:
        job = client.submit("generation", script(then="save"))
        done = list(client.stream(job))[-1].data
        assert (client.get(job).text, done["urls"]["self"]) == (expected_text(3), f"/stoker/v1/jobs/{job.id}")
        url = client.upload(content).url
    assert (url.startswith(f"{public}/v1/files/"), httpx.get(url).content) == (True, content)
    with socket(public, "/v1/ws", additional_headers=bearer(key)) as opened:
        assert ask(opened, op="subscribe", job_id=job.id)["type"] == "ok"


def test_the_console_follows_a_job(proxied, console, tmp_path):
    job = proxied.client.submit("generation", script(after=str(tmp_path / "gate"), text="tide "))
    page = console(proxied, f"jobs/{job.id}")
    page.locator("input[type=password]").fill(proxied.settings.admin_key)
    with page.expect_websocket(lambda opened: f"/stoker/v1/jobs/{job.id}/ws" in opened.url, timeout=90_000):
        page.keyboard.press("Enter")
    (tmp_path / "gate").touch()
    expect(page.locator("main")).to_contain_text("tide tide tide")
