"""Which parsers a checkpoint gets, and what they make of each family's output. No engine runs."""

import dataclasses
import functools
import json
from types import SimpleNamespace

import pytest

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.generation import GenerationInput
from stoker_schemas.model_config import ModelConfig
from stoker_schemas.tools import extend_calls
from stoker_workers.json_schema.forms import for_xgrammar
from stoker_workers.text.detokenizer import Detokenizer
from stoker_workers.text.harmony import HarmonyParser
from stoker_workers.text.json_calls import JsonCallParser
from stoker_workers.text.parsing import Parsers, Parsing
from stoker_workers.text.vocabulary import Vocabulary
from tests.workers.families.checkpoints import FAMILIES, save_tekken, save_tokenizer, template
from tests.workers.families.conversations import ANSWERING, CALLING, CALLS, QUESTION, TOOLS, reasoning_of

pytestmark = pytest.mark.slow

STRICT = [{"function": tool["function"] | {"strict": True}} for tool in TOOLS]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """Makes the parsers of a family's tokenizer, with another template if one is named."""

    @functools.cache
    def folder_of(family, template_name):
        folder = tmp_path_factory.mktemp("tokenizer")
        if family.startswith("mistral"):
            save_tekken(folder, 3 if family == "mistral-v3" else 13)
        else:
            changes = {"template": template_name} if template_name else {}
            save_tokenizer(folder, dataclasses.replace(FAMILIES[family], **changes))
        return folder

    def load(family, template_name=None, **settings):
        config = ModelConfig(source="a", **settings)
        return Parsers(config, Vocabulary(folder_of(family, template_name), chat_template=config.chat_template))

    return load


def start(parsers, **options):
    job = GenerationInput(**{"messages": [QUESTION]} | options)
    prompt = encode(parsers, parsers.vocabulary.template.render(job))
    return job, prompt, Parsing(parsers, job, prompt)


def encode(parsers, text):
    return parsers.vocabulary.backend.encode(text, add_special_tokens=False).ids


def parsed(parsers, output, **options):
    """The text, reasoning and calls of an output, which must end at its last token."""
    job, prompt, parsing = start(parsers, **options)
    job = job.model_copy(update={"skip_special_tokens": parsing.skip_special_tokens})
    detokenizer, splitter = Detokenizer(job, parsers.vocabulary, prompt, most=1000), parsing.splitter([])
    text, reasoning, calls = "", "", []
    for token in encode(parsers, output):
        assert not detokenizer.finish_reason
        delta = splitter.feed(detokenizer.feed([token])[0], token, bool(detokenizer.finish_reason))
        text, reasoning = text + delta["text"], reasoning + delta.get("reasoning", "")
        extend_calls(calls, delta.get("tool_calls", []))
    assert detokenizer.finish_reason == "eos"
    return text, reasoning or None, [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in calls]


@pytest.mark.parametrize(
    ("family", "template_name", "tool_parser", "reasoning_parser"),
    [
        ("qwen3", "qwen3_instruct_2507", "hermes", None),
        ("qwen3", "qwen3_instruct_2507_v2", "hermes", None),
        ("qwen3", "qwen3_thinking_2507", "hermes", "deepseek_r1"),
        ("qwen3", "qwen3_coder", "qwen3_xml", None),
        ("qwen3", "qwen3_vl", "hermes", None),
        ("qwen3", "qwen3_5_think", "qwen3_xml", "qwen3"),
        ("qwen3", "qwen3_5_nothink", "qwen3_xml", "qwen3"),
        ("qwen3", "deepseek_r1_distill", None, "deepseek_r1"),
        ("qwen3", "deepseek_r1_distill_v2", None, "deepseek_r1"),
        ("qwen3", "glm4moe", None, None),
        ("qwen2.5", "qwen2_5_vl", None, None),
        ("llama3", "llama3", None, None),
        ("llama3", "llama3_2", "llama3_json", None),
        ("llama3", "smollm2", None, None),
        ("mistral-v3", None, "mistral", None),
    ],
)
def test_the_template_decides_among_models_of_one_architecture(
    load, family, template_name, tool_parser, reasoning_parser
):
    parsers = load(family, template_name)
    assert (parsers.tool_parser, parsers.reasoning_parser) == (tool_parser, reasoning_parser)


