"""Ways to read a job's events, and what must hold for every stream of them."""

import json
import re

from websockets.sync.client import connect

from stoker import Event
from stoker_schemas.events import TERMINAL_EVENTS


def socket(url, path, **options):
    return connect(url.replace("http://", "ws://") + path, max_size=None, **options)


def over_websocket(url, job_id, after=0):
    with socket(url, f"/v1/jobs/{job_id}/ws?after={after}") as connection:
        return [Event(**json.loads(message)) for message in connection]


def over_shared_socket(url, job_id, after=0):
    with socket(url, "/v1/ws") as connection:
        assert ask(connection, op="subscribe", job_id=job_id, after=after)["type"] == "ok"
        events = [Event(**receive(connection))]
        while not events[-1].terminal:
            events.append(Event(**receive(connection)))
        return events


def receive(connection):
    return json.loads(connection.recv(timeout=30))


def ask(connection, **op):
    connection.send(json.dumps(op))
    while (answer := receive(connection))["type"] not in ("ok", "rejected"):
        pass
    return answer


def text_of(result):
    return result["outputs"][0]["text"] if result and result.get("outputs") else ""


def folded(events):
    result = None
    for event in events:
        result = event.fold(result)
    return result


def rewinds(events):
    """How often text that had been shown was taken back."""
    result, shown, count = None, "", 0
    for event in events:
        result = event.fold(result)
        count += not text_of(result).startswith(shown)
        shown = text_of(result)
    return count


def with_urls_alike(result):
    """Signed URLs are renewed on the hour, so two reads of one result may differ in them."""
    return json.loads(re.sub(r"\?expires=\d+&signature=\w+", "?signed", json.dumps(result)))


def check_stream(events):
    """Asserts the contract of a whole stream, and returns the finished job."""
    *before, last = events
    assert [event.seq for event in events] == sorted({event.seq for event in events})
    assert events[0].type == "queued"
    assert not any(event.terminal for event in before)
    assert all("done" in event.data["progress"] for event in before if event.type == "progress")
    assert last.type == TERMINAL_EVENTS[last.data["status"]]
    assert with_urls_alike(folded(before)) == with_urls_alike(last.data["result"])
    return last.job


def read_until(stream, events, characters):
    """Move events from a live stream to a list, until they hold this much text."""
    while len(text_of(folded(events))) < characters:
        events.append(next(stream))
    return events
