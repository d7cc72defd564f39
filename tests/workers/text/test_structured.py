"""Structured output on the real engine, checked by validators that know nothing of its grammars."""

import json
import re

import jsonschema
import pytest

from tests.workers.text.support import STORY, finished, refusal, stoker, submit_all

pytestmark = pytest.mark.model

KEEPER = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "pattern": "^[A-Za-zé ]{1,12}$"},
        "age": {"type": "integer", "minimum": 18, "maximum": 99},
        "lamps": {"type": "array", "items": {"$ref": "#/$defs/lamp"}, "minItems": 1, "maxItems": 2},
    },
    "required": ["name", "age", "lamps"],
    "additionalProperties": False,
    "$defs": {"lamp": {"anyOf": [{"enum": ["oil", "gas"]}, {"type": "null"}]}},
}
COUNT = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 0, "maximum": 9}}, "required": ["n"]}


def tag(name, content):
    return {"begin": f"<{name}>", "content": content, "end": f"</{name}>"}


def const(value):
    return {"type": "const_string", "value": value}


DIGIT = {"type": "regex", "pattern": "[0-9]"}
NESTED = {
    "type": "sequence",
    "elements": [
        const("Report: "),
        {"type": "or", "elements": [const("fair"), {"type": "grammar", "grammar": 'root ::= "storm" "!"?'}]},
        {"type": "tag"} | tag("j", {"type": "json_schema", "json_schema": COUNT}),
        {"type": "tag"} | tag("x", {"type": "qwen_xml_parameter", "json_schema": COUNT}),
    ],
}
TAGS = {"tags": [tag("a", DIGIT), tag("b", DIGIT)], "at_least_one": True}
# Each is a structure, and a pattern of Python's for what it allows.
CASES = {
    "regex": ({"regex": r"[0-9]{3}-[a-f]{2} 🦉"}, r"[0-9]{3}-[a-f]{2} 🦉"),
    "choice": ({"choice": ['say "yes"', "no\n", "né"]}, 'say "yes"|no\n|né'),
    "grammar": ({"grammar": 'root ::= n ("+" n){2}\nn ::= [1-9]'}, r"[1-9]\+[1-9]\+[1-9]"),
    "nested": (
        {"structural_tag": NESTED},
        r'Report: (fair|storm!?)<j>\{\s*"n"\s*:\s*\d\s*\}</j><x>\s*<parameter=n>\s*\d\s*</parameter>\s*</x>',
    ),
    "triggered": (
        {"structural_tag": {"type": "triggered_tags", "triggers": ["<"], "stop_after_first": True} | TAGS},
        r"<([ab])>\d</\1>",
    ),
    "separated": (
        {"structural_tag": {"type": "tags_with_separator", "separator": ";"} | TAGS},
        r"<([ab])>\d</\1>(;<([ab])>\d</\3>)*",
    ),
    "any text": (
        {
            "structural_tag": {
                "type": "tag",
                "begin": " saw",
                "content": {"type": "any_text", "excludes": ["the"]},
                "end": ".",
            }
        },
        r" saw((?!the)[^.])*\.",
    ),
}
DRAWS = {
    "greedy": {},
    "sampled": {"seed": 1},
    "cut and ruled": {"seed": 2, "typical_p": 0.9, "no_repeat_ngram_size": 9},
}

# A prompt that repeats the value makes the model copy it, unless the grammar is in its way.
COPIES = {
    "prefix": ({"type": "string", "pattern": "^ftp://"}, "ftp://harbour.net"),
    "suffix": ({"type": "string", "pattern": r"\.csv$"}, "tides.csv"),
    "middle": ({"type": "string", "pattern": "[0-9]"}, "pier 17"),
    "quotes": ({"type": "string", "minLength": 1, "maxLength": 20}, 'A "red" lamp'),
    "any items": ({"type": "array", "minItems": 1}, ["oil"]),
}
ONE = {"type": "integer", "minimum": 1, "maximum": 1}
TWINS = {"type": "array", "items": ONE, "minItems": 2, "maxItems": 2, "uniqueItems": True}
SCHEMAS = {
    "compact": {"json_schema": KEEPER, "compact": True},
    "twins": {"json_schema": {"properties": {"pair": TWINS}, "required": ["pair"]}},
    "tagged twins": {"structural_tag": {"type": "tag"} | tag("j", {"type": "json_schema", "json_schema": TWINS})},
}


@pytest.fixture(scope="module")
def jobs(text_cluster):
    inputs = {name: {"structured": structure} for name, (structure, _) in CASES.items()}
    inputs["separated"]["logit_bias"] = {"2": 20}
    inputs |= {name: {"structured": {"json_schema": KEEPER}} | draw for name, draw in DRAWS.items()}
    inputs |= {name: {"structured": structured} for name, structured in SCHEMAS.items()}
    for name, (schema, value) in COPIES.items():
        structured = {"json_schema": {"properties": {"v": schema}, "required": ["v"]}}
        inputs[name] = {"prompt": f"{json.dumps({'v': value})}\n" * 4, "structured": structured}
    return submit_all(text_cluster.client, {name: {"prompt": STORY} | given for name, given in inputs.items()})


