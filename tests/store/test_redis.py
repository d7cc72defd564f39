"""A Redis that is full, read-only or behind TLS, and the URL that leads to it."""

import asyncio
import contextlib
import logging
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import redis
from kombu.exceptions import OperationalError

from stoker_cli.stack.servers import free_port
from stoker_schemas.config_loader import ConfigError
from stoker_store.redis.connection import RedisConnection, RedisDown
from stoker_store.redis.tickets import MAX_WAITING, Tickets, celery_app
from stoker_store.redis.url import RedisUrl
from tests.support.redis_server import full, own_redis
from tests.support.waiting import until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with own_redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def admin(server):
    with redis.Redis.from_url(server.url, decode_responses=True) as admin:
        yield admin
        admin.flushall()


@contextlib.asynccontextmanager
async def connected(url):
    connection = RedisConnection(url, "test")
    try:
        yield connection
    finally:
        await connection.close()


@contextlib.contextmanager
def read_only(admin):
    with socket.create_server(("127.0.0.1", 0)) as silent_primary:
        admin.replicaof(*silent_primary.getsockname())
        try:
            yield
        finally:
            admin.replicaof("NO", "ONE")


@contextlib.contextmanager
def short_of_replicas(admin):
    admin.config_set("min-replicas-to-write", 1)
    try:
        yield
    finally:
        admin.config_set("min-replicas-to-write", 0)


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize(
    ("fault", "cause", "words"),
    [
        (full, "full", "OOM command not allowed"),
        (read_only, "read_only", "READONLY You can't write"),
        (short_of_replicas, "refusing", "NOREPLICAS Not enough good replicas"),
    ],
)
@pytest.mark.slow
async def test_an_idle_connection_finds_out_that_redis_refuses_writes_and_says_it_once(
    server, admin, caplog, fault, cause, words
):
    async with connected(server.url) as connection:
        listening = asyncio.create_task(connection.listen("channel", print, lambda: None))
        for _ in range(2):
            with fault(admin):
                await asyncio.to_thread(until, lambda: not connection.up)
                assert (connection.fault.cause, connection.reachable) == (cause, True)
                assert await connection.call(lambda: connection.redis.llen("tickets")) == 0
                with pytest.raises(RedisDown):
                    await connection.write(connection.redis.ping)
            await asyncio.to_thread(until, lambda: connection.fault is None)
        listening.cancel()
    (warning,) = warnings_in(caplog)
    assert words in warning


async def test_a_redis_that_evicts_is_reported_and_still_used(server, admin, caplog):
    async with connected(server.url) as connection:
        await connection.check()
        with full(admin, room=2**20, policy="allkeys-lru"):
            for index in range(60):
                admin.set(f"other:{index}", "x" * 50_000)
        await connection.check()
        assert (connection.up, connection.fault.cause) == (True, "evicting")
    assert len(warnings_in(caplog)) == 1


async def test_a_wrong_password_is_logged_with_redis_s_words_and_without_the_password(server, caplog):
    async with connected(server.url.replace("secret", "hunter2")) as connection:
        await connection.check()
    (warning,) = warnings_in(caplog)
    assert ("invalid username-password" in warning, "hunter2" in warning) == (True, False)
    assert "hunter2" not in connection.url.explain(redis.ResponseError("unknown command, with args: 'hunter2'"))


async def test_every_sender_keeps_the_tickets_within_their_cap(server, admin):
    admin.lpush("test:tickets:m", *["{}"] * (MAX_WAITING - 3))
    async with connected(server.url) as connection:
        tickets = Tickets(server.url, connection)
        tickets.send("m", 10)
        await asyncio.to_thread(until, lambda: admin.llen("test:tickets:m") >= MAX_WAITING)
        tickets.close()
        assert await tickets.waiting("m") == MAX_WAITING


def celery_client_info(url):
    with celery_app(url).connection_for_read() as connection:
        return connection.ensure_connection(max_retries=0).default_channel.client.client_info()


