"""The console's pages, over scripted jobs."""

import json
import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.api.console.support import ENDLESS, row_of
from tests.support.browser import HTML, look, status, submit
from tests.support.cluster import answers, kill, scripted_model
from tests.support.faults import QUICK
from tests.support.scripted import expected_text, script
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def test_the_list_updates_by_itself_filters_and_cancels(console, cluster, client):
    page = console(cluster, "jobs?group=listed")
    expect(page.get_by_text("No jobs match these filters.")).to_be_visible()
    running, done, failed = (
        client.submit("generation", given, group="listed") for given in (ENDLESS, script(), script(then="fail"))
    )
    waiting = [client.submit("beam", {"prompt": HTML}, model="unserved", group="listed") for _ in range(2)]
    expect(page.locator("tbody .badge")).to_have_text(["queued", "queued", "failed", "succeeded", "running"])
    expect(row_of(page, waiting[0].id).get_by_role("link")).to_have_text(HTML)
    look(page, "jobs")
    page.get_by_role("button", name=f"Cancel {running.id}").click()
    expect(row_of(page, running.id).locator(".badge")).to_have_text("cancelled")
    page.get_by_label("Kind").select_option("beam")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_role("button", name="Cancel matching").click()
    expect(page.locator("tbody .badge")).to_have_text(["cancelled"] * 2)
    page.reload()
    expect(page.get_by_label("Kind")).to_have_value("beam")
    page.goto(f"{cluster.url}/console#/jobs/{failed.id}")
    expect(page.locator(".job .problem")).to_contain_text("scripted failure")
    page.goto(f"{cluster.url}/console#/jobs/{done.id}")
    page.get_by_role("button", name="Delete").click()
    expect(page).to_have_url(re.compile(r"#/jobs\?group=listed&kind=beam$"))
    page.go_back()
    expect(page.get_by_role("alert")).to_contain_text("There is no job")


def test_html_in_a_prompt_and_an_output_stays_text_from_the_keyboard_alone(console, cluster, client):
    page, prompt = console(cluster, "new"), json.dumps({"text": HTML})
    page.get_by_label("Prompt").focus()
    page.keyboard.type(prompt)
    page.keyboard.press("Tab")
    page.keyboard.type("0")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("Max new tokens: ")
    look(page, "submit")
    page.keyboard.press("Backspace")
    page.keyboard.type("2\n")
    expect(status(page)).to_have_text("succeeded")
    for _ in ("plain", "coloured"):
        expect(page.locator(".prompt .text")).to_have_text(prompt)
        expect(page.locator(".output .text")).to_have_text(HTML * 2)
        assert (page.locator("main img, main script, main b").count(), page.title()) == (0, "Job · Stoker")
        page.get_by_label("Colour by probability").press("Space")
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>markup</b>'")


def test_a_page_goes_on_through_an_api_restart_and_a_workers_death(console, deploy):
    cluster = deploy(**QUICK).start(workers=[None, None])
    page = console(cluster, "new")
    page.get_by_label("Prompt").fill(json.dumps({"step": 0.02}))
    page.get_by_label("Max new tokens").fill("9000")
    job_id, text = submit(page), page.locator(".output .text")

    def grows():
        expect(text).to_contain_text(f" {len(text.text_content().split()) + 30} ")

    grows()
    kill(api := cluster.apis[0])
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    look(page, "offline")
    api.start()
    until(lambda: answers(f"{api.url}/readyz"))
    expect(page.get_by_text("Reconnecting")).to_be_hidden()
    grows()
    kill(cluster.worker_of(job_id))
    expect(page.locator(".timeline .badge")).to_have_text(["lost", "running"])
    grows()
    shown = text.text_content()
    assert shown == expected_text(len(shown.split()))
    look(page, "attempts")
    page.get_by_role("button", name="Cancel").click()
    expect(status(page)).to_have_text("cancelled")
    assert text.text_content() == cluster.client.get(job_id).text


def test_sign_in_the_fleet_and_a_drain(console, deploy, tmp_path):
    (gate := tmp_path / "gate").write_text("No weights.")
    models = {"scripted": scripted_model(slots=2), "broken": scripted_model(engine={"fail_while_exists": str(gate)})}
    cluster = deploy(models=models, admin_key="the-first-admin-key").start()
    cluster.start_worker("broken", wait=False)
    page = console(cluster, color_scheme="dark")

    def sign_in(key):
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")

    sign_in("wrong")
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    look(page, "sign-in")
    sign_in(cluster.settings.admin_key)
    expect(page.get_by_text("No jobs yet.")).to_be_visible()
    look(page, "empty")
    page.get_by_role("link", name="Fleet").click()
    expect(row_of(page, "broken")).to_contain_text("No weights.")
    expect(page.locator(".events")).to_contain_text("No weights.")
    look(page, "fleet-failing")
    dark = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.get_by_role("button", name="Switch to light").click()
    page.reload()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != dark
    [worker] = [worker for worker in cluster.client.workers() if worker.model == "scripted"]
    page.get_by_role("button", name=f"Drain {worker.id}").click()
    expect(row_of(page, worker.id).locator(".badge")).to_have_text("parked")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key")).to_be_focused()


def test_only_the_consoles_own_files_are_served(cluster):
    with httpx.Client(base_url=cluster.url, follow_redirects=True) as http:
        for path in ("/", "/console/", "/console/app.js"):
            assert http.get(path).headers["content-security-policy"].startswith("default-src 'none'")
        assert {http.get(f"/console/{path}").status_code for path in ("missing.js", "%2e%2e/app.py", "%00")} == {404}
