"""What is refused before any model is asked, and what is made of the rest."""

import pytest
from pydantic import ValidationError

from stoker_schemas.embed import EmbedInput
from stoker_schemas.errors import Failure, describe
from stoker_schemas.facts import ModelLimits
from stoker_schemas.generation import GenerationInput
from stoker_schemas.model_config import ModelConfig

TOOL = {"function": {"name": "f"}}
BROKEN = {"$ref": "#/missing"}


def turn(*content, **fields):
    return {"prompt": None, "messages": [{"role": "user", "content": list(content)} | fields]}


def with_tools(*tools, **options):
    return {"apply_chat_template": True, "tools": list(tools)} | options


@pytest.mark.parametrize(
    ("options", "field", "reason"),
    [
        ({"token_ids": [1]}, "token_ids", "got prompt and token_ids"),
        ({"do_sample": False, "typical_p": 0.5}, "typical_p", "do_sample false"),
        ({"mirostat": 2, "top_k": 5}, "top_k", "its own cut"),
        ({"mirostat_tau": 3}, "mirostat_tau", "without mirostat"),
        ({"min_tokens_to_keep": 2, "top_p": 0.5}, "min_tokens_to_keep", "without typical_p or tfs_z"),
        ({"penalize_newline": False}, "penalize_newline", "without repetition_penalty"),
        ({"best_of": 2, "temperature": 0}, "best_of", "Turn sampling on"),
        ({"best_of": 2, "n": 3}, "best_of", "at least n"),
        ({"bad_words": [" "]}, "bad_words.0", "pattern"),
        ({"chat_template_kwargs": {"a": 1}}, "chat_template_kwargs", "Needs messages"),
        (
            {"apply_chat_template": True, "chat_template_kwargs": {"messages": 1}},
            "chat_template_kwargs",
            "other options",
        ),
        ({"structured": {}}, "structured.json_schema", "got none"),
        ({"structured": {"regex": "a", "choice": ["a"]}}, "structured.choice", "got regex and choice"),
        ({"structured": {"regex": "a"}, "ignore_eos": True}, "ignore_eos", "structure"),
        ({"structured": {"regex": "a"}, "forced_bos_token_id": 0}, "forced_bos_token_id", "structure"),
        (
            {"structured": {"structural_tag": {"type": "loop"}}},
            "structured.structural_tag.type",
            "Must be one of const_string",
        ),
        (
            {"structured": {"structural_tag": {"type": "or", "elements": [{"type": "regex", "patern": "a"}]}}},
            "structured.structural_tag.or.elements.0.regex.patern",
            "Did you mean 'pattern'?",
        ),
        ({"structured": {"regex": "a", "compact": True}}, "structured.compact", "no effect on regex"),
        ({"structured": {"compact": True}}, "structured.json_schema", "got none"),
        ({"tools": [TOOL]}, "tools", "Needs messages"),
        ({"tool_choice": "required"}, "tool_choice", "without tools"),
        (with_tools(TOOL, TOOL), "tools", "Two are named 'f'"),
        (with_tools(TOOL, tool_choice={"function": {"name": "g"}}), "tool_choice", "no tool 'g'"),
        (with_tools(TOOL, tool_choice={"name": "f"}), "tool_choice.name", "Unknown field"),
        (with_tools(TOOL, tool_choice="required", structured={"regex": "a"}), "structured", "demands a call"),
        (
            with_tools({"function": {"name": "f", "parameters": BROKEN, "strict": True}}),
            "tools.0.function.parameters",
            "set strict to false",
        ),
        (turn({"type": "image", "url": "https://example.com/a.png"}), "messages.0.content.0.url", "not fetched"),
        (turn({"type": "image", "url": "data:image/png;base64,é"}), "messages.0.content.0.url", "not base64"),
        (turn({"type": "image", "text": "a"}), "messages.0.content.0.text", "has file_id or url"),
        (turn({"type": "image", "file_id": "f"}) | {"truncate": 5}, "truncate", "images"),
        (turn(content=None), "messages.0.content", "required"),
        (turn(content="a", tool_call_id="1"), "messages.0.tool_call_id", "role tool"),
        (
            turn(role="assistant", content=None, tool_calls=[{"function": {"name": "f", "arguments": "[1"}}]),
            "messages.0.tool_calls.0.function.arguments",
            "JSON object",
        ),
    ],
)
def test_a_combination_with_no_meaning_is_refused_by_name(options, field, reason):
    with pytest.raises(ValidationError) as refused:
        GenerationInput.model_validate({"prompt": "a"} | options)
    named, message = describe(refused.value.errors()[0])
    assert (named, reason in message) == (field, True), message


def test_neutral_values_combine_with_anything():
    """Clients of llama.cpp send every option with each request."""
    given = GenerationInput(prompt="a", mirostat=2, top_k=0, top_p=1, tfs_z=1, typical_p=1, min_p=0, repeat_last_n=-1)
    given.check(ModelLimits(unsupported={"min_p": "No.", "tfs_z": "No."}))
    assert given.sampled
    assert not GenerationInput(prompt="a", mirostat=0, mirostat_tau=3, best_of=1).sampled


@pytest.mark.parametrize("digits", ["+/8=", "+/8", "-_8", "+/\r\n8=\n"])
def test_base64_is_read_as_encoders_write_it(digits):
    given = GenerationInput.model_validate(
        turn({"type": "image", "url": f"data:image/png;charset=utf-8;base64,{digits}"})
    )
    assert given.inline_files() == {"messages.0.content.0.url": (b"\xfb\xff", "image/png")}
    given.use_file("messages.0.content.0.url", "file_1")
    assert given.stored()["messages"][0]["content"] == [{"type": "image", "file_id": "file_1"}]
    assert given.files() == {"messages.0.content.0.file_id": "file_1"}


@pytest.mark.parametrize(
    ("parameters", "is_strict"), [({"properties": {"a": {"uniqueItems": True}}}, True), (BROKEN, False)]
)
def test_a_forced_tool_is_strict_where_its_schema_can_be(parameters, is_strict):
    tool = {"function": {"name": "f", "parameters": parameters}}
    given = GenerationInput.model_validate({"prompt": "a"} | with_tools(tool, tool_choice="required"))
    assert given.is_strict(given.tools[0]) == is_strict
    assert given.stored()["tools"] == [tool]


def test_an_embed_job_is_bounded_by_the_size_of_its_result():
    with pytest.raises(Failure, match="at most 512"):
        EmbedInput(texts=["a"] * 513).check(ModelLimits(dimensions=4096))


@pytest.mark.parametrize("setting", [{"tool_parser": "hermes"}, {"adapters": {"a": "b"}}], ids=str)
def test_a_setting_that_the_task_would_ignore_is_refused(setting):
    with pytest.raises(ValidationError):
        ModelConfig(task="embed", source="a", **setting)
