"""Folding and encoding."""

import copy
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker import Event
from stoker_schemas.codec import dumps, loads
from stoker_schemas.events import coalesce, fold

deltas = st.fixed_dictionaries(
    {
        "index": st.integers(0, 2),
        "text": st.text(max_size=3),
        "token_ids": st.lists(st.integers(0, 9), max_size=2),
        "finish_reason": st.sampled_from([None, "eos"]),
    }
)
updates = st.fixed_dictionaries(
    {"deltas": st.lists(deltas, min_size=1, max_size=2)},
    optional={"result": st.dictionaries(st.sampled_from("ab"), st.integers()), "preview": st.text(max_size=2)},
)


@given(st.lists(updates, min_size=1, max_size=6))
@pytest.mark.slow
def test_coalesced_progress_folds_to_the_same_result(progress):
    assert fold(None, coalesce(copy.deepcopy(progress))) == reduce(fold, progress, None)


@given(st.lists(st.sampled_from(["\0", "\ud800 ", "\udfff", "\U0001f525", "\u2028", "\n", '"', "a"])).map("".join))
def test_any_string_survives_as_one_line_of_ascii(text):
    encoded = dumps({text: [text]})
    assert (loads(encoded), encoded.isascii(), encoded.isprintable()) == ({text: [text]}, True, True)


def test_an_event_from_a_newer_server_changes_nothing():
    event = Event(job_id="j", seq=1, type="weather", data={"result": 1}, mood="fine")
    assert (event.fold({"a": 1}), event.terminal, event.job) == ({"a": 1}, False, None)
