"""A model of one's own gets a form from its schema, and a view of its result and logs."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.browser import HTML, look, status, submit

pytestmark = pytest.mark.slow


def test_a_form_from_the_schema_live_logs_and_a_result_with_its_file(console, deploy, tmp_path):
    models = {
        name.lower(): {"task": "custom", "source": f"tests.api.console.models:{name}"} for name in ("Doubler", "Binder")
    }
    page = console(deploy(models=models).start(workers=models), "new/custom")
    expect(page.get_by_label("Value")).to_be_visible()
    page.get_by_label("Model").select_option("binder")
    expect(page.get_by_label("Value")).to_have_count(0)
    page.get_by_label("Title").fill(HTML)
    pages = [{"name": f"{text}.txt", "mimeType": "text/plain", "buffer": text.encode()} for text in "ab"]
    page.get_by_label("Pages", exact=True).last.set_input_files(pages)
    page.get_by_label("Copies").fill("2")
    page.get_by_label("Colour").select_option("blue")
    page.get_by_label("Stapled").uncheck()
    page.get_by_label("Wait For").fill(str(tmp_path / "go on"))
    page.get_by_label("Notes").fill("{oops")
    page.get_by_role("button", name="Submit").click()
    expect(page.get_by_role("alert")).to_contain_text("Notes is not JSON")
    page.get_by_label("Notes").fill(json.dumps({"file_id": "file_1", "url": "v1/files/not-a-link"}))
    look(page, "submit-custom")
    submit(page)

    expect(page.get_by_label("Logs")).to_have_text(HTML)
    expect(status(page)).to_have_text("running")
    (tmp_path / "go on").touch()
    expect(status(page)).to_have_text("succeeded")
    result = page.get_by_role("region", name="Result")
    for name, value in {"copies": "2", "colour": "blue", "stapled": "false"}.items():
        expect(result.locator(f'dt:text-is("{name}") + dd')).to_have_text(value)
    expect(result.get_by_role("link")).to_have_text(["book.txt"])
    assert page.request.get(result.get_by_role("link").evaluate("link => link.href")).text() == "abab"
    look(page, "custom")

    given = page.locator("details pre").text_content()
    page.get_by_role("link", name="Edit and run").click()
    expect(page.get_by_text("Keeping a.txt, b.txt")).to_be_visible()
    expect(page.get_by_label("Any other input")).to_have_value("")
    # An empty box sets nothing, so false is given as JSON, and must come back as that.
    page.get_by_text("More options").click()
    page.get_by_label("Any other input").fill('{"glossy": false}')
    submit(page)
    page.get_by_role("link", name="Edit and run").click()
    submit(page)
    assert json.loads(page.locator("details pre").text_content()) == json.loads(given) | {"glossy": False}
