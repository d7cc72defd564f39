"""Finding a job in the console's list."""

from datetime import timedelta

import pytest
from playwright.sync_api import expect

from tests.api.console.support import go, row_of
from tests.support.browser import look
from tests.support.scripted import script

pytestmark = pytest.mark.slow


def test_a_job_is_found_by_its_text_its_day_and_part_of_its_group(console, cluster, client):
    jobs = [client.submit("beam", {"prompt": f"Puffin {n}"}, model="unserved", group="seabirds") for n in range(101)]
    page = console(cluster, "jobs?group=seabirds", timezone_id="UTC")
    rows, search = page.locator("tbody tr"), page.get_by_label("Search")
    for link, first in [("Older", 50), ("Older", 0), ("Newer", 50), ("Newer", 100)]:
        page.get_by_role("link", name=link, exact=True).click()
        expect(rows.first).to_have_attribute("data-id", jobs[first].id)
    expect(page.locator(".pager")).to_contain_text("50 jobs on page 1.")
    page.get_by_label("Group").fill("")
    for text, count in [("PUFFIN 10", 2), ("puffin 1%", 0), ("EABIRD", 50)]:
        search.fill(text)
        search.press("Enter")
        expect(rows).to_have_count(count)
    # Bulk cancel cannot take a search, and would cancel more than is shown.
    expect(page.get_by_role("button", name="Cancel matching")).to_have_count(0)
    for days, count in [(-1, 0), (0, 50)]:
        page.get_by_label("To", exact=True).fill(
            f"{jobs[-1 if days == 0 else 0].created_at + timedelta(days):%Y-%m-%d}"
        )
        expect(rows).to_have_count(count)
    look(page, "search")
    client.cancel_many(group="seabirds")


def test_an_admin_lists_other_tenants_jobs_without_their_text(tenant, user, admin_page):
    job = user.run("generation", script(), group="watched")
    go(admin_page, "jobs?group=watched")
    admin_page.locator("[name=tenant]").select_option("All tenants")
    expect(admin_page.locator("tbody td").first).to_have_text(f"{tenant}: {job.id}")
    look(admin_page, "all-tenants")


def test_only_a_job_that_is_due_has_a_position(page, user):
    due = user.submit("generation", script(), model="unserved")
    child = user.submit("generation", script(), after=[due])
    expect(row_of(page, due.id)).to_contain_text("position 1")
    expect(row_of(page, child.id)).to_contain_text("waiting")
    go(page, f"jobs/{child.id}")
    expect(page.locator(".meter")).to_have_text("Not due yet: it waits for another job.")
