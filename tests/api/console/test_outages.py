"""A page says when it is out of date, and recovers. The browser's requests are cut, so the cluster stays whole."""

import re

import pytest
from playwright.sync_api import expect

from tests.api.console.support import ENDLESS, figure, go, sign_in
from tests.support.browser import look
from tests.support.scripted import expected_text

pytestmark = pytest.mark.slow

API = re.compile(r"/v1/(?!client/)")


def test_the_form_opens_once_the_api_is_back(page):
    page.route(API, lambda route: route.abort())
    go(page, "new")
    expect(page.get_by_text("Stoker has not answered")).to_be_visible()
    page.unroute(API)
    expect(page.get_by_label("Prompt")).to_be_visible()
    expect(page.get_by_text("Stoker has not answered")).to_be_hidden()


def test_text_is_polled_while_sockets_are_blocked_and_is_not_repeated_after(site, key, user, console):
    page, job = console(site, "new"), user.submit("generation", ENDLESS)
    sign_in(page, key)
    page.evaluate("""() => {
      window.RealSocket = WebSocket;
      window.WebSocket = function (url) { return new RealSocket(`${url.origin}/blocked`); };
    }""")
    go(page, f"jobs/{job.id}")
    text, banner = page.locator(".output .text"), page.get_by_text("Live updates are not getting through")
    expect(text).to_contain_text("0 1 2 ")
    expect(banner).to_be_visible()
    page.evaluate("() => { window.WebSocket = RealSocket; }")
    expect(banner).to_be_hidden()
    expect(text).to_contain_text(f" {len(text.text_content().split()) + 10} ")
    shown = text.text_content()
    assert shown == expected_text(len(shown.split()))


def test_the_plots_leave_a_gap_while_the_api_is_frozen(page):
    page.clock.install()
    go(page, "fleet")
    queued, banner = figure(page, "Queued jobs"), page.get_by_text("Stoker has not answered")
    expect(queued).to_have_text("0")
    unanswered = []
    page.route(API, lambda route: unanswered.append(route))
    with page.expect_request("**/v1/pools"):
        page.clock.fast_forward(2000)
    page.clock.fast_forward(26_000)
    expect(banner).to_be_visible()
    expect(page.locator(".plot strong")).to_have_text(["\N{EN DASH}"] * 6)
    look(page, "frozen")
    page.unroute(API)
    expect(banner).to_be_hidden()
    expect(queued).to_have_text("0")
