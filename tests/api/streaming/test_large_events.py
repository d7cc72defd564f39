"""Large inputs, results and events reach clients without crossing Redis."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from stoker_store.redis.entries import MAX_EVENT_BYTES
from tests.support.events import check_stream, over_shared_socket, over_websocket
from tests.support.scripted import script
from tests.support.waiting import until

LARGE = "x" * (3 * MAX_EVENT_BYTES)


@contextlib.contextmanager
def published(cluster):
    """Collects the size of each message that goes to the replicas."""
    sizes = []
    with cluster.redis.pubsub() as subscription:
        subscription.subscribe(f"{cluster.settings.redis_prefix}:0:events")
        subscription.get_message(timeout=30)
        yield sizes
        subscription.ping()
        while (message := subscription.get_message(timeout=30))["type"] != "pong":
            sizes.append(len(message["data"]))


def test_a_large_job_streams_the_same_events_and_none_of_it_crosses_redis(cluster, client, http, tmp_path):
    gate = tmp_path / "gate"
    with published(cluster) as sizes, ThreadPoolExecutor() as pool:
        job = client.submit("generation", script(2, text=LARGE, then="pause", at=1, until=str(gate)))
        waiting = pool.submit(http.get, job.urls["self"], headers={"Prefer": "wait=50"})
        stream = client.stream(job)
        events = [next(stream) for _ in range(3)]
        assert (events[-1].type, events[-1].deltas[0].text) == ("progress", LARGE)
        gate.touch()
        events += stream
    assert check_stream(events).text == 2 * LARGE
    assert waiting.result().json() == events[-1].data
    assert 0 < max(sizes) < 2000
    assert cluster.redis.memory_usage(f"{cluster.settings.redis_prefix}:log:{job.id}", samples=0) < 10_000
    for follow in (over_websocket, over_shared_socket):
        assert check_stream(follow(cluster.apis[1].url, job.id)).text == 2 * LARGE


def test_a_returned_result_of_a_large_job_comes_as_a_snapshot_before_the_ending(cluster, client):
    with published(cluster) as sizes:
        events = list(client.stream(client.submit("generation", script(returns="fine", padding=LARGE))))
    assert [event.type for event in events[-2:]] == ["snapshot", "done"]
    assert LARGE in check_stream(events).input["prompt"]
    assert max(sizes) < 2000


@pytest.mark.slow
def test_unread_streams_of_a_job_with_a_large_input_hold_no_copy_each(cluster, client, http):
    size, streams = 5_000_000, 20
    waiting, ended = (client.submit("generation", script(padding="x" * size), model="unserved") for _ in range(2))
    client.cancel(ended)
    api = psutil.Process(cluster.apis[0].process.pid)
    before = api.memory_info().rss
    with contextlib.ExitStack() as stack:
        for job in [waiting, ended] * streams:
            chunks = stack.enter_context(http.stream("GET", job.urls["events"])).iter_raw()
            stack.callback(chunks.close)
            seen = next(chunks)
            while job is ended and b"event: cancel" not in seen:
                seen += next(chunks)
        assert api.memory_info().rss - before < streams * size / 2
    until(lambda: "stoker_sockets 0.0" in http.get("/metrics").text)