@pytest.mark.parametrize(
    ("family", "settings", "expected"),
    [
        ("qwen3", {"tool_parser": "qwen3_xml"}, ("qwen3_xml", "qwen3")),
        ("qwen3", {"tool_parser": "none"}, (None, "qwen3")),
        ("qwen3", {"reasoning_parser": "none"}, ("hermes", None)),
        ("gemma3", {"tool_parser": "none"}, (None, None)),
        ("gpt-oss", {"tool_parser": "hermes"}, ("hermes", None)),
        ("qwen3", {"engine": {"skip_tokenizer_init": True}}, ("hermes", None)),
    ],
)
def test_a_setting_overrides_the_choice(load, family, settings, expected):
    parsers = load(family, **settings)
    assert (parsers.tool_parser, parsers.reasoning_parser) == expected


def test_a_parser_that_does_not_fit_stops_the_load_only_if_it_was_asked_for(load, caplog):
    mistrals = template("mistral_medium_3_5")
    assert load("llama3", chat_template=mistrals).tool_parser is None
    assert "could not locate the tool call token" in caplog.text
    with pytest.raises(ConfigError, match="do not fit this model"):
        load("llama3", chat_template=mistrals, tool_parser="mistral")


def test_any_model_can_be_given_tools_in_text(load):
    parsers = load("llama3", "llama3", tool_parser="llama3_json")
    assert "You can call" in parsers.vocabulary.template.render(GenerationInput(messages=[QUESTION], tools=TOOLS))
    with pytest.raises(ConfigError, match="shows the model its tools"):
        load("llama3", "llama3", tool_parser="hermes")


@pytest.mark.parametrize("family", CALLING)
def test_calls_and_answers_are_told_apart(load, family):
    parsers, reasoning = load(family), reasoning_of(family)
    assert parsed(parsers, CALLING[family], tools=TOOLS) == ("", reasoning, CALLS)
    for answer in ("Yes 🦉.", '{"name": "Ada", "born": 1815}', "```python\nprint([1] < [2])\n```"):
        assert parsed(parsers, ANSWERING[family].format(answer), tools=TOOLS) == (answer, reasoning, [])
    assert parsed(parsers, CALLING[family], tools=TOOLS, tool_choice="none")[2] == []


def test_qwens_xml_calls_get_the_types_of_their_schema(load):
    tools = [{"function": {"name": "tide", "parameters": {"properties": {"hour": {"type": "integer"}}}}}]
    output = "<tool_call>\n<function=tide>\n<parameter=hour>\n6\n</parameter>\n</function>\n</tool_call><|im_end|>"
    assert parsed(load("qwen3", "qwen3_coder"), output, tools=tools) == ("", None, [("tide", {"hour": 6})])


def test_reasoning_that_the_prompt_opened_is_separated(load):
    assert parsed(load("qwen3", "qwen3_thinking_2507"), "Hmm.</think>Yes.<|im_end|>") == ("Yes.", "Hmm.", [])


def test_mistral_may_skip_its_reasoning(load):
    assert parsed(load("mistral"), "Yes.</s>") == ("Yes.", None, [])
    assert parsed(load("mistral"), '[TOOL_CALLS]tide[ARGS]{"hour": 6}</s>', tools=TOOLS) == ("", None, CALLS[1:])


@pytest.mark.parametrize(
    ("family", "template_name", "end"),
    [("gpt-oss", None, "<|return|>"), ("qwen3", "deepseek_r1_distill", "<|endoftext|>"), ("qwen3", None, "<|im_end|>")],
)
def test_the_rest_of_an_answer_is_not_taken_for_reasoning(load, family, template_name, end):
    options = {"messages": [QUESTION, {"role": "assistant", "content": "Yes, at"}], "continue_final_message": True}
    parsers = load(family, template_name)
    assert parsed(parsers, f" six.{end}", **options) == (" six.", None, [])
    _, _, parsing = start(parsers, **options)
    assert (parsing.frame, parsing.for_engine["reasoning_ended"]) == (None, True)


