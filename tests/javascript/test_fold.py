"""After every event of a stream, the JavaScript client holds what the Python SDK holds."""

import copy

import pytest

from stoker import Event
from stoker_schemas.events import fold_job_fields
from stoker_schemas.kinds import KINDS, RULES
from tests.javascript.recorded import STREAMS
from tests.support.node import run_javascript

BLANK = {"progress": None, "logs": ""}


def call(index, arguments):
    return {"index": index, "id": f"call_{index}", "function": {"name": "tide", "arguments": arguments}}


def progress(**data):
    return {"job_id": "job_1", "seq": 1, "type": "progress", "data": data}


def whole(type_, result):
    return progress() | {"type": type_, "data": BLANK | {"status": "running", "result": result}}


# What short, healthy jobs do not show.
CORNERS = [
    progress(deltas=[]),
    progress(deltas=[{"index": 2, "text": "c", "token_ids": [3]}], progress={"done": 1, "unit": "tokens"}),
    progress(deltas=[{"index": 0, "tool_calls": [call(1, "{")]}, {"index": 0, "tool_calls": [call(0, "[")]}]),
    progress(deltas=[{"index": 0, "tool_calls": [call(1, "}")], "parsed": {"a": 1}}], progress=None),
    progress(deltas=[{"index": 0, "parsed": {"b": 2}, "finish_reason": "stop"}], of_a_newer_release=1),
    progress(deltas=[{"index": 0, "text": "!"}], beams=[{"text": "new"}], result={"outputs": []}),
    progress(preview="data:", partial="so", logs="one\n", result={"__proto__": {"text": "no"}}),
    progress(preview=None, text="\U0001f30a", logs="two\n"),
    progress() | {"type": "of_a_newer_release"},
    whole("snapshot", {"outputs": [{"text": "less", "token_ids": [1]}]}),
    progress(deltas=[{"index": 0, "text": " more", "token_ids": [2]}]),
    whole("snapshot", None),
    progress(text="again"),
    whole("cancel", {"text": "again"}),
]
ALL = STREAMS | {"corners": CORNERS}


@pytest.fixture(scope="module")
def in_javascript():
    # Every step is kept and read only at the end, so a fold that changed an earlier one would show.
    body = """
        const steps = (events) => {
          let job = unstarted(events.at(-1).data);
          return events.map((event) => (job = fold(job, event)));
        };
        return Object.fromEntries(Object.entries(streams).map(([name, events]) => [name, steps(events)]));
    """
    return run_javascript(body, streams=ALL)


@pytest.mark.parametrize("name", ALL)
def test_javascript_folds_as_python_does(in_javascript, name):
    result, fields = None, dict(BLANK)
    for raw, job in zip(copy.deepcopy(ALL[name]), in_javascript[name], strict=True):
        event = Event(**raw)
        result = event.fold(result)
        if event.type == "progress":
            fold_job_fields(fields, event.data)
        elif "result" in event.data:
            fields = {field: event.data[field] for field in BLANK}
        assert job["result"] == result
        assert {field: job[field] for field in fields} == fields


@pytest.mark.parametrize("name", STREAMS)
def test_the_events_before_the_last_add_up_to_the_stored_result(in_javascript, name):
    *_, before_the_end, last = in_javascript[name]
    assert (before_the_end["status"], last["status"]) == ("running", "succeeded")
    assert before_the_end["result"] == last["result"]


def test_every_kind_has_a_recorded_stream_and_every_key_is_folded():
    advice = "Add it to record_streams.py, and run that."
    assert {events[-1]["data"]["kind"] for events in STREAMS.values()} == set(KINDS), advice
    updates = [event["data"] for events in STREAMS.values() for event in events if event["type"] == "progress"]
    assert {key for update in [*updates, *(event["data"] for event in CORNERS)] for key in update} >= set(RULES), advice
    in_deltas = {key for update in updates for delta in update.get("deltas", ()) for key in delta}
    assert {"tool_calls", "tokens", "reasoning"} <= in_deltas
