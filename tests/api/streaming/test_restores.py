"""Postgres goes back to an earlier time, and Redis and the clients still hold what came after it."""

import json
import secrets

import psycopg
import pytest

from tests.support.events import check_stream, folded, over_websocket, read_until, text_of
from tests.support.scripted import script
from tests.support.waiting import until


@pytest.fixture
def restorable(cluster, client):
    """Gives a job of the one-slot pool, and a function that puts its row back as it was in the queue."""

    def submit(first_run, second_run):
        blocker = client.submit("generation", script(50_000, step=0.01), model="single")
        until(lambda: client.get(blocker).text)
        job, backup = client.submit("generation", first_run, model="single"), f"backup_{secrets.token_hex(4)}"
        cluster.sql(f"CREATE TABLE {backup} AS SELECT * FROM jobs WHERE id = '{job.id}'")
        # So that the two runs can be told apart by their text.
        cluster.sql(f"UPDATE {backup} SET input = %s", json.dumps(second_run))
        client.cancel(blocker)

        def restore():
            with psycopg.connect(cluster.settings.database_url) as connection:
                connection.execute("DELETE FROM jobs WHERE id = %s", [job.id])
                connection.execute(f"INSERT INTO jobs TABLE {backup}; DROP TABLE {backup}")

        return job, restore

    return submit


@pytest.mark.slow
def test_a_second_run_in_the_same_epoch_streams_its_own_text_to_old_and_new_clients(
    cluster, client, restorable, tmp_path
):
    gate = tmp_path / "gate"
    second_run = script(40, step=0.01, text="new ", then="pause", at=30, until=str(gate))
    job, restore = restorable(script(12, step=0.02, text="old "), second_run)
    lost = list(client.stream(job))
    restore()
    stream = client.stream(job)
    events = read_until(stream, [], len("new ") * 30)
    gate.touch()
    events += stream
    assert check_stream(events).text == "new " * 40
    assert "progress" in [event.type for event in events]
    assert not [event for event in events if "old" in json.dumps(event.data)]
    for count in range(2, len(lost)):
        rest = over_websocket(cluster.url, job.id, lost[count - 1].seq)
        assert text_of(folded(lost[:count] + rest[:-1])) == "new " * 40


@pytest.mark.slow
def test_a_client_that_stays_connected_is_taken_back_with_the_job(cluster, client, restorable, tmp_path):
    gate = tmp_path / "gate"
    first_run = script(9, text="old ", then="pause", at=5, until=str(tmp_path / "never"))
    job, restore = restorable(first_run, script(4, step=0.05, text="new ", after=str(gate)))
    stream = client.stream(job)
    events = read_until(stream, [], len("old ") * 5)
    # It takes the slot next, so the restored job stays in the queue.
    blocker = client.submit("generation", script(after=str(gate)), model="single")
    cluster.sql("UPDATE jobs SET created_at = now() - interval '1 hour' WHERE id = %s", blocker.id)
    restore()
    while text_of(folded(events)):
        events.append(next(stream))
    assert (events[-1].type, events[-1].seq < events[-2].seq) == ("snapshot", True)
    gate.touch()
    events += stream
    assert text_of(folded(events[:-1])) == events[-1].job.text == "new " * 4


def test_a_cursor_from_epochs_that_were_lost_gets_a_snapshot_of_an_ended_job(cluster, client):
    job = client.run("generation", script())
    events = over_websocket(cluster.url, job.id, after=(5 << 32) + 7)
    assert [event.type for event in events] == ["snapshot", "done"]
    assert events[0].data["result"] == events[1].data["result"]
