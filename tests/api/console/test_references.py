"""A job whose input still refers to another job's result is listed, opened and edited like any other."""

import pytest
from playwright.sync_api import expect

from stoker import result_of
from tests.api.console.support import go, row_of
from tests.support.browser import look, status, submit
from tests.support.scripted import expected_text, script

pytestmark = pytest.mark.slow


def test_a_reference_may_stand_anywhere_and_gives_way_to_its_value(page, user, tmp_path):
    parent = user.submit("generation", script(then="pause", at=1, until=str(tmp_path / "go on")))
    text = result_of(parent, "/outputs/0/text")
    inputs = [
        ("generation", {"prompt": text}),
        ("generation", {"messages": text}),
        ("generation", {"messages": [text, {"role": "user", "content": [text, {"type": "text", "text": text}]}]}),
        ("beam", {"token_ids": text}),
        ("embed", {"texts": text}),
        ("image", {"prompt": text, "image_id": text}),
    ]
    jobs = [user.submit(kind, given) for kind, given in inputs]
    heard = user.submit("whisper", {"file_id": text})
    expect(page.locator("tbody tr")).to_have_count(len(inputs) + 2)
    expect(row_of(page, jobs[0].id)).to_contain_text(parent.id)

    for job in jobs:
        go(page, f"jobs/{job.id}")
        expect(page.get_by_text(job.id, exact=True)).to_be_visible()
        page.get_by_role("link", name="Edit and run").click()
        expect(page.get_by_label("Any other input")).not_to_have_value("")
    assert user.get(submit(page)).input == jobs[-1].input
    go(page, f"jobs/{heard.id}")
    expect(page.get_by_text("No recording has come.")).to_be_visible()

    go(page, f"jobs/{jobs[0].id}")
    expect(page.locator(".prompt")).to_contain_text(parent.id)
    look(page, "reference")
    (tmp_path / "go on").touch()
    expect(status(page)).to_have_text("succeeded")
    expect(page.locator(".prompt .text")).to_have_text(expected_text(3))
