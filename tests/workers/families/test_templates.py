"""Real chat templates show every message of a conversation, whatever shapes they were written for."""

import re

import pytest

from stoker_schemas.chat_template import ChatTemplate
from stoker_schemas.errors import Failure
from stoker_schemas.tokenize import TokenizeRequest
from tests.workers.families.checkpoints import template
from tests.workers.families.conversations import TOOLS

TEMPLATES = [
    *("qwen2_5", "qwen3", "qwen3_instruct_2507", "qwen3_thinking_2507", "qwen3_coder", "qwen3_5_think", "qwen3_vl"),
    *("llama3", "llama3_1", "llama3_2", "gemma", "gemma3", "gptoss", "deepseek_r1_distill", "smollm2"),
    *("mistral", "mistral_v3", "mistral_medium_3_5", "tekken_v3"),
]
READ_PARTS = ["gemma3", "qwen3_vl", "qwen3_5_think", "mistral_medium_3_5", "smolvlm"]


def says(role, word, **fields):
    return {"role": role, "content": f"word_{word}", **fields}


def calls(*names, content="", **fields):
    made = [{"id": f"call_for_{n}", "function": {"name": n, "arguments": {"a": f"word_to_{n}"}}} for n in names]
    return {"role": "assistant", "content": content, "tool_calls": made, **fields}


def result(name):
    return says("tool", f"from_{name}", tool_call_id=f"call_for_{name}")


CONVERSATIONS = {
    "developer": [says("developer", 1), says("user", 2)],
    "system and developer": [says("system", 1), says("developer", 2), says("user", 3)],
    "late system": [says("system", 1), says("user", 2), says("assistant", 3), says("system", 4), says("user", 5)],
    "system in parts": [
        {"role": "system", "content": [{"type": "text", "text": f"word_{n}"} for n in (1, 2)]},
        says("user", 3),
    ],
    "two users": [says("user", 1), says("user", 2)],
    "a call": [says("user", 1), calls("tide"), result("tide")],
    "parallel calls": [says("user", 1), calls("tide", "weather"), result("weather"), result("tide")],
    "a later turn": [says("user", 1), calls("tide"), result("tide"), says("assistant", 2), says("user", 3)],
    "no ids": [
        says("user", 1),
        {"role": "assistant", "tool_calls": [{"function": {"name": "tide", "arguments": {"a": "word_2"}}}]},
        says("tool", 3),
    ],
}


def load(name, **fields):
    if name == "tekken_v3":
        from mistral_common.integrations.chat_templates.template_generator import TemplateConfig, build_chat_template
        from mistral_common.tokens.tokenizers.base import TokenizerVersion

        source = build_chat_template(TemplateConfig(version=TokenizerVersion.v3))
    else:
        source = template(name)
    return ChatTemplate(source=source, special_tokens={"bos_token": "<s>", "eos_token": "</s>"}, **fields)


def render(name, messages, warn=None, **options):
    return load(name).render(TokenizeRequest(messages=messages, **options), warn)


def words(value):
    return sorted(re.findall(r"word_\w+", str(value)))


@pytest.mark.parametrize(("name", "in_parts"), [(n, False) for n in TEMPLATES] + [(n, True) for n in READ_PARTS])
def test_every_message_is_shown_once(name, in_parts):
    loaded = load(name, in_parts=in_parts)
    for shape, messages in CONVERSATIONS.items():
        text = loaded.render(TokenizeRequest(messages=messages, tools=TOOLS))
        assert words(text) == words(messages), shape
        assert "'type': 'text'" not in text, shape


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "llama3_1", "gemma3", "gptoss", "smollm2"])
def test_a_developer_message_is_a_system_message_to_a_template_that_has_no_other(name):
    question = says("user", 2)
    assert render(name, [says("developer", 1), question]) == render(name, [says("system", 1), question])


def test_a_template_that_has_a_developer_role_gets_it():
    source = "{% for m in messages %}{{ 'DEV' if m.role == 'developer' else m.role }}:{{ m.content }} {% endfor %}"
    request = TokenizeRequest(messages=CONVERSATIONS["developer"])
    assert ChatTemplate(source=source).render(request) == "DEV:word_1 user:word_2 "


def test_without_a_system_role_the_instructions_open_the_users_turn():
    assert "<start_of_turn>user\nword_1\n\nword_2<end_of_turn>" in render("gemma", CONVERSATIONS["developer"])


def test_a_late_system_message_stays_in_place_where_the_template_shows_it():
    assert re.findall(r"word_(\d)", render("qwen3", CONVERSATIONS["late system"])) == list("12345")


def test_each_result_follows_its_own_call_where_calls_come_one_at_a_time():
    text = render("gptoss", CONVERSATIONS["parallel calls"], tools=TOOLS)
    answered = re.findall(r"<\|start\|>functions\.(\w+) to=assistant.*?word_from_(\w+)", text)
    assert answered == [("tide", "tide"), ("weather", "weather")]


def test_mistral_gets_ids_of_nine_characters_that_still_pair_calls_and_results():
    text = render("tekken_v3", CONVERSATIONS["parallel calls"], tools=TOOLS)
    made = dict(re.findall(r'word_to_(\w+)"}, "id": "([A-Za-z0-9]{9})"', text))
    assert len(set(made.values())) == 2
    assert dict(re.findall(r'word_from_(\w+)", "call_id": "(\w+)"', text)) == made


@pytest.mark.parametrize("content", ["", "word_3"])
def test_gpt_oss_sees_the_reasoning_that_led_to_a_call(content):
    messages = [says("user", 1), calls("tide", content=content, reasoning="word_2"), result("tide")]
    text = render("gptoss", messages, tools=TOOLS)
    assert ("<|channel|>analysis<|message|>word_2" in text, words(text)) == (True, words(messages))


@pytest.mark.parametrize(("name", "shown"), [("qwen3", True), ("llama3_1", True), ("tekken_v3", False)])
def test_text_beside_a_call_is_shown_or_the_job_is_warned(name, shown):
    warnings = []
    messages = [says("user", 1), calls("tide", content="word_2"), result("tide")]
    text = render(name, messages, lambda code, _: warnings.append(code), tools=TOOLS)
    assert ("word_2" in text, warnings) == (shown, [] if shown else ["text_left_out"])


def test_a_message_that_would_still_be_left_out_is_refused_by_its_place():
    forgetful = ChatTemplate(source="{% for m in messages if m.role != 'assistant' %}{{ m.content }}{% endfor %}")
    with pytest.raises(Failure, match=r"input\.messages\.2: .* leave this assistant message out"):
        forgetful.render(TokenizeRequest(messages=CONVERSATIONS["late system"]))


def test_tools_in_text_are_described_after_which_calls_and_results_are_turns():
    request = TokenizeRequest(messages=[says("system", 0), *CONVERSATIONS["a call"]], tools=TOOLS)
    _, first, second, third, _ = load("gemma3", tools_in_text=True).render(request).split("<start_of_turn>")
    assert ('{"name": "weather", "parameters": {"type": "object"' in first, words(first)) == (
        True,
        ["word_0", "word_1"],
    )
    assert second == 'model\n{"name": "tide", "parameters": {"a": "word_to_tide"}}<end_of_turn>\n'
    assert third == "user\nResult of tide:\nword_from_tide<end_of_turn>\n"