@pytest.mark.parametrize("name", CASES)
def test_the_output_has_its_structure(text_cluster, jobs, name):
    job = finished(text_cluster.client, jobs[name])
    assert re.fullmatch(CASES[name][1], job.text), job.text
    assert (job.result.outputs[0].finish_reason, job.warnings) == ("eos", [])


@pytest.mark.parametrize("name", DRAWS)
def test_json_validates_against_its_schema(text_cluster, jobs, name):
    jsonschema.validate(json.loads(finished(text_cluster.client, jobs[name]).text), KEEPER)


@pytest.mark.parametrize("name", COPIES)
def test_a_value_that_meets_the_schema_is_not_cut_or_changed(text_cluster, jobs, name):
    job = finished(text_cluster.client, jobs[name])
    assert (json.loads(job.text), job.warnings) == ({"v": COPIES[name][1]}, [])


def test_compact_json_has_no_whitespace(text_cluster, jobs):
    text = finished(text_cluster.client, jobs["compact"]).text
    jsonschema.validate(json.loads(text), KEEPER)
    assert text == json.dumps(json.loads(text), separators=(",", ":"), ensure_ascii=False)


@pytest.mark.parametrize(("name", "place"), [("twins", "$.pair"), ("tagged twins", "$")])
def test_what_the_grammar_cannot_enforce_is_checked_on_the_output(text_cluster, jobs, name, place):
    [warning] = finished(text_cluster.client, jobs[name]).warnings
    assert warning.code == "schema_not_met"
    assert f"at {place}: an item is repeated" in warning.message


def test_a_schema_that_gives_no_grammar_is_loosened_and_says_so(client):
    given = {"prompt": STORY, "structured": {"json_schema": {"$ref": "#"}}, "max_new_tokens": 2}
    warning = finished(client, client.submit("generation", given)).warnings[0]
    assert warning.code == "schema_loosened"
    assert "no value meets it" in warning.message


def test_json_cannot_loop_on_whitespace(client):
    given = {"prompt": STORY, "structured": {"json_schema": COUNT}, "max_new_tokens": 99}
    [blanks] = client.tokenize(prompt="    ").token_ids
    job = finished(client, client.submit("generation", given | {"logit_bias": {str(blanks): 100}}))
    assert " " * 12 in job.text
    jsonschema.validate(json.loads(job.text), COUNT)


@pytest.mark.parametrize("cut", [{"max_new_tokens": 3}, {"stop": "name"}], ids=str)
def test_an_output_that_is_cut_short_carries_a_warning(client, cut):
    job = finished(client, client.submit("generation", {"prompt": STORY, "structured": {"json_schema": KEEPER}} | cut))
    assert [warning.code for warning in job.warnings] == ["structure_cut_short"]


@pytest.mark.parametrize(
    ("structured", "reason"),
    [
        ({"regex": "(a"}, "parenthesis is not closed"),
        ({"regex": "(" * 5000 + "a" + ")" * 5000}, "Nest layer exceeded"),
        ({"regex": "a" * 200_000}, "at most 131072 bytes"),
        ({"grammar": "root ::= other"}, 'Rule "other" is not defined'),
        ({"grammar": "root ::= root"}, "No text matches"),
        ({"json_schema": {"type": "strin"}}, "Did you mean 'string'?"),
        ({"json_schema": {"const": "\ud83e"}}, "lone surrogates"),
        ({"structural_tag": {"type": "triggered_tags", "triggers": ["["]} | TAGS}, "does not match any trigger"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_structure_is_refused_with_the_reason(client, structured, reason):
    error = refusal(client, prompt=STORY, structured=structured)
    assert error.param == f"input.structured.{next(iter(structured))}"
    assert reason in error.message


@pytest.mark.parametrize("draw", [{}, {"seed": 0}, {"mirostat": 2}], ids=str)
def test_rules_that_leave_the_structure_no_token_fail_the_job(client, draw):
    error = refusal(client, prompt=STORY, structured={"choice": ["7"]}, bad_words=["7"], **draw)
    assert error.param == "input.structured"


def test_the_command_takes_a_schema_file(text_cluster, tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(COUNT), "utf-16")
    status, printed, _ = stoker(text_cluster, "generate", "How many?", "--json-schema", tmp_path / "schema.json")
    assert status == 0
    jsonschema.validate(json.loads(printed), COUNT)


def test_a_string_of_bounded_length_holds_no_raw_control_character(client):
    schema = {"type": "string", "minLength": 2, "maxLength": 4}
    bias = {str(token): 50 for text in ("\n", "\t") for token in client.tokenize(prompt=text).token_ids}
    given = {"prompt": STORY, "structured": {"json_schema": schema}, "logit_bias": bias}
    assert 2 <= len(json.loads(finished(client, client.submit("generation", given)).text)) <= 4