@pytest.mark.parametrize(
    "options", [{"tools": STRICT}, {"tools": TOOLS, "tool_choice": "required"}], ids=["auto", "required"]
)
@pytest.mark.parametrize("family", ["mistral-v3", "mistral", "gpt-oss"])
def test_the_structure_of_calls_takes_the_familys_own_and_no_wrong_argument(load, family, options):
    import xgrammar

    parsers = load(family)
    vocabulary = parsers.vocabulary
    info = xgrammar.TokenizerInfo.from_huggingface(vocabulary.tokenizer, stop_token_ids=vocabulary.eos)
    tag = {"type": "structural_tag", "format": for_xgrammar(start(parsers, **options)[2].form, "all")}
    grammar = xgrammar.GrammarCompiler(info, max_threads=1).compile_structural_tag(json.dumps(tag))

    def takes(output):
        return all(map(xgrammar.GrammarMatcher(grammar).accept_token, encode(parsers, output)))

    # gpt-oss ends its turn with its first call.
    output = CALLING[family].partition('"}<|end|>')[0] + '"}<|call|>' if family == "gpt-oss" else CALLING[family]
    assert takes(output)
    assert not takes(output.replace("Nîmes", "Paris"))
    assert takes(ANSWERING[family].format("Yes.")) == ("tool_choice" not in options)


@pytest.mark.parametrize("rounds", [1, 20])
async def test_a_job_is_warned_of_text_that_its_template_leaves_out(load, rounds):
    call = {"role": "assistant", "content": "Wait.", "tool_calls": [{"function": {"name": "tide", "arguments": {}}}]}
    job = GenerationInput(messages=[QUESTION, *[call, {"role": "tool", "content": "Rising"}] * rounds], tools=TOOLS)
    vocabulary, warnings = load("mistral-v3").vocabulary, {}
    ids = await vocabulary.prompt_ids(job, SimpleNamespace(warn=warnings.__setitem__))
    assert (vocabulary.backend.decode(ids).count("Rising"), list(warnings)) == (rounds, ["text_left_out"])


def in_pieces(parser, output, size):
    text, reasoning, calls = "", "", {}
    for at in range(0, len(output), size):
        piece = parser.parse(output[at : at + size], at + size >= len(output))
        text, reasoning = text + piece.text, reasoning + piece.reasoning
        for call in piece.calls:
            calls[call.index] = calls.get(call.index, "") + call.name + call.arguments
    return text, reasoning, list(calls.values())


@pytest.mark.parametrize(
    ("output", "text", "calls"),
    [
        ('{"name": "tide", "parameters": {}}', "", ["tide{}"]),
        ('{"type": "function", "name": "tide", "arguments": {"a": {"b": "}\\""}}}', "", ['tide{"a": {"b": "}\\""}}']),
        ('Wait.\n```json\n[\n {\n "name": "tide",\n "parameters": {}\n }\n]\n```', "Wait.", ["tide{}"]),
        ('{"name": "tide", "parameters": {"a": "cut', "", ['tide{"a": "cut']),
        ('{"name": "other", "parameters": {}}', None, []),
        ('A brace {"name": "ti', None, []),
    ],
)
def test_bare_json_calls_however_the_text_is_cut(output, text, calls):
    for size in (1, 3, len(output)):
        assert in_pieces(JsonCallParser({"tide"}), output, size) == (output if text is None else text, "", calls)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (
            "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant<|channel|>final<|message|>a <| b<|return|>",
            ("Wait.\na <| b", "", []),
        ),
        ("<|channel|>analysis to=python code<|message|>1 + 1<|call|>", ("", "1 + 1", [])),
        ("<|channel|>analysis to=functions.tide<|constrain|>json<|message|>{}<|call|>", ("", "", ["tide{}"])),
        ("<|channel|>analysis<|message|>Cut at <", ("", "Cut at <", [])),
        ("<|channel|>analy", ("", "", [])),
        ("No header at all.<|return|>", ("No header at all.", "", [])),
    ],
)
def test_harmony_however_the_text_is_cut(output, expected):
    for size in (1, 3, len(output)):
        assert in_pieces(HarmonyParser({"tide"}, "<|start|>assistant"), output, size) == expected
