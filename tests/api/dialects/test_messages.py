"""Anthropic's Messages API on a real engine, read by its SDK with strict validation."""

import pytest

from tests.api.dialects.parrot import WEATHER, call, saying
from tests.support.clients import anthropic_client

pytestmark = pytest.mark.model

TOOLS = [{"name": "weather", "input_schema": WEATHER, "cache_control": {"type": "ephemeral"}}]
THINKING = {"type": "enabled", "budget_tokens": 1024}


@pytest.fixture
def messages(parrot):
    with anthropic_client(parrot) as client:
        yield client.messages


def asking(text, **options):
    return {"model": "parrot", "max_tokens": 200, "messages": [{"role": "user", "content": text}]} | options


def whole_and_streamed(messages, asked):
    with messages.stream(**asked) as stream:
        return messages.create(**asked), stream.get_final_message()


def test_thinking_text_and_calls_come_as_blocks_and_can_be_sent_back(parrot, messages):
    script = saying(f"Looking.\n{call('weather', city='Oslo')}\n{call('weather', city='Nîmes')}")
    asked = asking(script, tools=TOOLS, thinking=THINKING)
    for made in whole_and_streamed(messages, asked):
        thinking, text, *calls = made.content
        assert (thinking.thinking, text.text.strip(), made.stop_reason) == ("Hm.", "Looking.", "tool_use")
        assert [block.input for block in calls] == [{"city": "Oslo"}, {"city": "Nîmes"}]
    results = [
        {"type": "tool_result", "tool_use_id": calls[0].id, "content": "No such city.", "is_error": True},
        {"type": "tool_result", "tool_use_id": calls[1].id, "content": [{"type": "text", "text": saying("Sunny.")}]},
    ]
    asked["messages"] += [{"role": "assistant", "content": made.content}, {"role": "user", "content": results}]
    answer = messages.create(**asked)
    assert (answer.content[-1].text, answer.stop_reason) == ("Sunny.", "end_turn")
    _, assistant, failed, _ = parrot.client.get(answer.id.replace("msg_", "job_")).input["messages"]
    assert assistant["reasoning"] == "Hm."
    assert failed == {"role": "tool", "tool_call_id": calls[0].id, "content": "Error: No such city."}


def test_the_count_of_tokens_is_what_a_message_reads(messages):
    for options in ({}, {"system": [{"type": "text", "text": "Be brief."}], "tools": TOOLS, "thinking": THINKING}):
        asked = asking(saying("Yes."), **options)
        read = {m.usage.input_tokens + m.usage.cache_read_input_tokens for m in whole_and_streamed(messages, asked)}
        del asked["max_tokens"]
        assert read == {messages.count_tokens(**asked).input_tokens}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"stop_sequences": ["never", "ee, fo"]}, ("one, two, thr", "stop_sequence", "ee, fo")),
        ({"stop_sequences": ["four, five"]}, ("one, two, three, four", "end_turn", None)),
        ({"max_tokens": 3}, ("one, two", "max_tokens", None)),
    ],
)
def test_why_a_message_ends(messages, options, expected):
    for made in whole_and_streamed(messages, asking(saying("one, two, three, four"), **options)):
        assert (made.content[0].text, made.stop_reason, made.stop_sequence) == expected


def test_a_maximum_that_does_not_fit_ends_with_the_context(messages):
    made = messages.create(**asking(saying(" a" * 100), system=" b" * 890, max_tokens=4096))
    usage = made.usage
    assert made.stop_reason == "model_context_window_exceeded"
    assert usage.input_tokens + usage.cache_read_input_tokens + usage.output_tokens == 1024


def test_the_model_goes_on_with_the_assistants_last_message(messages):
    asked = asking(saying("one, two, three", thought=None))
    asked["messages"].append({"role": "assistant", "content": "one, two"})
    assert [block.text for block in messages.create(**asked).content] == [", three"]
