"""An operator's class is a durable job, with files and logs, through the real service."""

from pathlib import Path

import httpx
import pytest

from stoker import ApiError
from stoker_workers.custom.context import LOG_CUT, MAX_LOG_CHARACTERS
from tests.support.clients import through_a_batch
from tests.support.cluster import kill
from tests.support.events import check_stream
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def probe(client, **input):
    return client.run("custom", input, model="probe")


def started(client, model="probe", options=None, **input):
    job = client.submit("custom", input, model=model, **options or {})
    return until(lambda: (now := client.get(job)).logs and now)


def test_the_model_gives_its_schemas(http):
    model = http.get("/v1/models/probe").json()
    fields = model["input_schema"]["properties"]
    assert list(fields)[:4] == ["do", "text", "number", "maybe"]
    assert fields["files"]["items"] == {"type": "string", "format": "file"}
    assert "default" not in fields["fallback"]
    file = model["result_schema"]["properties"]["copies"]["items"]
    assert (file["type"], file["format"], list(file["properties"])) == ("object", "file", ["file_id", "url"])
    assert "input_schema" not in model["limits"]


def test_only_workers_import_the_module(cluster, client):
    assert probe(client).status == "succeeded"
    importers = {int(file.name) for file in (cluster.folder / "imports").iterdir()}
    assert cluster.workers[0].process.pid in importers
    assert cluster.apis[0].process.pid not in importers


def test_values_arrive_as_they_were_meant(client):
    input = {"text": "a\0 é", "number": 8.0, "maybe": None, "day": "2030-01-02", "code": None, "data": [1.0]}
    job = check_stream(list(client.stream(client.submit("custom", input, model="probe"))))
    expected = {"text": "a\0 é", "number": 8, "maybe": None, "day": "2030-01-02", "settings": {"size": 3}}
    assert expected.items() <= job.result.seen.items()
    assert (job.logs, repr(job.result.data)) == ("echoing\n", "[1.0]")
    assert not Path(job.result.seen["folder"]).exists()


@pytest.mark.parametrize(
    ("input", "message"),
    [
        ({"number": 0}, "input.number: Input should be greater than or equal to 1 (got 0)."),
        ({"number": "2"}, "input.number: Input should be a valid integer (got '2')."),
        ({"maybe": "x"}, "input.maybe: Input should be a valid integer or null (got 'x')."),
        ({"numbr": None}, "input.numbr: Unknown field. Did you mean 'number'?"),
        ({"code": "é1"}, "input.code: String should match pattern"),
        ({"cover": {"kind": "cover"}}, "input.cover.image: Field required."),
        ({"cover": {"imag": "x"}}, "input.cover.imag: Unknown field. Did you mean 'image'?"),
        ({"cover": {"kind": "caption", "image": 1}}, "input.cover.image: Input should be a valid string"),
        ({"files": [__file__]}, "input.files.0: Must be the id of an uploaded file"),
        ({"cover": {"image": __file__}}, "input.cover.image: Must be the id of an uploaded file"),
        ({"files": ["file_" + "0" * 28]}, "input.files.0: There is no file"),
    ],
)
def test_bad_input_is_refused_at_submit(http, input, message):
    error = http.post("/v1/jobs", json={"kind": "custom", "model": "probe", "input": input}).json()["error"]
    assert error["message"].startswith(message)
    assert error["param"] == message.partition(":")[0]


@pytest.mark.parametrize(
    ("input", "code", "message"),
    [
        ({"text": "rude"}, "invalid_input", "input.text: Say it nicely (got 'rude')."),
        ({"hidden": __file__}, "invalid_input", "input.hidden: Must be the id of an uploaded file"),
        ({"data": [0] * 30_000, "number": 0}, "invalid_input", "input.number: Input should be greater"),
        ({"do": "raise"}, "runner_failed", "ValueError: The lamp is out."),
        ({"do": "exit"}, "runner_failed", "The model raised SystemExit(2)."),
        ({"do": "next"}, "runner_failed", "The model raised StopIteration()."),
        ({"do": "wrong"}, "runner_failed", "run must return an instance of Output (got dict)."),
        ({"do": "missing"}, "runner_failed", "result.copies.0: run returned"),
    ],
)
def test_a_failure_ends_that_job_alone(client, input, code, message):
    job = probe(client, **input)
    assert (job.error.code, job.error.message[: len(message)]) == (code, message)
    assert job.logs == ("about to fail\n" if input == {"do": "raise"} else "")
    assert probe(client).attempts[0].worker == job.attempts[0].worker


