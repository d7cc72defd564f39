"""An image job in the console."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import look, status, submit

pytestmark = pytest.mark.model


def test_previews_change_and_then_the_images_load(console, studio):
    page = console(studio, "new/image")
    page.get_by_label("Prompt").fill("A lighthouse at dusk")
    page.get_by_label("Steps").fill("60")
    page.get_by_label("Images").fill("2")
    submit(page)
    preview = page.get_by_alt_text("Preview")
    expect(preview).to_be_visible()
    expect(preview).not_to_have_attribute("src", preview.get_attribute("src"))
    expect(status(page)).to_have_text("succeeded")
    expect(preview).to_be_hidden()
    for image in (page.get_by_alt_text("Image 1"), page.get_by_alt_text("Image 2")):
        expect(image).to_have_js_property("naturalWidth", int(image.get_attribute("width")))
    look(page, "image")
