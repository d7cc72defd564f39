"""Generation and beam jobs, from the form to the end. The other kinds are watched beside their engines."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import look, status, submit

pytestmark = pytest.mark.model


def test_tokens_arrive_and_can_be_coloured(console, text_cluster):
    page = console(text_cluster, "new/generation")
    page.get_by_label("Prompt").fill("Explain how a lighthouse works.")
    page.get_by_label("Max new tokens").fill("900")
    job_id = submit(page)
    page.get_by_label("Colour by probability").check()
    expect(page.locator(".token").nth(50)).to_be_attached()
    look(page, "generation")
    page.get_by_role("button", name="Cancel").click()
    expect(status(page)).to_have_text("cancelled")
    [output] = text_cluster.client.get(job_id).result.outputs
    assert page.locator(".token").all_text_contents() == [token.text for token in output.tokens]
    assert (
        len(set(page.locator(".token").evaluate_all("all => all.map(t => getComputedStyle(t).backgroundColor)"))) > 10
    )
    page.get_by_label("Colour by probability").uncheck()
    assert page.locator(".output .text").text_content() == output.text


def test_beams_compete_and_end_as_the_result(console, text_cluster):
    page = console(text_cluster, "new/beam")
    page.get_by_label("Prompt").fill("The lighthouse keeper opened the door and")
    job_id, beams = submit(page), page.locator(".beams .text")
    expect(beams).to_have_count(4)
    early = beams.all_text_contents()
    expect(status(page)).to_have_text("succeeded")
    assert (
        beams.all_text_contents() == [output.text for output in text_cluster.client.get(job_id).result.outputs] != early
    )
    look(page, "beam")
