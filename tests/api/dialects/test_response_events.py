"""A response's events depend on its output alone, and not on the steps in which that was seen."""

import hypothesis.strategies as st
from hypothesis import given

from stoker_api.dialects.responses.events import ResponseEvents
from stoker_api.dialects.responses.record import Record
from stoker_schemas.events import fold
from stoker_workers.text.parsing import Splitter
from stoker_workers.text.pieces import CallPiece, Piece

WHEN = "2030-01-01T00:00:00+00:00"
JOB = {"id": "job_1", "model": "m", "input": {}, "metadata": {}, "created_at": WHEN, "finished_at": WHEN}

texts = st.lists(st.sampled_from(["a", "word" * 4, " ", " " * 9, "\n", '",', "é", "🦉"]), max_size=3).map("".join)
calls = st.builds(CallPiece, st.integers(0, 1), name=st.just("f"), arguments=texts)
pieces = st.builds(Piece, texts, texts, st.lists(calls, max_size=1))


@given(st.lists(st.tuples(pieces, st.booleans()), min_size=1), st.sampled_from(["eos", "length", "cancelled"]))
def test_a_follower_and_a_latecomer_get_the_same_events(steps, reason):
    splitter = Splitter(lambda _text, token, _finished: steps[token][0], [])
    follower, seen, result = ResponseEvents(JOB, Record()), [], {}
    for token, (_, is_seen) in enumerate(steps):
        fold(result, {"deltas": [{"index": 0} | splitter.feed("", token, False)]})
        seen += follower.so_far(result) if is_seen else []
    fold(result, {"deltas": [{"index": 0, "finish_reason": reason}]})
    job = JOB | {"status": "cancelled" if reason == "cancelled" else "succeeded", "result": result}
    seen += follower.to_the_end(job)
    assert seen == list(ResponseEvents(JOB, Record()).to_the_end(job))
    written = "".join(event["delta"] for event in seen if event["type"] == "response.output_text.delta")
    assert written.strip() == "".join(piece.text for piece, _ in steps).strip()
