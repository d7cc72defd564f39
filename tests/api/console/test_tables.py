"""What a table shows, and that a click lands on the row that it was aimed at."""

import re

import pytest
from playwright.sync_api import expect

from tests.api.console.support import go, press, row_of, sign_in
from tests.support.browser import look
from tests.support.scripted import script

pytestmark = pytest.mark.slow


def test_rows_stay_put_under_the_pointer_or_the_focus(page, user):
    def arrive():
        return user.submit("generation", script(), model="unserved")

    aimed_at, rows, note = arrive(), page.locator("tbody tr"), page.get_by_text("The list has changed")
    page.get_by_role("button", name=f"Cancel {aimed_at.id}").hover()
    newer = arrive()
    expect(note).to_be_visible()
    page.mouse.down()
    page.mouse.up()
    expect(row_of(page, aimed_at.id).locator(".badge")).to_have_text("cancelled")
    assert (user.get(newer).status, rows.count()) == ("queued", 1)
    page.mouse.move(0, 0)
    expect(rows).to_have_count(2)

    rows.first.get_by_role("link").focus()
    arrive()
    expect(note).to_be_visible()
    assert rows.count() == 2
    look(page, "held")
    rows.first.hover()
    page.get_by_label("Status").select_option("cancelled")
    expect(rows).to_have_count(1)
    # Only the first answer for a new filter moves them.
    user.cancel(newer)
    expect(note).to_be_visible()
    assert rows.count() == 1

    row_of(page, aimed_at.id).get_by_role("link").click()
    press(page, "Delete")
    expect(page).to_have_url(re.compile(r"#/jobs\?status=cancelled$"))


def test_draining_a_pools_last_worker_warns_and_it_can_be_resumed(console, site):
    page, questions = console(site), []
    page.on("dialog", lambda dialog: questions.append(dialog.message))
    sign_in(page, site.settings.admin_key)
    expect(page.locator("#who")).to_have_text("default (admin)")
    go(page, "fleet")
    press(page, "Drain")
    press(page, "Resume scripted-")
    expect(page.get_by_role("button", name="Drain")).to_be_visible()
    [question] = questions
    assert "is the last worker of scripted" in question
