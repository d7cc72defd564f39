"""Jobs' files, by name and as downloads. The jobs and files are real, and the test supplies their results."""

import io
import json

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.api.console.support import go, row_of
from tests.support.browser import look

pytestmark = pytest.mark.slow


def open_with_result(page, job, result):
    def answer(route):
        route.fulfill(json=route.fetch().json() | {"status": "succeeded", "result": result})

    page.route(f"**/v1/jobs/{job.id}", answer)
    go(page, f"jobs/{job.id}")


def download(page, label):
    with page.expect_download() as saved:
        page.get_by_text(label, exact=True).click()
    return saved.value.suggested_filename, saved.value.path().read_bytes()


def test_recordings_pictures_and_vectors(page, user):
    job = user.submit("whisper", {"file_id": user.upload(b"sound", "log 1.2.wav").id})
    expect(row_of(page, job.id).get_by_role("link")).to_have_text("log 1.2.wav")
    page.route("**/transcript?format=srt", lambda route: route.fulfill(body="Ahoy"))
    open_with_result(page, job, {"segments": [{"start": 0, "end": 1, "text": "Ahoy"}]})
    assert download(page, "Download .srt") == ("log 1.2.srt", b"Ahoy")

    Image.new("RGB", (256, 256), "teal").save(png := io.BytesIO(), "png")
    picture = user.upload(png.getvalue(), "sea.png")
    expired = f"v1/files/{picture.id}/content?expires=1&signature=old"
    job = user.submit("image", {"prompt": "The sea", "image_id": picture.id})
    image = {"file_id": picture.id, "url": expired, "width": 256, "height": 256, "seed": 1}
    open_with_result(page, job, {"images": [image]})
    expect(page.get_by_alt_text("Source picture")).to_have_js_property("naturalWidth", 256)
    assert download(page, "Download") == ("sea.png", png.getvalue())
    look(page, "redraw")

    open_with_result(page, user.submit("embed", {"texts": ["Sea"]}), {"embeddings": [[0.6, 0.8]]})
    assert json.loads(download(page, "Download vectors")[1]) == [{"text": "Sea", "embedding": [0.6, 0.8]}]
    look(page, "vectors")
