"""What the chat dialects accept, refuse and pass on, and the life of a stored response. No model is needed."""

import base64
import json

import anthropic
import openai
import pytest

from stoker_schemas.chat_template import ChatTemplate
from stoker_schemas.prompts import PromptInput
from stoker_schemas.reasoning_effort import effort_variables
from tests.support.clients import anthropic_client, openai_client
from tests.support.cluster import bearer

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
HELLO = [{"role": "user", "content": "Hello"}]
BODIES = {CHAT: {"messages": HELLO}, RESPONSES: {"input": "Hello"}, MESSAGES: {"messages": HELLO, "max_tokens": 3}}
CACHED = {"cache_control": {"type": "ephemeral"}}
A, B = ({"type": "function", "function": {"name": name}} for name in "ab")
SLOW = json.dumps({"step": 0.01})


@pytest.fixture
def cluster(dialect_cluster):
    yield dialect_cluster
    dialect_cluster.client.cancel_many(all=True)


def job_input(cluster, path, **fields):
    answer = cluster.http.post(path, json=BODIES[path] | fields)
    assert answer.status_code == 200, answer.text
    return cluster.client.get(answer.headers["x-job-id"]).input


def test_harmless_fields_change_nothing(cluster):
    part = {"type": "text", "text": "Hello"}
    harmless = {
        "messages": [{"role": "user", "id": "m1", "content": [part | CACHED]}],
        "tools": [A | CACHED],
        "prompt_cache_options": {"mode": "implicit"},
        "stream_options": {"include_obfuscation": True},
        "add_generation_prompt": True,
        "use_beam_search": False,
        "request_id": "r1",
    }
    plain = job_input(cluster, CHAT, seed=1, messages=[{"role": "user", "content": [part]}], tools=[A])
    assert job_input(cluster, CHAT, seed=1, **harmless) == plain


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"structured_outputs": {"choice": ["a"], "regex": None}}, {"structured": {"choice": ["a"]}}),
        ({"guided_json": '{"type": "null"}'}, {"structured": {"json_schema": {"type": "null"}}}),
        (
            {"structured_outputs": {"json": {"type": "null"}, "disable_any_whitespace": True}},
            {"structured": {"json_schema": {"type": "null"}, "compact": True}},
        ),
        (
            {"structured_outputs": {"structural_tag": '{"type": "structural_tag", "format": {"type": "any_text"}}'}},
            {"structured": {"structural_tag": {"type": "any_text"}}},
        ),
        ({"include_stop_str_in_output": True, "truncate_prompt_tokens": 9}, {"include_stop": True, "truncate": 9}),
        ({"add_generation_prompt": False, "continue_final_message": True}, {"continue_final_message": True}),
        (
            {
                "tools": [A, B],
                "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [B]}},
            },
            {"tools": [B], "tool_choice": "auto"},
        ),
    ],
)
def test_other_names_reach_the_job(cluster, fields, options):
    assert job_input(cluster, CHAT, **fields).items() >= options.items()


def test_a_routes_defaults_give_way_to_the_jobs_own_options(cluster):
    for path in BODIES:
        assert job_input(cluster, path, do_sample=False)["temperature"] == 0
    for options, most in [({}, 16), ({"max_length": 40}, None), ({"fill_context": True}, None)]:
        answer = cluster.http.post("/v1/completions", json={"prompt": "{}"} | options)
        assert cluster.client.get(answer.headers["x-job-id"]).input.get("max_new_tokens") == most


def test_images_become_files_of_the_job(cluster):
    data = base64.b64encode(b"a picture").decode()
    part = {"type": "input_image", "image_url": f"data:image/png;base64,{data}", "detail": "auto"}
    block = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    # Other tests list the first tenant's files.
    with cluster.client_with(key := cluster.new_key("pictures")) as client:
        for path, field, image in [(RESPONSES, "input", part), (MESSAGES, "messages", block)]:
            body = BODIES[path] | {field: [{"role": "user", "content": [image]}]}
            job = client.get(cluster.http.post(path, json=body, headers=bearer(key)).headers["x-job-id"])
            assert client.download(job.input["messages"][0]["content"][0]["file_id"]) == b"a picture"


