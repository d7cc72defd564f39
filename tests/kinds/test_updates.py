"""What a runner reports is folded, or else it is an error."""

import pytest

from stoker_schemas.facts import ModelFacts
from stoker_schemas.kinds import RESULT_FILES, with_urls
from stoker_workers.runner import Runner
from tests.support.scripted import expected_text, script


@pytest.mark.parametrize(
    ("update", "words"),
    [
        ({"thought": "lost"}, "No kind declares the key 'thought'"),
        ({"delta": []}, "Did you mean 'deltas'?"),
        ({"text": 5}, "'text' must be a str or list (got int)"),
        ({"progress": "half"}, "'progress' must be a dict"),
        ("words", "An update is a dict (got str)"),
    ],
)
@pytest.mark.slow
def test_an_update_that_cannot_be_folded_fails_its_job_and_keeps_the_rest(client, update, words):
    job = client.run("generation", script(5, then="report", update=update, at=2, step=0.01))
    assert (job.status, job.error.code, words in job.error.message) == ("failed", "runner_failed", True)
    assert job.text.startswith(expected_text(2))


@pytest.mark.parametrize(
    "plan", [{"update": {"deltas": [{"text": "no index"}]}, "returns": "fine"}, {"returns": "odd"}]
)
def test_a_bad_last_update_or_result_is_the_runners_error_and_not_a_lost_worker(client, plan):
    job = client.run("generation", script(1, then="report", **{"update": {}} | plan))
    assert (job.status, job.error.code, job.attempt) == ("failed", "runner_failed", 1)


def test_a_kind_that_lists_its_files_gets_no_url_for_a_look_alike(deploy):
    cluster = deploy(models={"own": {"task": "custom", "source": "none", "runner": f"{__name__}:Echo"}}).start()
    look_alike = {"images": [{"file_id": "file_1"}]}
    events = list(cluster.client.stream(cluster.client.submit("custom", look_alike)))
    assert [event.data["result"] for event in events if "result" in event.data] == [look_alike] * 2


class Echo(Runner):
    async def load(self):
        return ModelFacts(revision="1")

    async def run(self, work):
        work.report({"result": work.input.stored()})


def test_only_declared_files_get_a_url():
    file = {"file_id": "file_1"}
    signed = file | {"url": "FILE_1"}
    assert with_urls({"result": {"images": [file], "other": file}}, str.upper) == {
        "result": {"images": [signed], "other": file}
    }
    own = {RESULT_FILES: [["pages", 1]], "result": {"pages": [file, file], "images": [file]}}
    assert with_urls(own, str.upper)["result"] == {"pages": [file, signed], "images": [file]}
