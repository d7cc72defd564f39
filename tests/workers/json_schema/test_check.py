"""The check of a finished output, in its own process."""

import json

import pytest

from stoker_schemas.generation import GenerationInput
from stoker_schemas.structured import Structured
from stoker_workers.json_schema.check import Checker
from stoker_workers.json_schema.compiled import Compiled, Recent
from stoker_workers.json_schema.forms import for_xgrammar
from stoker_workers.json_schema.process import SchemaProcess
from stoker_workers.json_schema.tags import miss_in
from stoker_workers.text.schema_checks import SchemaChecks
from tests.workers.json_schema.support import Grammar

SET = {"type": "array", "uniqueItems": True}
JSON_SET = {"type": "json_schema", "json_schema": SET}
TAGS = [
    {"begin": "<a>", "content": JSON_SET, "end": "</a>"},
    {"begin": "<b>", "content": {"type": "any_text"}, "end": "."},
]


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        (SET, [1, 2], [1, 1]),
        ({"type": "string", "not": {"const": "a"}}, "b", "a"),
        ({"pattern": r"^(?!\.)[a-z.]+$"}, "a.", ".a"),
        ({"oneOf": [{"type": "integer"}, {"minimum": 5}]}, 1, 6),
        ({"type": "number", "multipleOf": 0.3}, 0.9, 0.8),
        ({"type": "array", "contains": {"const": 1}}, [2, 1], [2]),
        ({"format": "uri", "maxLength": 5}, "a:b", "a:bcdef"),
        ({"type": "string", "format": "base64"}, "YQ==", "a b"),
        ({"type": "string", "format": "regex"}, "a+", "(a"),
        ({"type": "integer", "if": {"minimum": 5}, "then": {"const": 7}}, 7, 6),
        ({"type": "object", "dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
    ],
    ids=str,
)
def test_what_a_grammar_lets_through_is_found_with_its_place(schema, right, wrong):
    holder = {"properties": {"items": {"items": schema}}}
    grammar, checker = Grammar(holder), Checker(holder)
    assert grammar.admits({"items": [right, wrong]})
    assert checker.miss_in_json(json.dumps({"items": [right]})) is None
    assert checker.miss_in_json(json.dumps({"items": [right, wrong]})).startswith("$.items[1]: ")


@pytest.mark.parametrize(
    ("tag", "text"),
    [
        ({"type": "sequence", "elements": [{"type": "regex", "pattern": "a+"}, JSON_SET]}, "aa[1, _]"),
        ({"type": "or", "elements": [{"type": "regex", "pattern": "no|never"}, JSON_SET]}, "[1, _]"),
        ({"type": "or", "elements": [{"type": "const_string", "value": "no"}, JSON_SET]}, "[1, _]"),
        ({"type": "triggered_tags", "triggers": ["<"], "tags": TAGS}, "So <b>[1, 1]. <a>[3]</a>, <a>[1, _]</a>."),
        ({"type": "tags_with_separator", "separator": ";", "tags": TAGS}, "<b>x.;<a>[1, _]</a>;<b>y."),
        (
            {"type": "qwen_xml_parameter", "json_schema": {"properties": {"s": {"type": "string"}, "l": SET}}},
            "<parameter=s>\n12\n</parameter>\n<parameter=l>[1, _]</parameter>\n",
        ),
    ],
    ids=lambda value: value["type"] if isinstance(value, dict) else "",
)
def test_json_inside_a_structural_tag_is_checked(tag, text):
    form = Structured.model_validate({"structural_tag": tag}).as_format()
    assert miss_in(form, text.replace("_", "2")) is None
    assert "an item is repeated" in miss_in(form, text.replace("_", "1"))


def test_a_value_under_a_reference_to_another_document_is_free_and_is_not_passed_as_checked():
    schema = {"properties": {"a": {"$ref": "other.json#/a"}, "b": {"type": "null"}}}
    assert Grammar(schema).admits({"a": [1]})
    assert Checker(schema).miss_in_json('{"b": null}') is None
    with pytest.raises(ValueError, match="names another document"):
        Checker(schema).miss_in_json('{"a": [1]}')


@pytest.mark.slow
async def test_a_pattern_that_takes_for_ever_costs_only_its_own_check():
    def checks(schema, **more):
        given = {"prompt": "a", "n": 2, "seed": 1, "structured": {"json_schema": schema}}
        return SchemaChecks(process, GenerationInput.model_validate(given), **more)

    process = SchemaProcess(seconds=2)
    try:
        warnings = await checks({"pattern": "^(?=(a+)+$)"}).warnings(0, json.dumps("a" * 80 + "b"), [])
        assert "took more than 2 s" in warnings["schema_not_checked"]
        assert "output 1, at $: an item is repeated" in (await checks(SET).warnings(1, "[1, 1]", []))["schema_not_met"]
        assert "took more than 0 s" in (await checks(SET, seconds=0).warnings(0, "[1]", []))["schema_not_checked"]
        # Its answer is many times as long as a line may be.
        large = {"type": "json_schema", "json_schema": {"enum": [f"{number:0100}" for number in range(2000)]}}
        assert await process.for_xgrammar(large, "all") == for_xgrammar(large, "all")
    finally:
        await process.close()


@pytest.mark.parametrize(("loosened", "second"), [(None, "first"), ("It took too long.", "second")])
async def test_only_a_loosened_grammar_is_compiled_again_after_a_while(loosened, second):
    recent, texts = Recent(loosened_seconds=0), iter(["first", "second"])

    async def make():
        return Compiled(next(texts), loosened)

    assert [(await recent.get(JSON_SET, make)).text for _ in range(2)] == ["first", second]
