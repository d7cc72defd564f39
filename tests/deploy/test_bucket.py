"""Files in a real S3 server, between processes that share no folder."""

import os

import httpx
import pytest

from stoker import ApiError
from stoker_cli.doctor.files import check_files
from stoker_cli.stack.part import Part
from stoker_cli.stack.servers import free_port
from stoker_workers.conda import installed
from tests.support.cluster import reaper, scripted_model
from tests.support.scripted import script
from tests.support.speech import speak
from tests.support.waiting import until

BUCKET = "s3://stoker/some/prefix"


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    """SeaweedFS on loopback, and the variables that lead to it."""
    folder, keys = tmp_path_factory.mktemp("s3"), {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "secret"}
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    flags = [f"-{name}={port}" for name, port in ports.items()]
    flags += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}", "-s3", "-s3.port.iceberg=0"]
    flags += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=0", "-volume.minFreeSpace=0"]
    command = [installed("seaweedfs", 4) / "weed", "server", *flags]
    (weed := Part("SeaweedFS", command, reaper(), folder / "log", cwd=folder, env=keys)).start()

    def make_bucket():
        try:
            filer = f"http://127.0.0.1:{ports['filer.port']}/buckets/stoker/first"
            made = httpx.post(filer, files={"file": b"x" * 100_000}, timeout=60).is_success
            return made and httpx.get(f"http://127.0.0.1:{ports['s3.port']}/status").is_success
        except httpx.TransportError:
            return False

    weed.await_ready(make_bucket)
    yield keys | {"AWS_ENDPOINT": f"http://127.0.0.1:{ports['s3.port']}", "AWS_ALLOW_HTTP": "1", "AWS_REGION": "local"}
    weed.stop(0)


@pytest.mark.slow
def test_uploads_and_outputs_go_through_the_bucket(deploy, aws):
    cluster = deploy(files_url=BUCKET, models={"m": scripted_model()})
    cluster.start_api(env=aws), cluster.start_worker(env=aws)
    # Large enough to go up in several parts.
    file = cluster.client.upload(content := os.urandom(20_000_000))
    assert cluster.client.download(file) == content
    assert httpx.get(file.url, headers={"Range": "bytes=9000000-9000009"}).content == content[9_000_000:9_000_010]
    (image,) = cluster.client.run("generation", script(then="save")).result.images
    assert httpx.get(image["url"]).content == b"output"
    cluster.client.delete_file(file)
    assert (cluster.sql("SELECT id FROM files"), list(cluster.folder.rglob("file_*"))) == ([(image["file_id"],)], [])


@pytest.mark.slow
def test_doctor_tries_the_bucket_and_names_a_refusal(aws, monkeypatch):
    for name, value in aws.items():
        monkeypatch.setenv(name, value)
    # A new server's first write can take longer than the check waits.
    until(lambda: check_files(BUCKET).ok, 90)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    refused = check_files(BUCKET)
    assert (refused.ok, "403" in refused.detail, "hunter2" in refused.detail) == (False, True, False)


@pytest.mark.model
@pytest.mark.timeout(900)
def test_a_whisper_worker_that_shares_no_folder_with_the_api_transcribes(deploy, aws, tmp_path):
    cluster = deploy(files_url=BUCKET, models={"ears": {"task": "whisper", "source": "openai/whisper-tiny"}})
    cluster.start_api(env=aws), cluster.start_worker(env=aws)
    speak("The weather in the mountains will be cold tomorrow.", tmp_path / "talk.wav")
    job = cluster.client.run("whisper", {"file_id": tmp_path / "talk.wav"})
    assert "mountains" in job.text.lower()
    assert not list(cluster.folder.rglob("file_*"))


@pytest.mark.slow
def test_an_input_is_fetched_from_a_bucket_within_the_prefixes(deploy, aws):
    tenants = {"default": {"input_prefixes": ["s3://stoker/fir"]}}
    cluster = deploy(models={"ears": scripted_model(task="whisper")}, tenants=tenants)
    cluster.start_api(env=aws)
    client = cluster.client
    job = client.submit("whisper", {"file_id": "s3://stoker/first"})
    file_id = until(lambda: (now := client.get(job).input["file_id"]).startswith("file_") and now)
    assert client.download(file_id) == b"x" * 100_000
    missing = client.run("whisper", {"file_id": "s3://stoker/firm"})
    assert (missing.error.code, "no such object" in missing.error.message) == ("fetch_failed", True)
    with pytest.raises(ApiError, match="input_prefixes"):
        client.submit("whisper", {"file_id": "s3://stoker/some/prefix/file"})
