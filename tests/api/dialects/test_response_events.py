"""A response's events depend on its output alone, and not on the steps in which that was seen."""

import random

from stoker_api.dialects.responses.events import ResponseEvents
from stoker_api.dialects.responses.record import Record
from stoker_schemas.events import fold
from stoker_workers.text.parsing import Splitter
from stoker_workers.text.pieces import CallPiece, Piece

WHEN = "2030-01-01T00:00:00+00:00"
JOB = {"id": "job_1", "model": "m", "input": {}, "metadata": {}, "created_at": WHEN, "finished_at": WHEN}

BITS = ["a", "word" * 4, " ", " " * 9, "\n", '",', "é", "🦉"]


def random_piece(draw):
    text, reasoning, arguments = ("".join(draw.choices(BITS, k=draw.randrange(3))) for _ in range(3))
    calls = [CallPiece(draw.randrange(2), name="f", arguments=arguments)] if draw.random() < 0.2 else []
    return Piece(text, reasoning, calls)


def test_a_follower_and_a_latecomer_get_the_same_events():
    draw = random.Random(0)
    for _ in range(500):
        steps = [(random_piece(draw), draw.random() < 0.7) for _ in range(draw.randint(1, 8))]
        check_events(steps, draw.choice(["eos", "length", "cancelled"]))


def check_events(steps, reason):
    """Each step is what a token adds, and whether the follower sees the output just after it."""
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
