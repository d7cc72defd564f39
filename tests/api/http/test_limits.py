"""Each stated limit is refused by name, and the API serves only this machine's own programs."""

import json
import socket as sockets
import subprocess
import sys

import httpx
import psutil
import pytest
from websockets.exceptions import InvalidStatus

from stoker import Event
from tests.support.cluster import STOKER, Cluster, scripted_model
from tests.support.events import ask, check_stream, over_websocket, socket
from tests.support.scripted import script
from tests.support.waiting import until

LIMITS = {
    "max_body_bytes": 50_000,
    "max_json_depth": 6,
    "max_upload_bytes": 100_000,
    "max_queued": 3,
    "max_sockets": 2,
    "max_subscriptions": 2,
    "max_buffer_bytes": 50_000,
}


@pytest.fixture(scope="module")
def limited(servers, tmp_path_factory):
    models = {"scripted": scripted_model(), "unserved": scripted_model()}
    with Cluster(servers, tmp_path_factory.mktemp("limited"), limits=LIMITS, models=models) as cluster:
        yield cluster.start()


@pytest.fixture
def cluster(limited):
    yield limited
    limited.client.cancel_many(all=True)


def refusal(answer):
    error = answer.json()["error"]
    return answer.status_code, error["code"], next(name for name in LIMITS if f"limits.{name}" in error["message"])


def submit(http, key=None, **body):
    body = {"kind": "generation", "input": script(), "model": "unserved"} | body
    return http.post("/v1/jobs", json=body, headers={"Idempotency-Key": key} if key else {})


def test_a_large_body(http):
    for content in (b" " * 50_001, iter([b" " * 30_000] * 2)):
        assert refusal(http.post("/v1/jobs", content=content)) == (413, "body_too_large", "max_body_bytes")


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/files"])
def test_a_body_that_declares_too_much_is_refused_before_it_is_sent(cluster, path):
    with sockets.create_connection(("127.0.0.1", httpx.URL(cluster.url).port), timeout=30) as raw:
        head = "Host: localhost\r\nContent-Type: multipart/form-data; boundary=b\r\nContent-Length: 999999999999"
        raw.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert raw.recv(4096).startswith(b"HTTP/1.1 413")


def test_deep_json(http):
    assert submit(http, metadata={"a": [[[[1]]]]}).status_code == 202
    for answer in (submit(http, metadata={"a": [[[[[1]]]]]}), http.post("/v1/jobs", content="[" * 40_000)):
        assert refusal(answer) == (422, "json_too_deep", "max_json_depth")


def test_a_large_upload(cluster, http):
    assert http.post("/v1/files", files={"file": b"x" * 100_000}).status_code == 200
    answer = http.post("/v1/files", files={"file": b"x" * 100_001})
    assert refusal(answer) == (413, "upload_too_large", "max_upload_bytes")
    assert cluster.sql("SELECT bytes FROM files") == [(100_000,)]


def test_a_full_queue_still_answers_a_repeat_and_takes_more_once_it_has_room(client, http):
    first, *_ = [submit(http, key).json() for key in "abc"]
    full = submit(http)
    assert (*refusal(full), full.headers["Retry-After"]) == (429, "queue_full", "max_queued", "1")
    assert submit(http, "a").json()["id"] == first["id"]
    client.cancel(first["id"])
    assert submit(http).status_code == 202


def test_too_many_sockets_and_subscriptions(cluster, http):
    ids = [submit(http).json()["id"] for _ in range(3)]
    with socket(cluster.url, "/v1/ws") as first, socket(cluster.url, "/v1/ws"):
        assert refusal(http.get(f"/v1/jobs/{ids[0]}/events")) == (429, "too_many_sockets", "max_sockets")
        with pytest.raises(InvalidStatus) as refused:
            socket(cluster.url, "/v1/ws")
        assert b"limits.max_sockets" in refused.value.response.body
        answers = [ask(first, op="subscribe", job_id=job_id) for job_id in ids]
        assert [answer["type"] for answer in answers] == ["ok", "ok", "rejected"]
        assert "limits.max_subscriptions" in answers[2]["error"]["message"]
        ask(first, op="unsubscribe", job_id=ids[0])
        assert ask(first, op="subscribe", job_id=ids[2])["type"] == "ok"
    cluster.client.cancel(ids[0])
    until(lambda: http.get(f"/v1/jobs/{ids[0]}/events").status_code == 200)


@pytest.mark.slow
def test_a_socket_that_reads_nothing_holds_little_delays_nobody_and_catches_up(cluster, client, tmp_path):
    api, gate = psutil.Process(cluster.apis[0].process.pid), tmp_path / "gate"
    # 24 MB of events, and then a wait, so that the large finished job plays no part in the measurement.
    paused = tmp_path / "paused"
    pause = {"then": "pause", "at": 1000, "touch": str(paused), "until": str(gate)}
    job = client.submit("generation", script(1001, step=0.005, text="x" * 24_000, **pause))
    with socket(cluster.url, f"/v1/jobs/{job.id}/ws", max_queue=1, ping_interval=None) as slow:
        before = api.memory_info().rss
        while not paused.exists():
            other = client.submit("generation", script())
            assert check_stream(over_websocket(cluster.url, other.id)).status == "succeeded"
        assert api.memory_info().rss - before < 12e6
        gate.touch()
        assert len(check_stream([Event(**json.loads(message)) for message in slow]).text) == 1001 * 24_000


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Host": "rebound.example"}, "forbidden_host"),
        ({"Host": "localhost.example"}, "forbidden_host"),
        ({"Origin": "https://page.example"}, "forbidden_origin"),
        ({"Origin": "http://127.0.0.1:1"}, "forbidden_origin"),
        ({"Origin": "null"}, "forbidden_origin"),
    ],
)
def test_a_web_page_cannot_drive_the_api(cluster, http, headers, code):
    answer = http.post("/v1/jobs/cancel", json={"all": True}, headers=headers)
    assert (answer.status_code, answer.json()["error"]["code"]) == (403, code)


def test_a_web_page_cannot_open_a_socket_but_the_apis_own_can(cluster):
    with pytest.raises(InvalidStatus, match="403"):
        socket(cluster.url, "/v1/ws", origin="https://page.example")
    with socket(cluster.url, "/v1/ws", origin=cluster.url) as own:
        assert ask(own, op="watch")["type"] == "ok"


@pytest.mark.slow
def test_the_api_refuses_to_listen_beyond_loopback(cluster):
    done = subprocess.run([*STOKER, "api", "--host", "0.0.0.0"], env=cluster.environment(), capture_output=True)
    assert (done.returncode, b"loopback only" in done.stderr) == (1, True)


@pytest.mark.slow
def test_the_api_loads_no_engine(cluster, client):
    client.run("generation", script())
    mapped = [file.path for file in psutil.Process(cluster.apis[0].process.pid).memory_maps()]
    assert not [path for path in mapped if "libtorch" in path]
    code = "import sys, stoker_cli.main, stoker_api.server; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "vllm", "transformers", "diffusers", "numpy"} & set(loaded)