async def test_both_clients_take_the_same_user_database_and_options(server, admin):
    admin.execute_command("ACL", "SETUSER", "app", "on", ">p@ss/;+", "~*", "&*", "+@all")
    url = server.url.replace(":secret", "app:p%40ss%2F%3B%2B") + "?db=3&client_name=ours&socket_keepalive=false"
    async with connected(url) as connection:
        for info in (await connection.redis.client_info(), celery_client_info(url)):
            assert (info["user"], info["db"], info["name"]) == ("app", 3, "ours")
    assert celery_app(url).conf.broker_transport_options["socket_keepalive"] is False


@pytest.fixture(scope="module")
def tls(server):
    """The server's TLS port, and its own certificate, which names 127.0.0.1 and not localhost."""
    # Not under `tmp_path`, which the server's user cannot read.
    with tempfile.TemporaryDirectory() as folder, redis.Redis.from_url(server.url) as admin:
        key, certificate, port = f"{folder}/key.pem", f"{folder}/certificate.pem", free_port()
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=test"
        names = ["-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run([*request.split(), *names, "-keyout", key, "-out", certificate], check=True, capture_output=True)
        for path in (folder, key, certificate):
            Path(path).chmod(0o755)
        admin.config_set("tls-cert-file", certificate, "tls-key-file", key, "tls-auth-clients", "no", "tls-port", port)
        yield port, certificate


@pytest.mark.parametrize(
    ("host", "query", "refusal"),
    [
        ("127.0.0.1", "ssl_ca_certs={ca}", None),
        ("127.0.0.1", "ssl_ca_certs={ca}&ssl_cert_reqs=CERT_REQUIRED", None),
        ("127.0.0.1", "", "self-signed certificate"),
        ("127.0.0.1", "ssl_cert_reqs=required", "self-signed certificate"),
        ("127.0.0.1", "ssl_cert_reqs=none", None),
        ("localhost", "ssl_ca_certs={ca}", "Hostname mismatch"),
        ("localhost", "ssl_ca_certs={ca}&ssl_check_hostname=no", None),
    ],
)
async def test_both_clients_verify_the_certificate_and_the_host_name(tls, host, query, refusal):
    port, certificate = tls
    url = f"rediss://:secret@{host}:{port}/0?{query.format(ca=certificate)}"
    async with connected(url) as connection:
        await connection.check()
        assert refusal in connection.fault.message if refusal else connection.up
    with pytest.raises(OperationalError, match=refusal) if refusal else contextlib.nullcontext():
        assert celery_client_info(url)["laddr"].endswith(f":{port}")


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("redis://:hunter2@host?socket_keepalve=1", "Unknown option 'socket_keepalve'.*socket_keepalive"),
        ("redis://:hunter2@host?ssl_cert_reqs=none", "ssl_cert_reqs needs TLS"),
        ("rediss://:hunter2@host?ssl_cert_reqs=maybe", "ssl_cert_reqs must be"),
        ("rediss://:hunter2@host?ssl_ca_certs=/no/such.pem", "ssl_ca_certs names /no/such.pem"),
        ("redis://:hunter2@host?db=one", "Invalid value for 'db'"),
        ("redis://:hunter2@host/jobs", "number of a database"),
        ("redis://:hunter2/x@host", "escape its password"),
        ("redis://:12?hunter2=x@host", "escape its password"),
    ],
)
def test_a_bad_url_is_refused_by_name_and_without_its_password(url, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        RedisUrl.parse(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.slow
def test_threads_that_import_celery_together_all_get_it():
    """An API process has two that send tickets: its own and its keeper's."""
    program = """
from concurrent.futures import ThreadPoolExecutor
from stoker_store.redis.tickets import celery_app
print(len(list(ThreadPoolExecutor(8).map(celery_app, ["redis://localhost"] * 8))))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "8\n"
