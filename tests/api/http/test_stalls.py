"""A client that stalls is dropped, a slow one is not, and a tenant's connections leave room for the next tenant's."""

import contextlib
import json
import socket as sockets
import time

import httpx
import psutil
import pytest

from tests.support.cluster import Cluster, bearer
from tests.support.events import socket
from tests.support.scripted import script
from tests.support.waiting import until

pytestmark = pytest.mark.slow

KEY = "an-admin-key-for-tests"
JOB = {"kind": "generation", "input": script()}


@pytest.fixture(scope="module")
def cluster(servers, tmp_path_factory):
    """With no worker, so jobs stay queued."""
    limits, tenants = {"max_stall_seconds": 2, "max_sockets": 12}, {"capped": {"max_sockets": 1}}
    with Cluster(servers, tmp_path_factory.mktemp("stalls"), admin_key=KEY, limits=limits, tenants=tenants) as cluster:
        yield cluster.start(workers=())
        assert "Traceback" not in cluster.logs()


def connect(cluster, request_line, headers="", key=KEY):
    raw = sockets.socket()
    raw.settimeout(60)
    raw.setsockopt(sockets.SOL_SOCKET, sockets.SO_RCVBUF, 4096)
    raw.connect(("127.0.0.1", httpx.URL(cluster.url).port))
    raw.sendall(f"{request_line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n{headers}".encode())
    return raw


def is_held(cluster, raw):
    connections = psutil.Process(cluster.apis[0].process.pid).net_connections()
    return any(connection.raddr == raw.getsockname() for connection in connections)


def test_stalled_headers_bodies_and_readers_are_dropped(cluster, http):
    large = http.post("/v1/jobs", json=JOB | {"input": {"prompt": "a" * 12_000_000}}).json()["id"]
    form = "Content-Type: multipart/form-data; boundary=b\r\n"
    with (
        connect(cluster, "GET /v1/jobs") as headers,
        connect(cluster, "POST /v1/jobs", "Content-Length: 100\r\n\r\n{") as body,
        connect(cluster, "POST /v1/files", f"{form}Content-Length: 100\r\n\r\n--b") as upload,
        connect(cluster, f"GET /v1/jobs/{large}", "\r\n") as reader,
    ):
        assert reader.recv(12) == b"HTTP/1.1 200"
        assert headers.recv(100) == b""
        for stalled in (body, upload):
            answer = stalled.makefile("rb").read()
            assert answer.startswith(b"HTTP/1.1 408")
            assert b"limits.max_stall_seconds" in answer
        until(lambda: not is_held(cluster, reader))


def test_a_slow_body_may_take_longer_than_a_stall(http):
    def slowly():
        for _ in range(30):
            yield b" " * 10_000
            time.sleep(0.1)
        yield json.dumps(JOB).encode()

    assert http.post("/v1/jobs", content=slowly()).status_code == 202


def test_endless_headers_are_refused(cluster):
    with connect(cluster, "GET /v1/jobs", "X-Long: ") as raw, pytest.raises(ConnectionError):
        raw.sendall(b"a" * 50_000_000)


def test_a_large_body_is_refused_as_a_small_one_is(http):
    for count in (1, 100_000):
        error = http.post("/v1/jobs", json=JOB | {"input": {"token_ids": [1, *["1"] * count]}}).json()["error"]
        assert (error["code"], error["param"]) == ("invalid_input", "input.token_ids.1")


def test_a_tenants_cap_covers_long_polls_but_refuses_no_cancel(cluster, http):
    key = cluster.new_key("capped")
    job_id = http.post("/v1/jobs", json=JOB, headers=bearer(key)).json()["id"]
    waiting = bearer(key) | {"Prefer": "wait=30"}
    with socket(cluster.url, "/v1/ws", additional_headers=bearer(key)):
        for answer in (
            http.get(f"/v1/jobs/{job_id}", headers=waiting),
            http.post("/v1/jobs", json=JOB, headers=waiting),
            http.get(f"/v1/jobs/{job_id}/events", headers=waiting),
        ):
            assert answer.status_code == 429
            assert "tenants.capped.max_sockets" in answer.json()["error"]["message"]
        assert http.post(f"/v1/jobs/{job_id}/cancel", headers=waiting).json()["status"] == "cancelled"
    assert cluster.sql("SELECT count(*) FROM jobs WHERE tenant = 'capped'") == [(1,)]


def test_a_tenant_with_no_cap_leaves_room_for_another(cluster, http):
    greedy, other = bearer(cluster.new_key("greedy")), bearer(cluster.new_key("other"))
    with contextlib.ExitStack() as stack:
        for _ in range(11):
            stack.enter_context(socket(cluster.url, "/v1/ws", additional_headers=greedy))
        assert http.post("/v1/jobs", json=JOB, headers=greedy | {"Prefer": "wait=0.01"}).status_code == 429
        assert http.post("/v1/jobs", json=JOB, headers=other | {"Prefer": "wait=0.01"}).status_code == 202


def test_a_wait_for_a_large_job_answers_with_its_whole_input(http):
    job_input = {"prompt": "a" * 1_000_000}
    answer = http.post("/v1/jobs", json=JOB | {"input": job_input}, headers={"Prefer": "wait=0.01"})
    assert (answer.status_code, answer.json()["input"]) == (202, job_input)


@pytest.mark.parametrize(
    ("change", "param"),
    [
        ("kind = 'hologram'", "kind"),
        ("""input = '{"messages": [{"role": "critic", "content": ""}]}'""", "input.messages.0.role"),
    ],
)
def test_retrying_a_job_of_a_newer_release_says_so(cluster, client, http, change, param):
    job = client.cancel(client.submit("generation", script()))
    cluster.sql(f"UPDATE jobs SET {change} WHERE id = %s", job.id)
    error = http.post(f"/v1/jobs/{job.id}/retry").json()["error"]
    assert (error["code"], error["param"]) == ("unsupported_option", param)
    assert "This release" in error["message"]