@pytest.mark.parametrize(
    ("path", "fields", "start"),
    [
        (CHAT, {"add_generation_prompt": False}, "add_generation_prompt: Must be true"),
        (CHAT, {"structured_outputs": {"whitespace_pattern": " "}}, "structured_outputs: Takes one of"),
        (CHAT, {"guided_json": '{"minimum": NaN}'}, "guided_json: It is not JSON"),
        (CHAT, {"guided_json": "[" * 500 + "]" * 500}, "guided_json: JSON may nest"),
        (CHAT, {"guided_json": " " * 200_000}, "guided_json: Must be at most"),
        (RESPONSES, {"logprobs": 1}, "logprobs: Log-probabilities come only"),
        (RESPONSES, {"text": {"format": {"type": "text", "schema": {}}}}, "text.format.schema: Needs the type"),
        (CHAT, {"guided_choice": []}, "guided_choice: "),
        (CHAT, {"guided_regex": "a", "response_format": {"type": "json_object"}}, "guided_regex: Is set by response"),
        (RESPONSES, {"tools": [{"type": "web_search"}]}, "tools.0.type: The tool type 'web_search' is not served"),
        (RESPONSES, {"tool_choice": {"type": "mcp"}}, "tool_choice.type: The tool type 'mcp'"),
        (RESPONSES, {"input": [*HELLO, {"type": "item_reference", "id": "a"}]}, "input.1.type: Must be message"),
        (RESPONSES, {"input": [{"type": "function_call_output", "output": ""}]}, "input.0.call_id: Field required"),
        (RESPONSES, {"input": [{"type": "reasoning", "encrypted_content": "x"}]}, "input.0.encrypted_content: "),
        (RESPONSES, {"input": []}, "input: Field required"),
        (RESPONSES, {"conversation": "c"}, "conversation: Conversations are not stored"),
        (RESPONSES, {"truncation": "auto"}, "truncation: "),
        (RESPONSES, {"max_output_tokens": 0}, "max_output_tokens: "),
        (RESPONSES, {"n": 2}, "n: Is set by this route"),
        (MESSAGES, {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "tools.0.type: The tool type 'bash_2025"),
        (MESSAGES, {"messages": [{"role": "user", "content": [{"type": "document"}]}]}, "messages.0.content.0.type"),
        (MESSAGES, {"mcp_servers": [{}]}, "mcp_servers: Unknown field"),
        (MESSAGES, {"stop_sequences": [""]}, "stop_sequences: "),
    ],
)
def test_what_could_change_an_answer_is_refused_by_name(cluster, path, fields, start):
    answer = cluster.http.post(path, json=BODIES[path] | fields)
    assert (answer.status_code, answer.json()["error"]["message"][: len(start)]) == (400, start)


@pytest.mark.slow
def test_anthropics_errors(cluster):
    asked, fails = BODIES[MESSAGES] | {"model": "scripted"}, {"then": "fail", "at": 2, "step": 0.02}
    for key, fields, raised, kind in [
        ("wrong", {}, anthropic.AuthenticationError, "authentication_error"),
        (None, {"model": "claude"}, anthropic.NotFoundError, "not_found_error"),
        (None, {"max_tokens": 0}, anthropic.BadRequestError, "invalid_request_error"),
        (None, {"messages": [{"role": "user", "content": json.dumps(fails)}]}, anthropic.APIStatusError, "api_error"),
    ]:
        with pytest.raises(raised) as refused:
            list(anthropic_client(cluster, key).messages.create(**asked | fields, stream=True))
        assert (refused.value.body["type"], refused.value.body["error"]["type"]) == ("error", kind)


@pytest.mark.parametrize("stored", [{}, {"store": False}], ids=str)
def test_a_background_response_is_cancelled_and_keeps_its_text(cluster, stored):
    responses = openai_client(cluster).responses
    background = {"background": True, "stream": True} | stored
    stream = responses.create(model="scripted", input=SLOW, max_output_tokens=9000, **background)
    response_id = next(stream).response.id
    first = next(event.delta for event in stream if event.type == "response.output_text.delta")
    assert responses.retrieve(response_id).status == "in_progress"
    with pytest.raises(openai.ConflictError):
        responses.delete(response_id)
    with pytest.raises(openai.BadRequestError, match="its job is running"):
        responses.create(input="More", previous_response_id=response_id)
    responses.cancel(response_id)
    *events, last = stream
    assert (last.response.status, responses.cancel(response_id)) == ("cancelled", last.response)
    assert first + "".join(getattr(event, "delta", "") for event in events) == last.response.output_text


def test_a_failure_ends_a_background_stream_and_raises_in_another(cluster):
    responses, asked = openai_client(cluster).responses, {"input": json.dumps({"then": "fail", "at": 2, "step": 0.02})}
    *_, last = responses.create(**asked, background=True, stream=True)
    assert (last.type, "scripted failure" in last.response.error.message) == ("response.failed", True)
    [again] = responses.retrieve(last.response.id, stream=True, starting_after=last.sequence_number - 1)
    assert again == last
    with pytest.raises(openai.APIError, match="scripted failure"):
        list(responses.create(**asked, stream=True))


def test_a_repeated_background_request_with_a_key_is_one_job(cluster):
    responses = openai_client(cluster).responses
    asked = {"model": "idle", "input": "Hello", "background": True, "extra_headers": {"Idempotency-Key": "once"}}
    first = responses.create(**asked)
    assert (first.status, responses.create(**asked)) == ("queued", first)


def test_only_a_tenants_own_stored_responses_can_be_reached(cluster):
    own, other = openai_client(cluster).responses, openai_client(cluster, cluster.new_key("other")).responses
    plain_job = cluster.client.submit("generation", {"prompt": "a"}, metadata={"_response": {}})
    for responses, response_id in [
        (other, own.create(input="Hello").id),
        (own, own.create(input="Hello", store=False).id),
        (own, plain_job.id.replace("job_", "resp_")),
    ]:
        for reach in (responses.retrieve, responses.cancel, responses.delete):
            with pytest.raises(openai.NotFoundError):
                reach(response_id)
        with pytest.raises(openai.NotFoundError):
            responses.retrieve(response_id, stream=True)
        with pytest.raises(openai.NotFoundError):
            responses.create(input="More", previous_response_id=response_id)


@pytest.mark.parametrize(
    ("source", "effort", "text", "warns"),
    [
        ("<|channel|>{{ reasoning_effort }}", "high", "<|channel|>high", False),
        ("<|channel|>{{ reasoning_effort }}", "none", "<|channel|>low", True),
        ("{{ enable_thinking }}", "none", "False", False),
        ("<think>", "none", "<think>", True),
        ("", "none", "", False),
        ("", "high", "", True),
    ],
)
def test_an_effort_that_a_template_cannot_pass_on_is_a_warning(source, effort, text, warns):
    template, warnings = ChatTemplate(source="{{ messages[0].content }}" + source), []
    request = PromptInput(messages=HELLO, chat_template_kwargs=effort_variables(effort))
    assert template.render(request, lambda code, _: warnings.append(code)) == f"Hello{text}"
    assert warnings == ["reasoning_effort_unmet"] * warns
