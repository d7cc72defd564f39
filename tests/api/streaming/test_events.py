"""Events over SSE and both WebSocket routes."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from websockets.exceptions import InvalidStatus

from stoker import Event, Stoker
from tests.support.events import (
    ask,
    check_stream,
    folded,
    over_shared_socket,
    over_websocket,
    read_until,
    receive,
    socket,
    text_of,
)
from tests.support.scripted import expected_text, script
from tests.support.waiting import until

ENDLESS = script(50_000, step=0.01)


def over_sse(url, job_id, after=0):
    with Stoker(url) as client:
        return list(client.stream(job_id, after))


transports = pytest.mark.parametrize("follow", [over_sse, over_websocket, over_shared_socket])


@transports
@pytest.mark.slow
def test_subscribing_before_during_and_after_the_run_gives_the_same_events(cluster, client, follow, tmp_path):
    blocker = client.submit("generation", ENDLESS, model="single")
    until(lambda: client.get(blocker).text)
    gate = tmp_path / "gate"
    job = client.submit("generation", script(40, step=0.01, then="pause", at=20, until=str(gate)), model="single")

    def subscribe(api):
        until(lambda: "stoker_sockets 0.0" in httpx.get(f"{api.url}/metrics").text)
        following = pool.submit(follow, api.url, job.id)
        until(lambda: "stoker_sockets 1.0" in httpx.get(f"{api.url}/metrics").text)
        return following

    with ThreadPoolExecutor() as pool:
        before = subscribe(cluster.apis[0])
        client.cancel(blocker)
        until(lambda: client.get(job).text == expected_text(20))
        during = subscribe(cluster.apis[1])
        gate.touch()
        streams = [before.result(), during.result(), follow(cluster.apis[1].url, job.id)]
    for events in streams:
        assert check_stream(events).text == expected_text(40)
        assert events[1:] == streams[0][1:]
    assert {event.type for event in streams[0]} == {"queued", "started", "progress", "done"}
    assert streams[0][1].data == {"attempt": 1, "worker": streams[0][-1].job.worker}


@transports
def test_replay_goes_on_from_any_seq(cluster, client, follow):
    job = client.submit("generation", script(12, step=0.02))
    events = list(client.stream(job))
    for index, event in enumerate(events[:-1]):
        assert follow(cluster.url, job.id, event.seq) == events[index + 1 :]


@transports
def test_a_job_whose_log_is_gone_is_told_in_one_snapshot(cluster, client, follow):
    job = client.run("generation", script(10, step=0.02))
    assert cluster.redis.delete(*cluster.redis.keys(f"*{job.id}")) == 1
    events = follow(cluster.url, job.id)
    assert [event.type for event in events] == ["queued", "snapshot", "done"]
    assert check_stream(events) == job


def test_tokens_are_coalesced(client):
    events = list(client.stream(client.submit("generation", script(200, step=0.002))))
    deltas = [delta for event in events for delta in event.deltas]
    assert check_stream(events).text == expected_text(200)
    assert len(deltas) < 150


@pytest.mark.parametrize(
    ("job_input", "options", "last", "status"),
    [
        (script(5, then="fail", at=2), {}, "failed", "failed"),
        (ENDLESS, {"deadline_seconds": 0.5}, "cancel", "expired"),
        (script(), {"deadline_seconds": 0.1, "model": "unserved"}, "cancel", "expired"),
    ],
)
def test_every_ending_ends_the_stream(client, job_input, options, last, status):
    events = list(client.stream(client.submit("generation", job_input, **options)))
    assert (events[-1].type, check_stream(events).status) == (last, status)


def test_a_cancel_on_one_replica_reaches_a_subscriber_on_another(cluster, client):
    job = client.submit("generation", ENDLESS)
    with Stoker(cluster.apis[1].url) as other:
        stream = other.stream(job)
        events = read_until(stream, [], 10)
        cluster.http.post(job.urls["cancel"])
        ended = check_stream([*events, *stream])
    assert (ended.status, ended.result.outputs[0].finish_reason) == ("cancelled", "cancelled")


def test_a_jobs_socket_takes_a_cancel_and_closes_normally(cluster, client):
    job = client.submit("generation", ENDLESS)
    with socket(cluster.url, job.urls["ws"]) as connection:
        events = [Event(**receive(connection)) for _ in range(3)]
        connection.send('{"op": "cancel"}')
        events += [Event(**json.loads(message)) for message in connection]
    assert (check_stream(events).status, connection.close_code) == ("cancelled", 1000)


def test_sse_honours_last_event_id_and_answers_204_past_the_end(client, http):
    job = client.run("generation", script())
    *_, last_but_one, last = client.stream(job)
    answer = http.get(job.urls["events"], headers={"Last-Event-ID": str(last_but_one.seq)})
    assert answer.headers["Content-Type"].startswith("text/event-stream")
    assert answer.text.startswith(f"id: {last.seq}\nevent: done\ndata: {{")
    assert http.get(job.urls["events"], headers={"Last-Event-ID": str(last.seq)}).status_code == 204
    assert list(client.stream(job, after=last.seq)) == []


@pytest.mark.slow
def test_an_idle_stream_gets_comments(client, http):
    job = client.submit("generation", script(), model="unserved")
    with http.stream("GET", job.urls["events"]) as answer:
        assert ": alive" in answer.iter_lines()


def test_an_unknown_job_or_cursor_is_refused_before_the_stream_opens(cluster, client, http):
    assert http.get("/v1/jobs/nope/events").status_code == 404
    job = client.submit("generation", script(), model="unserved")
    assert http.get(job.urls["events"], params={"after": 2**40}).json()["error"]["param"] == "after"
    with pytest.raises(InvalidStatus) as refusal:
        socket(cluster.url, "/v1/jobs/nope/ws")
    assert json.loads(refusal.value.response.body)["error"]["code"] == "job_not_found"


def test_one_socket_follows_many_jobs(cluster, client):
    jobs = [client.submit("generation", script(10 + index, step=0.01)) for index in range(12)]
    events = {job.id: [] for job in jobs}
    with socket(cluster.url, "/v1/ws") as connection:
        for job in jobs:
            connection.send(json.dumps({"op": "subscribe", "job_id": job.id}))
        while not all(stream and stream[-1].terminal for stream in events.values()):
            if (message := receive(connection))["type"] != "ok":
                events[message["job_id"]].append(Event(**message))
    assert [text_of(folded(events[job.id][:-1])) for job in jobs] == [expected_text(10 + i) for i in range(12)]


def test_unsubscribe_stops_the_events_and_cancel_stops_the_job(cluster, client):
    job = client.submit("generation", ENDLESS)
    with socket(cluster.url, "/v1/ws") as connection:
        for op in ("subscribe", "subscribe", "unsubscribe", "cancel"):
            assert ask(connection, op=op, job_id=job.id) == {"type": "ok", "op": op, "job_id": job.id}
        assert client.wait(job).status == "cancelled"
        connection.send('{"op": "watch"}')
        assert receive(connection)["op"] == "watch"


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ("{", "invalid_json"),
        (b"\xff", "invalid_json"),
        ("[]", "invalid_input"),
        ('{"op": "dance"}', "invalid_input"),
        ('{"op": "subscribe"}', "invalid_input"),
        ('{"op": "subscribe", "job_id": "nope"}', "job_not_found"),
        ('{"op": "cancel", "job_id": "nope"}', "job_not_found"),
    ],
)
def test_a_bad_op_is_rejected_and_the_socket_stays_open(cluster, message, code):
    with socket(cluster.url, "/v1/ws") as connection:
        connection.send(message)
        assert receive(connection)["error"]["code"] == code
        assert ask(connection, op="watch")["type"] == "ok"


def test_watch_reports_every_change_of_status_and_the_pools(cluster, client):
    with socket(cluster.apis[1].url, "/v1/ws") as connection:
        ask(connection, op="watch")
        pools = [receive(connection)["data"] for _ in cluster.settings.models]
        job = client.submit("generation", ENDLESS, model="single")
        statuses, busy = set(), False
        while "cancelled" not in statuses:
            message = receive(connection)
            if message.get("job_id") == job.id:
                statuses.add(message["data"]["status"])
            busy |= message["type"] == "pool" and message["data"]["state"] == "busy"
            if busy and "running" in statuses:
                client.cancel(job)
    assert statuses == {"queued", "running", "cancelled"}
    assert {pool["model"]: pool["state"] for pool in pools}["unserved"] == "stopped"
