"""Redis, Postgres and the API are killed, frozen and wiped under running jobs."""

import contextlib
import signal

import psycopg
import pytest

from tests.support.cluster import frozen, kill
from tests.support.events import ask, check_stream, over_websocket, receive, socket
from tests.support.faults import QUICK, Subscriber, down, long_script, numbers, reasons
from tests.support.scripted import expected_text, script
from tests.support.waiting import until

pytestmark = pytest.mark.slow

outages = pytest.mark.parametrize("outage", [down, frozen])


@pytest.fixture
def cluster(deploy, own_servers):
    return deploy(on=own_servers, **QUICK).start()


@outages
def test_without_redis_submit_poll_cancel_and_streams_all_work(cluster, outage):
    client = cluster.client
    doomed, lasting = (client.submit("generation", long_script(tokens)) for tokens in (50_000, 1200))
    of_doomed, of_lasting = Subscriber(client, doomed), Subscriber(client, lasting)
    of_lasting.await_more()
    with outage(cluster.servers.redis):
        queued = cluster.http.post("/v1/jobs", json={"kind": "generation", "input": script()})
        assert (queued.status_code, cluster.http.get("/readyz").status_code) == (202, 200)
        seen = of_lasting.await_more(500)
        until(lambda: len(client.get(lasting).text) > len(seen))
        client.cancel(doomed)
        assert of_doomed.finish().status == "cancelled"
    assert client.wait(queued.json()["id"], 60).text == expected_text(3)
    lasting = of_lasting.finish()
    assert (reasons(lasting), numbers(lasting)) == (["succeeded"], list(range(1200)))
    assert "snapshot" in [event.type for event in of_lasting.events]


def test_a_wipe_of_redis_loses_no_queued_job_and_no_text(cluster, tmp_path):
    client, given = cluster.client, long_script(after=str(gate := tmp_path / "gate"))
    running = [Subscriber(client, client.submit("generation", given)) for _ in range(8)]
    queued = [client.submit("generation", script()) for _ in range(20)]
    gate.touch()
    until(lambda: running[-1].text)
    cluster.redis.flushall()
    cluster.redis.script_flush()
    for job in [subscriber.finish() for subscriber in running]:
        assert check_stream(over_websocket(cluster.url, job.id)) == job
        assert numbers(job) == list(range(300))
    assert {client.wait(job, 60).status for job in queued} == {"succeeded"}


def test_a_worker_consumes_again_after_restarts_in_quick_succession(cluster):
    for _ in range(3):
        with down(cluster.servers.redis):
            job = cluster.client.submit("generation", script())
    assert cluster.client.wait(job, 60).status == "succeeded"


def test_with_worker_and_redis_lost_together_a_job_goes_on_from_its_checkpoint(deploy, own_servers):
    cluster = deploy(on=own_servers, lease_seconds=2, checkpoint_seconds=3).start()
    subscriber = Subscriber(cluster.client, cluster.client.submit("generation", long_script(500)))
    saved = until(lambda: cluster.sql("SELECT result FROM jobs")[0][0])["outputs"][0]["text"]
    until(lambda: len(subscriber.text) > len(saved))
    with down(own_servers.redis):
        kill(cluster.workers[0])
    cluster.start_worker()
    job = subscriber.finish(taken_back=1)
    assert job.text.startswith(saved)
    assert (numbers(job), [warning.code for warning in job.warnings]) == (list(range(500)), ["output_taken_back"])


@outages
def test_without_postgres_the_api_says_503_and_workers_hold_their_results(cluster, outage, tmp_path):
    client, gate = cluster.client, tmp_path / "gate"
    job = client.submit("generation", script(9, then="pause", at=4, until=str(gate)))
    subscriber = Subscriber(client, job)
    until(lambda: subscriber.text)
    with outage(cluster.servers.postgres):
        gate.touch()
        submit = cluster.http.post("/v1/jobs", json={"kind": "generation", "input": script()})
        for answer in (submit, cluster.http.get(f"/v1/jobs/{job.id}"), cluster.http.get("/readyz")):
            assert (answer.status_code, answer.headers["Retry-After"]) == (503, "1")
            assert answer.json()["error"]["code"] == "database_unavailable"
        assert cluster.http.get("/healthz").status_code == 200
        # Long enough for the lease to lapse.
        with contextlib.suppress(TimeoutError):
            subscriber.finish(seconds=3)
        assert not subscriber.events[-1].terminal
    job = subscriber.finish()
    assert (job.text, reasons(job)) == (expected_text(9), ["succeeded"])
    assert client.run("generation", script()).status == "succeeded"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_clients_of_a_dead_replica_go_on_with_another_and_miss_nothing(deploy, number):
    cluster = deploy(**QUICK).start(apis=2)
    subscriber = Subscriber(cluster.client, cluster.client.submit("generation", long_script()))
    subscriber.await_more()
    cluster.apis[0].process.send_signal(number)
    cluster.apis[0].process.wait(30)
    assert cluster.client.run("generation", script()).status == "succeeded"
    job = subscriber.finish()
    replayed = over_websocket(cluster.apis[1].url, job.id)
    assert [event.seq for event in subscriber.events] == [event.seq for event in replayed]
    assert "snapshot" not in [event.type for event in replayed]


def test_a_job_whose_ticket_was_never_sent_still_runs(cluster):
    cluster.sql("""INSERT INTO jobs (id, tenant, kind, model, input, needs, metadata, priority)
        VALUES ('job_' || repeat('0', 28), 'default', 'generation', 'scripted', '{"prompt": "{}"}', '{}', '{}', 0)""")
    assert cluster.client.wait("job_" + "0" * 28, 30).status == "succeeded"


def test_a_job_that_has_finished_is_not_failed_by_a_crash_while_it_waits_for_redis(cluster, tmp_path):
    client, gate = cluster.client, tmp_path / "gate"
    done = client.submit("generation", script(then="pause", at=1, until=str(gate)))
    poison = client.submit("generation", script(9, step=0.05, then="crash", at=4, after=str(gate)))
    until(lambda: client.get(done).text and client.get(poison).status == "running")
    with frozen(cluster.servers.redis):
        gate.touch()
        assert (client.wait(done).status, cluster.workers[0].process.wait(60)) == ("succeeded", 1)


def test_a_watcher_is_told_when_it_may_have_missed_something(cluster):
    with socket(cluster.url, "/v1/ws") as watcher:
        ask(watcher, op="watch")
        cluster.redis.client_kill_filter(_type="pubsub")
        assert until(lambda: receive(watcher)["type"] == "resync")


def test_a_read_only_postgres_is_a_503_until_it_takes_writes_again(deploy):
    cluster = deploy().start(workers=[])
    name, body = cluster.settings.database_url.rpartition("/")[2], {"kind": "generation", "input": script()}

    def answers_with(status, read_only):
        with psycopg.connect(cluster.servers.postgres.url, autocommit=True) as connection:
            connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {read_only}")
            if read_only:
                connection.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
        until(lambda: status in cluster.http.post("/v1/jobs", json=body).text)

    answers_with("it is read-only", True)
    answers_with('"queued"', False)
