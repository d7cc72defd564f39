"""OpenAI's Responses API on a real engine, read by its SDK with strict validation."""

import itertools
import json

import openai
import pytest

from tests.api.dialects.parrot import WEATHER, call, saying
from tests.support.clients import openai_client, through_a_batch

pytestmark = pytest.mark.model

TOOLS = [{"type": "function", "name": name, "parameters": WEATHER, "strict": True} for name in ("weather", "tide")]
TWO_CALLS = saying(f"Looking.\n{call('weather', city='Oslo')}\n{call('tide', city='Bergen')}")


@pytest.fixture
def responses(parrot):
    with openai_client(parrot) as client:
        yield client.responses


def job_of(cluster, response):
    return cluster.client.get(response.id.replace("resp_", "job_"))


def test_a_response_is_its_job_and_can_be_read_again_and_deleted(parrot, responses):
    asked = {"instructions": "Be brief.", "metadata": {"a": "b", "user": "mine"}, "user": "hashed", "top_p": 0.5}
    made = responses.create(model="parrot", input=saying("Nîmes 🦉.", "Let me see."), **asked)
    reasoning, _ = made.output
    assert (made.status, reasoning.content[0].text, made.output_text) == ("completed", "Let me see.", "Nîmes 🦉.")
    assert made.model_dump(include=set(asked)) == asked
    job = job_of(parrot, made)
    assert job.input["messages"][0] == {"role": "system", "content": "Be brief."}
    usage = job.result.usage
    assert (made.usage.input_tokens, made.usage.output_tokens) == (usage.prompt_tokens, usage.output_tokens)
    assert openai_client(parrot, replica=1).responses.retrieve(made.id) == made
    responses.delete(made.id)
    with pytest.raises(openai.NotFoundError, match=made.id):
        responses.retrieve(made.id)


def test_a_stream_adds_up_to_its_response_and_is_the_same_when_read_again(responses):
    events = list(responses.create(model="parrot", input=TWO_CALLS, tools=TOOLS, stream=True))
    final = events[-1].response
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [item.type for item in final.output] == ["reasoning", "message", "function_call", "function_call"]
    assert [event.item for event in events if event.type == "response.output_item.done"] == final.output
    deltas = itertools.groupby((e for e in events if e.type.endswith(".delta")), lambda event: event.output_index)
    thought, text, *arguments = ["".join(event.delta for event in run) for _, run in deltas]
    assert (thought, text, text.strip()) == ("Hm.", final.output_text, "Looking.")
    assert list(map(json.loads, arguments)) == [{"city": "Oslo"}, {"city": "Bergen"}]
    assert list(responses.retrieve(final.id, stream=True)) == events


def test_a_dropped_background_stream_goes_on_at_another_replica(parrot, responses):
    text = " ".join(f"word{number}" for number in range(40))
    with responses.create(model="parrot", input=saying(text), background=True, stream=True) as stream:
        seen = list(itertools.islice(stream, 16))
    other, response_id = openai_client(parrot, replica=1).responses, seen[0].response.id
    seen += other.retrieve(response_id, stream=True, starting_after=seen[-1].sequence_number)
    assert "".join(event.delta for event in seen if event.type == "response.output_text.delta") == text
    assert seen == list(responses.retrieve(response_id, stream=True))
    # This one reads all events again, and drops the first ones itself.
    with other.stream(response_id=response_id, starting_after=15) as stream:
        assert [event.sequence_number for event in stream] == list(range(16, len(seen)))


def test_the_next_response_has_the_conversation_and_not_the_instructions(parrot, responses):
    first = responses.create(
        model="parrot", input=TWO_CALLS, instructions="Old.", tools=TOOLS, parallel_tool_calls=False
    )
    [made] = [item for item in first.output if item.type == "function_call"]
    result = {"type": "function_call_output", "call_id": made.call_id, "output": saying("Sunny.")}
    second = responses.create(model="parrot", input=[result], instructions="New.", previous_response_id=first.id)
    assert (second.output_text, second.previous_response_id) == ("Sunny.", first.id)
    system, user, assistant, tool = job_of(parrot, second).input["messages"]
    assert (system["content"], user["content"], assistant["reasoning"]) == ("New.", TWO_CALLS, "Hm.")
    assert [one["id"] for one in assistant["tool_calls"]] == [tool["tool_call_id"]] == [made.call_id]


def test_the_model_is_held_to_a_format_and_to_the_tools_that_are_allowed(responses):
    shape = {"type": "json_schema", "name": "ok", "schema": {"enum": ["yes"]}, "strict": True}
    held = responses.create(model="parrot", input=saying("no"), text={"format": shape})
    assert (json.loads(held.output_text), held.text.format.to_dict()) == ("yes", shape)
    tools = [tool | {"parameters": WEATHER | {"properties": {"city": {"enum": ["Oslo"]}}}} for tool in TOOLS]
    named = {"type": "function", "name": "tide"}
    for choice in (named, {"type": "allowed_tools", "mode": "required", "tools": [named]}):
        asked = {"input": saying(call("tide", city="Rome")), "tools": tools, "tool_choice": choice}
        made = responses.create(model="parrot", **asked).output[-1]
        assert (made.name, json.loads(made.arguments)) == ("tide", {"city": "Oslo"})


def test_a_response_that_reaches_its_maximum_is_incomplete(responses):
    *_, last = responses.create(model="parrot", input=saying("a b c d e f g h"), max_output_tokens=7, stream=True)
    cut = last.response
    assert (last.type, cut.incomplete_details.reason) == ("response.incomplete", "max_output_tokens")
    assert (cut.usage.output_tokens, [item.status for item in cut.output]) == (7, ["completed", "incomplete"])


@pytest.mark.parametrize(("effort", "thought"), [("none", None), ("low", "Hm.")])
def test_the_reasoning_effort_reaches_the_template(parrot, responses, effort, thought):
    made = responses.create(model="parrot", input=saying("Yes."), reasoning={"effort": effort})
    job = job_of(parrot, made)
    assert (job.result.outputs[0].reasoning, made.output_text, job.warnings) == (thought, "Yes.", [])
    asked = {"model": "parrot", "messages": [{"role": "user", "content": saying("Yes.")}], "reasoning_effort": effort}
    message = openai_client(parrot).chat.completions.create(**asked).choices[0].message
    assert message.model_extra.get("reasoning") == thought


def test_a_batch_of_responses(parrot, responses):
    body = through_a_batch(parrot.client, "/v1/responses", {"input": saying("Yes.")})
    assert responses.retrieve(body["id"]).output_text == body["output"][-1]["content"][0]["text"] == "Yes."
