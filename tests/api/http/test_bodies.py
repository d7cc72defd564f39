"""A body is bounded before it is parsed, and validated only up to its first error."""

import codecs
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from stoker_api.http import json_limits
from stoker_api.http.json_limits import count_values, parse
from stoker_schemas import structured
from stoker_schemas.config import Limits
from stoker_schemas.errors import Failure
from stoker_schemas.generation import GenerationInput
from stoker_schemas.openai import ChatRequest
from stoker_schemas.places import nested
from stoker_schemas.requests import job_request
from stoker_schemas.tgi import TgiRequest
from stoker_schemas.tokenize import TokenizeRequest

LIMITS = Limits()
# Enough to take a body past the size up to which the standard parser reads it.
PADDING = " " * 100_000
MESSAGE = {"role": "user", "content": ""}

texts = st.text('"\\,:[{a')
values = st.recursive(st.integers() | texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner))


def read(value):
    raw = value if isinstance(value, bytes) else json.dumps(value).encode()
    count_values(raw, LIMITS)
    return parse(raw, LIMITS)


def weight(value):
    """What a value adds to the count, but for the commas and colons inside it."""
    if isinstance(value, dict):
        return 4 + 4 * len(value) + max(0, len(value) - 1)
    if isinstance(value, list):
        return 4 + max(0, len(value) - 1)
    return 3 if isinstance(value, str) else 0


@given(values, st.integers(1, 9))
@pytest.mark.slow
def test_marks_inside_strings_do_not_count_wherever_the_pieces_end(value, piece_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_limits, "_PIECE_BYTES", piece_bytes)
        assert count_values(json.dumps(value).encode(), LIMITS) == sum(weight(inner) for _, inner in nested(value))


@pytest.mark.parametrize(
    ("item", "count", "named"),
    [
        ("0", 2_100_000, "limits.max_json_values"),
        ('"1"', 1_000_000, "limits.max_json_values"),
        ("{}", 100_000, "limits.max_json_fields"),
        (json.dumps(MESSAGE), 30_000, "limits.max_json_fields"),
        ("9" * 4000, 100, "digits"),
    ],
    ids=["numbers", "strings", "objects", "messages", "digits"],
)
def test_too_much_is_refused_unparsed(item, count, named):
    with pytest.raises(Failure, match=named):
        count_values(f"[{','.join([item] * count)}]".encode(), LIMITS)


def test_large_bodies_of_ordinary_programs_are_taken():
    rows = [{"id": number, "text": "a"} for number in range(50_000)]
    for kind, job_input in [
        ("generation", {"token_ids": [7] * 1_000_000}),
        ("generation", {"prompt": '1,"a",{}\n' * 1_000_000}),
        ("embed", {"texts": ["a, b" * 500] * 2048}),
        ("custom", {"rows": rows}),
    ]:
        assert job_request(read({"kind": kind, "input": job_input})).input.stored() == job_input


def test_only_a_custom_input_may_have_any_number_of_fields():
    with pytest.raises(Failure, match="max_json_fields"):
        read({"kind": "custom", "input": {}, "messages": [MESSAGE] * 30_000})


def test_json_in_a_calls_arguments_counts():
    call = {"function": {"name": "f", "arguments": json.dumps({"a": [0] * 1_100_000})}}
    with pytest.raises(Failure, match="max_json_values"):
        read({"messages": [{"role": "assistant", "tool_calls": [call, call]}]})


@pytest.mark.parametrize("text", ['["\\ud800"]', '["\\udc00a"]', '["\\ud800\\n"]', '["\\u0000é", 1.5, 1e308]'])
def test_a_large_body_is_read_as_a_small_one_is(text):
    for raw in (text + PADDING).encode(), codecs.BOM_UTF8 + (text + PADDING).encode():
        assert read(raw) == json.loads(text)
    for encoding in ("utf-16", "utf-16-le", "utf-16-be"):
        assert read((text + PADDING).encode(encoding)) == json.loads(text)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("[NaN]", "invalid_json"),
        ('{"a": [-1e999]}', "invalid_json"),
        (f"[{'1, ' * 200}1e999]", "invalid_json"),
        ("[1,]", "invalid_json"),
        ("[" * 65 + "]" * 65, "json_too_deep"),
        ("[" * 5000, "json_too_deep"),
    ],
    ids=["nan", "infinite", "infinite among many", "comma", "deep", "deeper"],
)
def test_a_large_body_is_refused_as_a_small_one_is(text, code):
    for padding in ("", PADDING):
        with pytest.raises(Failure) as refusal:
            read((text + padding).encode())
        assert refusal.value.code == code


@pytest.mark.parametrize(
    ("model", "body"),
    [
        (GenerationInput, {"token_ids": ["1"] * 50}),
        (GenerationInput, {"messages": [{"role": "user", "contnet": ""}] * 50}),
        (GenerationInput, {"messages": [{"role": "user", "content": [1] * 50}]}),
        (GenerationInput, {"prompt": "a", "logit_bias": dict.fromkeys("abcdef", 1)}),
        (GenerationInput, {"prompt": "a", "bad_words_ids": [["1"] * 50] * 50}),
        (GenerationInput, {"prompt": "a", "structured": {"structural_tag": {"type": "or", "elements": [1] * 50}}}),
        (TokenizeRequest, {"messages": [1] * 50}),
        (ChatRequest, {"messages": [1] * 50}),
        (TgiRequest, {"inputs": "a", "parameters": {"stop": [1] * 50}}),
    ],
)
def test_validation_stops_at_the_first_wrong_item(model, body):
    with pytest.raises(ValidationError) as refusal:
        model.model_validate(body)
    assert refusal.value.error_count() == 1


def test_a_schema_that_is_too_large_is_refused_for_its_size_and_not_walked():
    schema = {"not": {}, "description": "a" * structured.MAX_BYTES}
    with pytest.raises(ValidationError, match="Must be at most"):
        structured.Structured(json_schema=schema)
