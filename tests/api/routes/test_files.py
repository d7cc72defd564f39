"""Uploads and downloads, and how long files live."""

import os
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from stoker import ApiError, StokerError
from tests.support.waiting import until


def stored_bytes(cluster):
    return [path for path in (cluster.folder / "files").rglob("*") if path.is_file()]


@pytest.mark.parametrize("size", [0, 1, 20_000_000])
def test_a_file_comes_back_as_it_was_sent_from_any_replica(cluster, client, tmp_path, size):
    (tmp_path / "talk.mp3").write_bytes(content := os.urandom(size))
    seen = []
    file = client.upload(tmp_path / "talk.mp3", on_progress=lambda *progress: seen.append(progress))
    assert (file.bytes, file.filename, file.content_type, file.status) == (size, "talk.mp3", "audio/mpeg", "processed")
    assert seen[-1] == (size, size)
    assert httpx.get(f"{cluster.apis[1].url}/v1/files/{file.id}/content").content == content
    client.save(file, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == content


def test_a_page_with_an_awkward_name_is_only_ever_an_attachment(client, http):
    file = client.upload(b"<script>alert(1)</script>", "../\u00e9t\u00e9; \U0001f525.html")
    answer = http.get(f"/v1/files/{file.id}/content")
    assert file.filename == "\u00e9t\u00e9; \U0001f525.html"
    assert answer.headers["content-disposition"] == "attachment; filename*=UTF-8''%C3%A9t%C3%A9%3B%20%F0%9F%94%A5.html"
    assert answer.headers["content-security-policy"] == "sandbox"


@pytest.mark.parametrize(
    ("header", "status", "content"),
    [
        ("bytes=2-4", 206, b"234"),
        ("bytes=7-", 206, b"789"),
        ("bytes=-2", 206, b"89"),
        ("bytes=50-", 200, b"0123456789"),
    ],
)
def test_a_range_of_a_file(client, http, header, status, content):
    answer = http.get(f"/v1/files/{client.upload(b'0123456789').id}/content", headers={"Range": header})
    assert (answer.status_code, answer.content) == (status, content)


@pytest.mark.slow
def test_a_signed_url_works_on_any_replica_until_it_is_changed_or_expires(deploy):
    cluster = deploy(signed_url_seconds=2).start(apis=2, workers=[])
    file, other = cluster.client.upload(b"one"), cluster.client.upload(b"two")
    assert httpx.get(file.url.replace(cluster.apis[0].url, cluster.apis[1].url)).content == b"one"
    for changed in (file.url.replace(file.id, other.id), file.url.replace("expires=", "expires=9"), file.url[:-1]):
        assert httpx.get(changed).json()["error"]["code"] == "bad_signature"
    until(lambda: "expired" in httpx.get(file.url).text)


def test_listing_pages_newest_first_by_purpose(http):
    ids = [http.post("/v1/files", files={"file": b"x"}, data={"purpose": "paging"}).json()["id"] for _ in range(3)]
    first = http.get("/v1/files", params={"purpose": "paging", "limit": 2}).json()
    rest = http.get("/v1/files", params={"purpose": "paging", "after": ids[1]}).json()
    assert [file["id"] for file in first["data"] + rest["data"]] == ids[::-1]
    assert (first["has_more"], rest["has_more"]) == (True, False)


PART = b'--b\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n'


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (PART % (b"purpose", b"x") + b"--b--", "file: Field required"),
        (PART % (b"file", b"x") + PART % (b"colour", b"x") + b"--b--", "colour"),
        (PART % (b"file", b"x") * 2 + b"--b--", "one file"),
        (PART % (b"file", b"x") + PART % (b"purpose", b"a\0b") + b"--b--", "purpose"),
        (PART % (b"file", b"cut off"), "last boundary"),
        (b"not a form", "multipart"),
    ],
)
def test_a_bad_form_is_refused_and_leaves_nothing(cluster, http, body, words):
    before = stored_bytes(cluster), cluster.sql("SELECT count(*) FROM files")
    answer = http.post("/v1/files", content=body, headers={"Content-Type": "multipart/form-data; boundary=b"})
    assert answer.status_code == 422
    assert words in answer.json()["error"]["message"]
    assert (stored_bytes(cluster), cluster.sql("SELECT count(*) FROM files")) == before


def test_a_missing_local_file_is_named(client, tmp_path):
    with pytest.raises(StokerError, match=r"Cannot read .*nothing\.wav: No such file"):
        client.submit("whisper", {"file_id": tmp_path / "nothing.wav"})


def test_an_unfinished_job_pins_its_input(cluster, client, tmp_path):
    (tmp_path / "talk.wav").write_bytes(b"sound")
    job = client.submit("whisper", {"file_id": tmp_path / "talk.wav"})
    ended = client.cancel(client.submit("whisper", job.input))
    with pytest.raises(ApiError) as refused:
        client.delete_file(job.input["file_id"])
    assert (refused.value.status, refused.value.code) == (409, "file_in_use")
    assert cluster.sql("SELECT FROM file_pins WHERE job_id = %s", ended.id)
    client.cancel(job)
    client.delete_file(job.input["file_id"])
    for again in (lambda: client.retry(job), lambda: client.submit("whisper", job.input)):
        with pytest.raises(ApiError) as refused:
            again()
        assert (refused.value.code, refused.value.param) == ("file_not_found", "input.file_id")


@pytest.mark.slow
def test_of_a_racing_submit_and_delete_exactly_one_wins(cluster, client):
    with ThreadPoolExecutor(2) as pool:
        for _ in range(30):
            file = client.upload(b"sound")
            body = {"kind": "whisper", "input": {"file_id": file.id}}
            submit = pool.submit(cluster.http.post, "/v1/jobs", json=body)
            delete = pool.submit(cluster.http.delete, f"{cluster.apis[1].url}/v1/files/{file.id}")
            assert (submit.result().status_code, delete.result().status_code) in ((202, 409), (404, 200))


def test_another_tenants_file_does_not_exist(cluster, client, http):
    file = client.upload(b"secret")
    cluster.sql("UPDATE files SET tenant = 'other' WHERE id = %s", file.id)
    path = f"/v1/files/{file.id}"
    submit = http.post("/v1/jobs", json={"kind": "whisper", "input": {"file_id": file.id}})
    answers = [http.get(path), http.get(f"{path}/content"), http.delete(path), submit]
    assert {answer.json()["error"]["code"] for answer in answers} == {"file_not_found"}
    assert file.id not in http.get("/v1/files").text
