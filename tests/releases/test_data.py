"""What a release stored opens whole here, and its unfinished work goes on."""

import json

import httpx
import pytest

from stoker_migrations import migrate
from tests.support.cluster import bearer, kill, scripted_model
from tests.support.scripted import expected_text, script
from tests.support.waiting import until

pytestmark = pytest.mark.slow

LINES = 4


def holds(whole, part):
    """Whether everything in `part` is in `whole`, which may have gained fields."""
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(key in whole and holds(whole[key], part[key]) for key in part)
    if isinstance(part, list):
        return isinstance(whole, list) and len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def read_all(api, key, paths):
    return {path: httpx.get(api.url + path, headers=bearer(key)).raise_for_status().json() for path in paths}


@pytest.mark.parametrize("redis_survives", [True, False])
def test_jobs_files_keys_and_a_batch_outlive_the_upgrade(release, deploy, servers, tmp_path, redis_survives):
    cluster = deploy(
        database_url=servers.new_database("template0"),
        models={"scripted": scripted_model(slots=2), "idle": scripted_model()},
        public_url="http://stoker.test",
        checkpoint_seconds=0.1,
        lease_seconds=1.5,
    )
    release.python("-m", "stoker_cli", "migrate", env=cluster.environment())
    key = release.python("-m", "stoker_cli", "keys", "create", "--tenant", "lab", env=cluster.environment()).strip()
    api, worker = cluster.start_api(env=release.env), cluster.start_worker(env=release.env)
    client, gate = cluster.client_with(key), str(tmp_path / "upgraded")

    upload = client.upload(b"kept \x00 bytes", "n\u00f6tes.txt")
    with_output = client.run("generation", script(then="save"), metadata={"odd": "\ud800\x00"}, idempotency_key="one")
    failed = client.run("generation", script(then="fail", at=1))
    cancelled = client.cancel(client.submit("generation", script(), model="idle"))
    running = client.submit("generation", script(20, then="pause", at=10, until=gate, signed=True))
    body = {"kind": "generation", "input": script(after=gate)}
    lines = [
        {"custom_id": str(n), "url": "/v1/jobs", "body": body if n else body | {"input": script()}}
        for n in range(LINES)
    ]
    batch = client.create_batch(client.upload("\n".join(map(json.dumps, lines)).encode()))
    until(lambda: client.batch(batch).request_counts.completed == 1)
    queued = client.submit("generation", script(4), model="idle")
    until(lambda: cluster.sql("SELECT progress ->> 'done' FROM jobs WHERE id = %s", running.id) == [("10",)])
    shown = client.get(running).text
    paths = [f"/v1/jobs/{job.id}" for job in (with_output, failed, cancelled)] + [f"/v1/files/{upload.id}", "/v1/usage"]
    before = read_all(api, key, paths)
    signed_url = before[paths[0]]["result"]["images"][0].pop("url").removeprefix("http://stoker.test")
    before[paths[3]].pop("url", None)

    kill(worker)
    kill(api)
    if not redis_survives:
        cluster.redis.delete(*cluster.redis.keys(f"*{cluster.settings.redis_prefix}*"))
    cluster.apis.clear()
    cluster.workers.clear()
    migrate(cluster.settings.database_url)
    api = cluster.start_api(lease_seconds=60)
    client = cluster.client_with(key, api)
    after = read_all(api, key, paths)
    assert [path for path in paths if not holds(after[path], before[path])] == []
    assert client.download(upload) == b"kept \x00 bytes"
    assert httpx.get(api.url + signed_url).content == b"output"
    assert httpx.get(f"{api.url}/v1/jobs").status_code == 401
    again = client.submit("generation", script(then="save"), metadata={"odd": "\ud800\x00"}, idempotency_key="one")
    assert again.id == with_output.id

    # Its long lease kept the dead worker's job from being rescued, and counted, before the comparison.
    kill(cluster.apis.pop())
    client = cluster.start(workers=["scripted", "idle"]).client_with(key)
    (tmp_path / "upgraded").touch()
    resumed = client.wait(running)
    assert (resumed.status, resumed.attempt, len(resumed.text.split())) == ("succeeded", 2, 20)
    assert resumed.text.startswith(shown)
    assert client.wait(queued).text == expected_text(4)
    batch = until(lambda: (now := client.batch(batch)).ended and now)
    results = [json.loads(line) for line in client.download(batch.output_file_id).splitlines()]
    assert [result["custom_id"] for result in results] == [str(n) for n in range(LINES)]
    assert "Traceback" not in cluster.logs()
