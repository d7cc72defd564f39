"""What the grammar of a schema admits, on xgrammar itself."""

import json
import random
from decimal import Decimal

import pytest

from stoker_schemas.normal_schema import schema_flaw
from stoker_workers.json_schema.check import Checker
from tests.workers.json_schema.support import Grammar

INTEGER, TEXT = {"type": "integer"}, {"type": "string"}
AB = {"properties": {"a": INTEGER, "b": INTEGER}}
# Each is a schema, values that meet it, and values that its grammar rules out.
CASES = {
    "a pattern searches": ({"pattern": "[0-9]"}, ["pier 4", '"4"\n'], ["pier"]),
    "anchors in branches": ({"pattern": "^a|b$"}, ["ax", "xb"], ["xa", "bx"]),
    "a pattern and a length": ({"pattern": "^id-", "maxLength": 5}, ["id-", 'id-"é'], ["id-abc", "xid-"]),
    "escapes in a pattern": ({"pattern": r'^"\\\n[^a]$'}, ['"\\\n"'], ['"\\\na']),
    "JavaScript's patterns": ({"pattern": r"^(?<x>\p{Lu})[\w-.][^]\u{1F989}$"}, ["É.\n🦉"], ["é.a🦉"]),
    "no case": ({"pattern": "(?i)^ab$"}, ["aB"], ["ac"]),
    "a format and a pattern": ({"format": "email", "pattern": "^[a-z]+@x\\.org$"}, ["a@x.org"], ["a@y.org"]),
    "an unknown format": (TEXT | {"format": "starts_with", "pattern": "^SKU-.*"}, ["SKU-1"], ["1"]),
    "leap days": ({"format": "date"}, ["2024-02-29", "2000-02-29"], ["2023-02-29", "1900-02-29", "2024-04-31"]),
    "a long string": ({"minLength": 3, "maxLength": 300}, ["abc", "a" * 67, '"' * 300], ["ab", "é" * 301]),
    "a high minimum": ({"minLength": 300, "maxLength": 310}, ["a" * 300, '"' * 310], ["a" * 299, "a" * 311]),
    "only a high minimum": ({"minLength": 300}, ["é" * 300, '"' * 500], ["a" * 299]),
    "a long repetition": ({"pattern": "^[a-z]{2,200}$"}, ["ab", "a" * 128, "a" * 200], ["a", "a" * 201]),
    "an optional group": ({"pattern": "^1(\\.[0-9]+)?$"}, ["1", "1.5"], ["15"]),
    "steps": (INTEGER | {"minimum": 0, "maximum": 30, "multipleOf": 5}, [0, 30], [7, 35]),
    "cents": ({"type": "number", "minimum": 0, "multipleOf": 0.01}, [0.3, 19.99], [0.125, -1]),
    "draft 4's bounds": (INTEGER | {"minimum": 1, "exclusiveMinimum": True}, [2], [1]),
    "draft 7's tuple": ({"items": [INTEGER, TEXT], "additionalItems": False, "minItems": 2}, [[1, ""]], [[1], [1, 2]]),
    "a tuple with more": ({"prefixItems": [TEXT], "items": INTEGER, "maxItems": 2}, [[], ["", 1]], [["", 1, 2], [1]]),
    "a set": ({"items": {"enum": [1, 2, 3]}, "uniqueItems": True, "minItems": 1}, [[3, 1], [1, 2, 3]], [[], [1, 2, 1]]),
    "any items": ({"type": "array", "minItems": 1}, [[None, {}]], [[]]),
    "any properties": ({"type": "object", "minProperties": 1}, [{"a": 1}], [{}]),
    "counted properties": (AB | {"minProperties": 1, "maxProperties": 1}, [{"a": 1}, {"b": 1}], [{}, {"a": 1, "b": 1}]),
    "other properties": (AB | {"additionalProperties": TEXT}, [{"a": 1, "ab": "", "": ""}], [{"a": ""}, {"c": 1}]),
    "named by a pattern": ({"patternProperties": {"^x-": INTEGER}}, [{"x-a": 1}], [{"x-a": ""}]),
    "a record": (
        {"propertyNames": {"enum": ["a", "b"]}, "additionalProperties": INTEGER, "required": ["a", "b"]},
        [{"a": 1, "b": 2}],
        [{"a": 1}, {"a": 1, "b": ""}, {"a": 1, "b": 2, "c": 3}],
    ),
    "allOf": ({"allOf": [AB, {"properties": {"a": {"minimum": 5}}, "required": ["a"]}]}, [{"a": 5}], [{"a": 4}, {}]),
    "beside anyOf": (AB | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, [{"a": 1}, {"b": 1}], [{}]),
    "beside $ref": ({"$ref": "#/a~1b/0", "maximum": 3, "a/b": [INTEGER]}, [3], [4, ""]),
    "an anchor": ({"items": {"$ref": "#n"}, "$defs": {"x": INTEGER | {"$anchor": "n"}}}, [[1]], [[""]]),
    "itself": ({"type": "array", "items": {"$ref": "#"}}, [[[], [[]]]], [[1]]),
    "nothing fits a property": (
        {"properties": {"a": {"properties": {"b": False}, "required": ["b"]}}},
        [{}],
        [{"a": {}}],
    ),
    "keywords as names": ({"properties": {"not": {"const": {"if": 1}}, "$ref": TEXT}}, [{"$ref": ""}], [{"not": 1}]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_grammar_and_the_check_agree_with_the_schema(name):
    schema, right, wrong = CASES[name]
    grammar, checker = Grammar(schema), Checker(schema)
    for value in [*right, *wrong]:
        assert grammar.admits(value) == (value in right), value
        assert (checker.miss_in_json(json.dumps(value)) is None) == (value in right), value


@pytest.mark.parametrize("seed", range(30))
def test_a_range_admits_the_numbers_in_it_and_no_others(seed):
    draw = random.Random(seed)
    low, high = sorted(Decimal(draw.randint(-3000, 3000)) / 10 ** draw.randint(0, 3) for _ in range(2))
    kind, lower, upper = (
        draw.choice(pair)
        for pair in (("number", "integer"), ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"))
    )
    grammar = Grammar({"type": [kind, "null"], lower: float(low), upper: float(high)})
    near = [
        bound + Decimal(step) / 10**places for bound in (low, high, 0) for step in (-1, 0, 1) for places in range(5)
    ]
    for number in [*near, *(Decimal(draw.randint(-3100, 3100)) for _ in range(50))]:
        fits = low < number < high or (number, lower) == (low, "minimum") or (number, upper) == (high, "maximum")
        assert grammar.admits_text(f"{number:f}") == (fits and (kind == "number" or "." not in f"{number:f}")), number


def test_compact_leaves_no_whitespace_even_in_a_value_of_any_shape():
    grammar = Grammar({}, compact=True)
    assert grammar.admits_text('{"a b":[1,{}],"c":null}')
    assert not any(map(grammar.admits_text, ['{"a": 1}', "[1, 2]", "[ ]", '{"a":1 }']))


def test_xml_parameters_follow_the_same_schemas():
    properties = {"url": {"pattern": "^https://"}, "n": {"allOf": [INTEGER, {"maximum": 5}]}, "l": {"minItems": 1}}
    grammar = Grammar({"properties": properties, "required": ["n"]}, kind="qwen_xml_parameter")
    assert grammar.admits_text("<parameter=url>https://a.b</parameter><parameter=n>5</parameter>")
    assert grammar.admits_text("<parameter=n>5</parameter><parameter=l>[1]</parameter>")
    assert not grammar.admits_text("<parameter=n>6</parameter>")


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ({"properties": {"a": {"items": {"type": "text"}}}}, "'#/properties/a/items': type must be one of"),
        ({"anyOf": [TEXT, {"$ref": "#nobody"}]}, "'#/anyOf/1': $ref must point into this schema"),
        ({"$ref": "#/$defs/missing"}, "must point into this schema"),
        ({"properties": {"a": "string"}}, "a schema must be an object"),
        ({"pattern": "(a"}, "no regular expression"),
        ({"minLength": 3, "maxLength": 2}, "minLength is above maxLength"),
        ({"maxItems": -1}, "maxItems must be a whole number"),
        ({"enum": []}, "not empty"),
        (json.loads('{"items":' * 70 + "{}" + "}" * 70), "nested 64 deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_schema_is_refused_with_its_place(schema, reason):
    assert reason in schema_flaw(schema)
