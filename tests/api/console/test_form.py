"""The form loses nothing that was typed, makes a job once, and can start from an earlier job."""

import json
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from tests.api.console.support import go, press, sign_in
from tests.support.browser import HTML, look, submit

pytestmark = pytest.mark.slow

RECORDING = {"name": "harbour.wav", "mimeType": "audio/wav", "buffer": b"sound"}


def test_a_submit_whose_answer_was_lost_makes_one_job_and_one_file(page, user):
    def submit_unanswered():
        page.route("**/v1/jobs", lambda route: (route.fetch(), route.abort()), times=1)
        press(page, "Submit")
        expect(page.get_by_role("alert")).to_contain_text("Submit again")
        return next(iter(user.jobs())).id

    go(page, "new/whisper")
    page.get_by_label("Recording").set_input_files(RECORDING)
    first = submit_unanswered()
    assert submit(page) == first

    page.get_by_role("link", name="Edit and run").click()
    expect(page.get_by_text("Keeping harbour.wav")).to_be_visible()
    look(page, "edit-whisper")
    same = submit_unanswered()
    page.get_by_label("Group").fill("changed")
    changed = submit(page)
    assert [job.id for job in user.jobs()] == [changed, same, first]
    assert user.get(changed).input == user.get(first).input


def test_a_draft_waits_for_its_own_tenant_and_errors_name_its_fields(page, site, key, tenant):
    prompt, alert = page.get_by_label("Prompt"), page.get_by_role("alert")
    go(page, "new/beam")
    prompt.fill("A draft")
    page.get_by_role("link", name="embed").click()
    expect(page.get_by_label("Texts")).to_be_visible()
    page.go_back()
    expect(prompt).to_have_value("A draft")
    page.get_by_role("link", name="Fleet").click()
    page.get_by_role("link", name="New job").click()
    for other_key, text in [(site.settings.admin_key, ""), (key, "A draft")]:
        press(page, "Sign out")
        sign_in(page, other_key)
        expect(prompt).to_have_value(text)
    expect(page.locator("#who")).to_have_text(tenant)

    page.get_by_label("Priority").fill("99")
    press(page, "Submit")
    expect(alert).to_contain_text("Priority: ")
    expect(page.get_by_label("Priority")).to_be_focused()
    look(page, "refused")
    press(page, "Start over")
    expect(prompt).to_have_value("")
    prompt.fill("Sent")
    submit(page)
    page.go_back()
    expect(prompt).to_have_value("")


def test_a_conversation_is_sent_and_any_job_comes_back_as_it_was(page, user):
    go(page, "new/generation")
    for button, text in [("Add a system message", HTML), ("Add a turn", "Hello"), ("Add a turn", "Ahoy")]:
        press(page, button)
        page.keyboard.insert_text(text)
    page.get_by_label("Prompt").fill("Who are you?")
    job = user.get(submit(page))
    turns = [("system", HTML), ("user", "Hello"), ("assistant", "Ahoy"), ("user", "Who are you?")]
    assert job.input["messages"] == [{"role": role, "content": text} for role, text in turns]
    page.get_by_role("link", name="Edit and run").click()
    expect(page.get_by_label("Message", exact=True).first).to_have_value(HTML)
    look(page, "conversation")
    assert user.get(submit(page)).input == job.input

    settings = {"model": "unserved", "priority": -2, "group": "night"}
    kept = {"metadata": {"order": 7}, "retention_seconds": 600}
    for kind, given, options, as_json in [
        ("generation", {"token_ids": [1], "logprobs": 5, "n": 1}, settings, {"token_ids", "logprobs"}),
        ("beam", {"prompt": "a", "num_return_sequences": 2}, kept | {"model": "unserved"}, {"num_return_sequences"}),
        ("generation", {"prompt": "a", "seed": 2**64 - 1}, settings, {"seed"}),
        ("embed", {"texts": ["Two\nlines", "One"]}, {}, {"texts"}),
    ]:
        job = user.submit(kind, given, **options)
        go(page, f"jobs/{job.id}")
        page.get_by_role("link", name="Edit and run").click()
        assert json.loads(page.get_by_label("Any other input").input_value()).keys() == as_json
        again, fields = user.get(submit(page)), {"input", *settings, *kept}
        assert again.model_dump(include=fields) == job.model_dump(include=fields)


def test_an_edit_is_never_overridden_and_may_drop_the_jobs_settings(page, user):
    job = user.submit("embed", {"texts": ["Two\nlines"]}, metadata={"order": 7}, deadline_seconds=600)
    go(page, f"new/embed?from={job.id}")
    page.get_by_label("Texts").fill("Edited")
    press(page, "Submit")
    expect(page.get_by_role("alert")).to_have_text(
        "More options, texts: The form sets this too. Remove one of the two."
    )
    look(page, "set-twice")
    page.get_by_label("Any other input").fill("")
    edited = user.get(submit(page))
    assert (edited.input, edited.deadline_at - edited.created_at) == ({"texts": ["Edited"]}, timedelta(seconds=600))

    page.get_by_role("link", name="Edit and run").click()
    page.get_by_label("Keep the job's metadata and deadline").uncheck()
    plain = user.get(submit(page))
    assert (plain.metadata, plain.deadline_at) == ({}, None)
