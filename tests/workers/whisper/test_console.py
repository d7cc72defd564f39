"""A transcription in the console."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import look, status, submit
from tests.support.speech import write_wav
from tests.workers.whisper.texts import story

pytestmark = pytest.mark.model


def test_the_transcript_follows_its_audio(console, ears, tmp_path):
    page = console(ears, "new/whisper")
    page.get_by_label("Recording").set_input_files(write_wav(tmp_path / "story.wav", story(4)))
    job_id = submit(page)
    expect(status(page)).to_have_text("succeeded")
    result, current = ears.client.get(job_id).result, page.locator(".transcript [aria-current]")
    assert page.locator(".transcript .text").all_text_contents() == [segment.text for segment in result.segments]
    page.locator(".transcript .text span").nth(30).click()
    expect(current).to_have_text(result.words[30].word)
    assert page.locator("audio").evaluate("audio => audio.currentTime") == pytest.approx(result.words[30].start)
    look(page, "whisper")
    page.locator("audio").evaluate("audio => audio.play()")
    expect(current).not_to_have_text(result.words[30].word)
    with page.expect_download() as saved:
        page.get_by_role("button", name="Download .srt").click()
    assert saved.value.path().read_text() == ears.client.transcript(job_id, "srt")