def test_files_go_in_and_come_out(client, http):
    large = b"ab" * 2**21
    first, second = client.upload(large, "a.txt").id, client.upload(b"two", "../../a.txt").id
    job = probe(client, files=[first, second, first], cover={"image": client.upload(b"three", "é.png").id})
    files = [*job.result.copies, job.result.front["image"]]
    assert [httpx.get(file["url"]).content for file in files] == [large.upper(), b"TWO", large.upper(), b"three"]
    stored = [http.get(f"/v1/files/{file['file_id']}").json() for file in files[1::2]]
    assert [(file["filename"], file["content_type"]) for file in stored] == [
        ("a.txt", "text/plain"),
        ("é.png", "image/png"),
    ]
    assert client.download(second) == b"two"


def test_text_that_looks_like_a_file_stays_text(client):
    lookalike = {"file_id": client.upload(b"secret").id}
    job = probe(client, text=__file__, data=lookalike, cover={"kind": "caption", "image": "a lamp"})
    assert (job.result.either, job.result.data, job.result_files) == (__file__, lookalike, [])


def test_a_retry_keeps_the_input_and_its_files(client):
    file = client.upload(b"one")
    job = client.run("custom", {"notes": file.id}, model="shout")
    assert client.download(client.wait(client.retry(job)).result.loud["file_id"]) == b"ONE!"
    client.delete_file(file)
    with pytest.raises(ApiError, match=r"input\.notes: There is no file"):
        client.retry(job)


def test_in_a_batch(client):
    body = {"kind": "custom", "model": "shout", "input": {"notes": client.upload(b"one").id, "times": 2}}
    assert httpx.get(through_a_batch(client, "/v1/jobs", body)["result"]["loud"]["url"]).text == "ONE!!"


def test_a_long_log_is_cut_with_a_notice(client):
    logs = probe(client, do="flood").logs
    assert logs.startswith("line 0\nline 1\n")
    assert logs[MAX_LOG_CHARACTERS:] == f"\n{LOG_CUT}"


def test_progress_stops_a_cancelled_job(client, tmp_path):
    job = started(client, do="count", text=str(tmp_path / "never"))
    assert client.cancel(job).status == "cancelled"
    assert probe(client).result.seen["calls"] == 1


@pytest.mark.parametrize("ending", ["cancelled", "expired"])
def test_code_that_does_not_stop_keeps_its_slot(client, tmp_path, ending):
    options = {"deadline_seconds": 2} if ending == "expired" else {}
    job = started(client, options=options, do="block", text=str(tmp_path / "go"))
    assert (client.cancel(job) if ending == "cancelled" else client.wait(job)).status == ending
    following = client.submit("custom", {}, model="probe")
    until(lambda: client.get(following).progress)
    folder = Path(job.logs.strip())
    assert folder.is_dir()
    (tmp_path / "go").touch()
    assert client.wait(following).result.seen["calls"] == 1
    until(lambda: not folder.exists())


def test_async_jobs_and_those_submitted_before_the_first_load(cluster, client):
    own = client.upload(b"own")
    with cluster.client_with(cluster.new_key("other")) as other:
        foreign = other.upload(b"foreign")
    inputs = [{"together": 0, "file": file} for file in (own.id, foreign.id, __file__)] + [{"togther": 0}]
    jobs = [client.submit("custom", input, model="meeting") for input in inputs]
    with pytest.raises(ApiError, match="needs"):
        client.delete_file(own)
    cluster.start_worker("meeting")
    errors = [(job.error.code, job.error.param) if job.error else None for job in map(client.wait, jobs)]
    assert errors == [
        None,
        ("file_not_found", "input.file"),
        ("invalid_input", "input.file"),
        ("invalid_input", "input.togther"),
    ]

    assert client.cancel(started(client, "meeting", together=99)).status == "cancelled"
    pair = [client.submit("custom", {"together": 4}, model="meeting") for _ in range(2)]
    assert [client.wait(job, 30).result.cancelled for job in pair] == [1, 1]


def test_a_job_goes_on_from_its_checkpoint_after_a_kill(cluster, client, tmp_path):
    job = started(client, do="count", text=str(tmp_path / "go"))
    until(lambda: cluster.sql("SELECT checkpoint FROM jobs WHERE id = %s", job.id)[0][0])
    kill(cluster.worker_of(job))
    left_behind = Path(job.logs.strip().partition(" in ")[2])
    assert left_behind.is_dir()
    (tmp_path / "go").touch()
    cluster.start_worker("probe")
    job = client.wait(job)
    assert (job.attempt, job.result.data) == (2, 1)
    assert [line[:6] for line in job.logs.splitlines()] == ["from 0", "from 1"]
    assert not left_behind.exists()
