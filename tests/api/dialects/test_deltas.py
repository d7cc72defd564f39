"""Snapshots, which a dialect's stream cannot send, become deltas or an error."""

import copy

import pytest

from stoker_api.dialects.deltas import DeltaReader
from stoker_schemas.errors import Failure


def call(index, arguments):
    return {"index": index, "id": f"call_{index}", "function": {"name": "tide", "arguments": arguments}}


FIRST = {"index": 0, "text": "ab", "token_ids": [1], "tool_calls": [call(0, '{"ho')]}


def reader_after_first():
    reader = DeltaReader()
    assert reader.after("progress", {"deltas": [copy.deepcopy(FIRST)]}) == [FIRST]
    return reader


def test_a_snapshot_gives_only_what_is_new():
    first = {"text": "abc", "token_ids": [1, 2], "tool_calls": [call(0, '{"hour":1}'), call(1, "")]}
    snapshot = {"result": {"outputs": [first, {"text": "z", "token_ids": [9], "finish_reason": "eos"}]}}
    reader = reader_after_first()
    assert reader.after("snapshot", copy.deepcopy(snapshot)) == [
        {"index": 0, "text": "c", "token_ids": [2], "tool_calls": [call(0, 'ur":1}'), call(1, "")]},
        {"index": 1, "text": "z", "token_ids": [9], "finish_reason": "eos"},
    ]
    assert reader.after("done", snapshot) == []


@pytest.mark.parametrize("change", [{"text": "a"}, {"text": "xbc"}, {"tool_calls": []}, {"token_ids": [7]}, None])
def test_a_snapshot_that_takes_anything_back_is_an_error(change):
    with pytest.raises(Failure, match="take back"):
        reader_after_first().after("snapshot", {"result": change and {"outputs": [FIRST | change]}})
