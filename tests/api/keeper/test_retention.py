"""What is erased, and when."""

import httpx
import pytest

from stoker import ApiError
from tests.support.events import check_stream
from tests.support.scripted import script
from tests.support.waiting import until


def test_outputs_have_signed_urls_and_go_with_their_job(cluster, client):
    events = list(client.stream(client.submit("generation", script(then="save"))))
    job = check_stream(events)
    (image,) = client.get(job).result.images
    assert httpx.get(image["url"]).content == b"output"
    assert "signature" not in str(cluster.sql("SELECT result FROM jobs WHERE id = %s", job.id))
    client.delete(job)
    assert httpx.get(image["url"]).status_code == 404
    assert not list(cluster.folder.rglob(image["file_id"]))


@pytest.mark.slow
def test_retention_erases_jobs_events_and_files_but_nothing_that_is_still_needed(deploy):
    models = {"scripted": {"source": "s", "runner": "tests.support.scripted:ScriptedRunner"}}
    cluster = deploy(retention_seconds=3, lease_seconds=2, models=models | {"ears": {"source": "s", "task": "whisper"}})
    client = cluster.start().client
    needed = client.upload(b"needed")
    waiting = client.submit("whisper", {"file_id": needed.id})
    client.upload(b"unused")
    ended = client.run("generation", script(then="save"))
    assert (ended.retained_until - ended.finished_at).total_seconds() == 3
    until(lambda: cluster.sql("SELECT id FROM files") == [(needed.id,)])
    assert [path.name for path in cluster.folder.rglob("file_*")] == [needed.id]
    assert not cluster.redis.keys(f"*{ended.id}")
    with pytest.raises(ApiError, match="no job"):
        client.get(ended)
    client.cancel(waiting)
    until(lambda: not cluster.sql("SELECT FROM files") and not list(cluster.folder.rglob("file_*")))
