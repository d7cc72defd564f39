"""A killed worker is noticed by its connection, and no other lost connection is taken for a death.

The lease is far longer than any test, so it explains nothing here.
"""

import signal

import pytest

from tests.support.cluster import Cluster, family, frozen, send
from tests.support.faults import Subscriber, down, long_script, numbers, reasons
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(own_servers, tmp_path_factory):
    with Cluster(own_servers, tmp_path_factory.mktemp("failover"), lease_seconds=600) as cluster:
        yield cluster.start()


def presence(cluster):
    return cluster.sql("SELECT presence FROM workers ORDER BY started_at")[0][0]


def test_no_restart_or_dropped_connection_costs_a_healthy_worker_its_job(cluster):
    client, servers = cluster.client, cluster.servers
    subscriber = Subscriber(client, job := client.submit("generation", long_script(50_000)))

    def goes_on():
        # Long enough for a keeper to act on a missing presence.
        subscriber.await_more(800)
        assert reasons(client.get(job)) == [None]

    first = until(lambda: presence(cluster))
    goes_on()
    cluster.redis.client_kill_filter(_type="pubsub")
    goes_on()
    second = until(lambda: presence(cluster) not in (first, None) and presence(cluster))

    # The worker is too busy to notice the restart, so that only the keeper's own caution protects it.
    with frozen(cluster.workers[0]):
        with down(servers.redis):
            pass
        until(lambda: cluster.http.get("/readyz").json()["status"] == "ok")
        with pytest.raises(TimeoutError):
            subscriber.finish(seconds=1.5)
    until(lambda: presence(cluster) not in (second, None))

    with down(servers.postgres):
        pass
    goes_on()

    # Redis closes the worker's subscription and refuses it another, while the keeper still lists the channels.
    cluster.redis.execute_command("ACL", "SETUSER", "default", "-subscribe")
    cluster.redis.client_kill_filter(_type="pubsub")
    until(lambda: presence(cluster) is None)
    goes_on()
    cluster.redis.execute_command("ACL", "SETUSER", "default", "+subscribe")

    client.cancel(job)
    assert reasons(subscriber.finish()) == ["cancelled"]


def test_a_worker_that_is_killed_with_its_reaper_loses_its_job_without_waiting_for_the_lease(cluster):
    until(lambda: presence(cluster))
    subscriber = Subscriber(cluster.client, cluster.client.submit("generation", long_script(300)))
    seen = subscriber.await_more(400)
    send(family(cluster.workers[0])[::-1], signal.SIGKILL)
    until(lambda: cluster.client.workers() == [])
    cluster.start_worker()
    job = subscriber.finish()
    assert (reasons(job), numbers(job), job.text.startswith(seen)) == (["lost", "succeeded"], list(range(300)), True)
