"""What a runner reports is folded, or else it is an error."""

import pytest

from stoker_schemas.kinds import RESULT_FILES, with_urls
from tests.support.scripted import expected_text, script


@pytest.mark.parametrize(
    ("update", "words"),
    [
        ({"thought": "lost"}, "No kind declares the key 'thought'"),
        ({"delta": []}, "Did you mean 'deltas'?"),
        ({"text": 5}, "'text' must be a str or list (got int)"),
        ("words", "An update is a dict (got str)"),
    ],
)
def test_an_update_that_cannot_be_folded_fails_its_job_and_keeps_the_rest(client, update, words):
    job = client.run("generation", script(5, then="report", update=update, at=2, step=0.01))
    assert (job.status, job.error.code, words in job.error.message) == ("failed", "runner_failed", True)
    assert job.text.startswith(expected_text(2))


def test_only_declared_files_get_a_url():
    file = {"file_id": "file_1"}
    signed = file | {"url": "FILE_1"}
    assert with_urls({"result": {"images": [file], "other": file}}, str.upper) == {
        "result": {"images": [signed], "other": file}
    }
    own = {RESULT_FILES: [["pages", 1]], "result": {"pages": [file, file], "images": [file]}}
    assert with_urls(own, str.upper)["result"] == {"pages": [file, signed], "images": [file]}
