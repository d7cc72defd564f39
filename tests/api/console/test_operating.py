"""The console's pages for workflows, batches, tenants and the fleet."""

import json
import re

import pytest
from playwright.sync_api import expect

from stoker import result_of
from tests.api.console.support import ENDLESS, figure, go, press, row_of
from tests.support.browser import HTML, look
from tests.support.scripted import script

pytestmark = pytest.mark.slow

SOME = re.compile("[1-9]")


def test_a_workflow_is_a_live_graph_and_can_be_cancelled_and_retried(user, page):
    def step(given, **more):
        return {"kind": "generation", "input": given, **more}

    flow = user.submit_workflow(
        {
            "last": step(script(), after=["each", "slow"]),
            "first": step(script()),
            "each": step(script(), for_each=result_of("first", "/outputs/0/token_ids")),
            "slow": step(script(50_000, step=0.05), after=["first"]),
        }
    )
    go(page, "workflows")
    expect(row_of(page, flow.id)).to_be_visible()
    look(page, "workflows")
    row_of(page, flow.id).get_by_role("link").click()
    expect(page.locator(".step .badge")).to_have_text(["queued", "succeeded", "succeeded", "running"])
    expect(page.locator('[data-step="each"]')).to_contain_text("3 of 3")
    left = {name: page.locator(f'[data-step="{name}"]').bounding_box()["x"] for name in flow.steps}
    assert left["first"] < left["each"] == left["slow"] < left["last"]
    expect(page.locator(".graph path")).to_have_count(4)
    look(page, "workflow")
    page.get_by_role("button", name="Cancel").click()
    page.route("**/retry", lambda route: (route.fetch(), route.abort()), times=1)
    press(page, "Retry what is left")
    expect(page.get_by_text("cannot be reached")).to_be_visible()
    press(page, "Retry what is left")
    expect(page.get_by_role("link", name=flow.id)).to_be_visible()
    assert len(list(user.workflows())) == 2
    shared = [f"#/jobs/{job}" for job in user.workflow(flow).steps["each"].jobs]
    page.get_by_text("The 3 jobs of each").click()
    assert [link.get_attribute("href") for link in page.locator(".items a").all()] == shared
    look(page, "workflow-retried")
    user.cancel_workflow(page.url.rpartition("/")[2])
    expect(page.locator('[data-step="slow"] .badge')).to_have_text("cancelled")


def test_a_batch_shows_its_refused_lines_and_gives_its_results(user, page):
    lines = [{"kind": "generation", "input": script()}, {"kind": HTML, "input": {}}]
    text = "".join(json.dumps({"custom_id": f"n{n}", "url": "/v1/jobs", "body": b}) + "\n" for n, b in enumerate(lines))
    batch = user.create_batch(user.upload(text.encode(), "nightly.jsonl", purpose="batch"))
    go(page, "batches")
    expect(row_of(page, batch.id)).to_be_visible()
    look(page, "batches")
    row_of(page, batch.id).get_by_role("link", name="nightly.jsonl").click()
    expect(page.locator(".meter")).to_have_text("1 done and 1 failed, of 2")
    expect(page.locator(".stack .problem")).to_contain_text("Line 2: ")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download results").click()
    assert json.loads(download.value.path().read_text())["custom_id"] == "n0"
    look(page, "batch")


def test_an_admin_sees_who_fills_the_queue_and_whose_jobs_fail(tenant, user, admin_page):
    user.run("generation", script(then="fail"))
    for _ in range(3):
        user.submit("generation", script(), model="unserved")
    admin_page.get_by_role("link", name="Tenants").click()
    row = row_of(admin_page, tenant)
    expect(row.locator("td")).to_have_text([tenant, "3", "0", "1", ""])
    look(admin_page, "tenants")
    row.get_by_role("link", name="1", exact=True).click()
    expect(admin_page.locator(".jobs tbody .badge")).to_have_text(["failed"])


def test_the_fleet_shows_failures_and_the_tokens_of_running_jobs_and_keeps_them(user, page):
    for _ in range(2):
        user.run("generation", script(then="fail"))
    user.submit("generation", ENDLESS)
    user.submit("generation", script(), model="unserved")
    go(page, "fleet")
    expect(row_of(page, "scripted")).to_contain_text("2 failed in the last hour")
    expect(figure(page, "Tokens a second")).to_have_text(SOME)
    expect(figure(page, "Queued jobs")).to_have_text("1")
    expect(page.get_by_role("link", name="Tenants")).to_be_hidden()
    expect(page.get_by_role("button", name="Pause")).to_have_count(0)
    look(page, "fleet-tenant")
    page.get_by_role("link", name="Last 24 hours").click()
    page.reload()
    expect(row_of(page, "scripted")).to_contain_text("2 failed in the last 24 hours")


def test_a_job_that_waits_for_a_failing_model_links_to_the_cause(failing_cluster, console):
    job = failing_cluster.client.submit("generation", script())
    page = console(failing_cluster, f"jobs/{job.id}")
    page.get_by_role("link", name="See the fleet.").click()
    expect(row_of(page, "broken")).to_contain_text("No weights.")


def test_a_webhook_is_watched_after_its_job_has_ended(user, page):
    job, statuses = user.run("generation", script()), ["pending", "delivered"]

    def answer(route):
        route.fulfill(json=route.fetch().json() | {"webhook": {"status": statuses.pop(0)}})

    page.route(f"**/v1/jobs/{job.id}", answer, times=2)
    go(page, f"jobs/{job.id}")
    expect(page.locator(".facts")).to_contain_text("delivered")


def test_an_admin_sees_memory_by_model_and_the_workers_events(admin_page):
    go(admin_page, "fleet")
    expect(row_of(admin_page, "unserved").get_by_role("link").first).to_have_attribute("href", re.compile("tenant=All"))
    expect(admin_page.locator(".memory li")).to_have_text(["scripted: 1.5 GiB"])
    expect(admin_page.locator(".events .badge").last).to_have_text("started")
    look(admin_page, "fleet")


def test_an_admin_adds_a_model_and_pauses_and_resumes_its_pool(site, admin_page, tmp_path):
    page = admin_page
    go(page, "fleet")
    page.get_by_text("Add a model").click()
    page.get_by_label("Source").fill(str(tmp_path))
    page.get_by_label("Name", exact=True).fill("scripted")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("There is already a model named scripted.")
    page.get_by_label("Name", exact=True).fill("added")
    page.keyboard.press("Enter")
    state = row_of(page, "added").locator(".badge")
    press(page, "Pause added")
    expect(state).to_have_text("paused")
    look(page, "fleet-paused")
    press(page, "Resume added")
    expect(state).to_have_text("stopped")
    assert site.client.model("added").source == str(tmp_path)
    site.client.remove_model("added")
