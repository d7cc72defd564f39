"""Adapters, tool calls, reasoning and the operator's own code, on one real engine with a tiny model."""

import json
from types import SimpleNamespace

import jsonschema
import pytest

from tests.support.clients import hub_client, openai_client
from tests.support.cluster import Cluster, frozen
from tests.support.events import check_stream, folded, rewinds
from tests.support.waiting import until
from tests.workers.text.support import (
    QUESTION,
    finished,
    followed,
    greedy,
    log_probabilities,
    refusal,
    stoker,
    submit_all,
)
from tests.workers.text.tiny import TEMPLATE, tiny_adapter, tiny_config, tiny_model

pytestmark = pytest.mark.model

PROMPT = [504, 3575, 282, 4649, 314]
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Nîmes"]}}, "required": ["city"]}
HOUR = {
    "type": "object",
    "properties": {"hour": {"type": "integer", "minimum": 0, "maximum": 23}},
    "required": ["hour"],
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": its}}
    for name, its in [("weather", CITY), ("tide", HOUR)]
]
CHAT = {"messages": QUESTION, "tools": TOOLS}
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


def call(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {json.dumps(arguments, ensure_ascii=False)}}}\n</tool_call>'


@pytest.fixture(scope="module")
def tiny(servers, forks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    models = {None: tiny_model(folder / "model")}
    models |= {name: tiny_adapter(models[None], folder / name, rank) for name, rank in [("small", 4), ("large", 20)]}
    config = tiny_config(
        folder / "model",
        # vLLM would also give the output layer a place for adapters, which is most of a tiny model's time.
        {"lora_target_modules": ["qkv_proj", "o_proj", "gate_up_proj", "down_proj"]},
        adapters={name: str(folder / name) for name in ("small", "large")},
        chat_template=TEMPLATE,
        tool_parser="hermes",
        reasoning_parser="qwen3",
        logits_processors=["tests.workers.text.tiny:say"],
        stopping_rules=["tests.workers.text.tiny:after_sentences"],
        output_parsers={"value": "tests.workers.text.tiny:as_json"},
        max_scored_tokens=100,
    )
    with Cluster(servers, folder, forks=forks, models={"tiny": config}, admin_key="the-first-admin-key") as cluster:
        yield SimpleNamespace(cluster=cluster.start(), models=models)


@pytest.fixture
def client(tiny):
    yield tiny.cluster.client
    tiny.cluster.client.cancel_many(all=True)


def saying(client, text, prompt, **extra):
    """Input for which the model writes this text, and then ends."""
    tokens = [*client.tokenize(prompt=text).token_ids, 2]
    return prompt | {
        "extra": {"say": tokens, "after": client.tokenize(**prompt).count} | extra,
        "max_new_tokens": len(tokens),
    }


def run(client, given):
    return finished(client, client.submit("generation", given))


def calls_of(job):
    return [(each.function.name, json.loads(each.function.arguments)) for each in job.result.outputs[0].tool_calls]


def test_jobs_with_different_adapters_share_a_batch_and_each_equals_peft(tiny, client):
    given = {"token_ids": PROMPT, "max_new_tokens": 20, "logprobs": 0}
    jobs = submit_all(client, {name: given | {"adapter": name} for name in tiny.models})
    outputs = {name: finished(client, job).result.outputs[0] for name, job in jobs.items()}
    assert len({output.text for output in outputs.values()}) == 3
    for name, output in outputs.items():
        assert output.token_ids == greedy(PROMPT, tiny.models[name], max_new_tokens=20)
        rows = log_probabilities(PROMPT + output.token_ids, tiny.models[name])[len(PROMPT) - 1 : -1]
        assert [token.logprob for token in output.tokens] == pytest.approx(rows.amax(1).tolist(), abs=1e-3)


def test_the_prefix_cache_serves_a_tenant_and_is_not_shared(tiny, client):
    def cached():
        return client.workers()[0].engine["cached_prompt_tokens"]

    before, prompt = cached(), list(range(100, 1000))
    run(client, {"token_ids": prompt, "max_new_tokens": 1})
    with tiny.cluster.client_with(tiny.cluster.new_key("other")) as other:
        run(other, {"token_ids": prompt, "max_new_tokens": 1})
    run(client, {"token_ids": prompt[:330], "max_new_tokens": 1})
    assert until(lambda: cached() - before) == 320


def test_reasoning_and_tool_calls_are_parsed_as_they_stream(client):
    calls = [("weather", {"city": "Nîmes"}), ("tide", {"hour": 6, "note": "at the old light 🦉 " * 12})]
    text = f"<think>I need the weather.</think>Let me look.{call(*calls[0])}\n{call(*calls[1])}"
    events = list(client.stream(client.submit("generation", saying(client, text, CHAT))))
    job = check_stream(events)
    [output] = job.result.outputs
    assert (output.reasoning, output.text, output.finish_reason) == ("I need the weather.", "Let me look.", "tool_call")
    assert calls_of(job) == calls
    assert len({each.id for each in output.tool_calls}) == 2
    assert sum(bool(delta.tool_calls) for event in events for delta in event.deltas) > 2

    turn = {"role": "assistant", "tool_calls": [each.model_dump() for each in output.tool_calls]}
    answer = {"role": "tool", "tool_call_id": output.tool_calls[0].id, "content": "Sunny"}
    following = CHAT | {"messages": [*QUESTION, turn, answer]}
    assert '{"name": "weather", "arguments": {"city": "Nîmes"}}' in client.tokenize(**following).text
    assert run(client, saying(client, "</think>It is sunny.", following)).result.outputs[0].finish_reason == "eos"


@pytest.mark.parametrize("choice", ["required", {"function": {"name": "tide"}}], ids=["required", "named"])
def test_a_demanded_call_is_made_and_fits_its_schema(client, choice):
    job = run(client, CHAT | NO_THINKING | {"tool_choice": choice, "seed": 1, "logit_bias": {"2": 50}})
    assert [name for name, _ in calls_of(job)] == ["tide"] or (choice == "required" and calls_of(job))
    for name, arguments in calls_of(job):
        jsonschema.validate(arguments, {"weather": CITY, "tide": HOUR}[name])
    assert (job.text, job.result.outputs[0].finish_reason, job.warnings) == ("", "tool_call", [])


def test_a_forced_call_that_misses_its_schema_says_where(client):
    tags = {"type": "array", "items": {"pattern": "^a$"}, "minItems": 2, "maxItems": 2, "uniqueItems": True}
    tool = {"function": {"name": "label", "parameters": {"properties": {"tags": tags}, "required": ["tags"]}}}
    forced = {"tools": [tool], "tool_choice": {"function": {"name": "label"}}, "logit_bias": {"2": 50}}
    job = run(client, CHAT | NO_THINKING | forced)
    assert calls_of(job) == [("label", {"tags": ["a", "a"]})]
    assert [warning.code for warning in job.warnings] == ["schema_not_met"]
    assert "a call of 'label' in the output, at $.tags" in job.warnings[0].message


def test_with_tool_choice_none_a_call_stays_text(client):
    text = call("tide", {"hour": 1})
    [output] = run(client, saying(client, text, CHAT | NO_THINKING) | {"tool_choice": "none"}).result.outputs
    assert (output.text, output.tool_calls, output.finish_reason) == (text, None, "eos")


def test_a_call_that_is_cut_short_says_so(client):
    given = saying(client, call("tide", {"note": "a b c d e f g h i j k l m n o p"}), CHAT | NO_THINKING)
    job = run(client, given | {"max_new_tokens": 28})
    assert (job.result.outputs[0].finish_reason, job.warnings[0].code) == ("length", "structure_cut_short")


def test_a_structure_starts_when_the_reasoning_ends(client):
    structured = {"structured": {"choice": ["yes", "no"]}}
    given = saying(client, "<think>Hmm, maybe.</think>", {"messages": QUESTION}) | structured | {"max_new_tokens": 20}
    [output] = run(client, given).result.outputs
    assert (output.reasoning, output.text in ("yes", "no")) == ("Hmm, maybe.", True)
    assert run(client, {"prompt": "A plain prompt is not parsed"} | structured).text in ("yes", "no")


def test_beside_a_structure_the_model_may_still_call_a_tool(client):
    structured = {"structured": {"choice": ["yes", "no"]}}
    assert run(client, saying(client, "no", CHAT | NO_THINKING) | structured).text == "no"
    job = run(client, saying(client, call("tide", {"hour": 1}), CHAT | NO_THINKING) | structured)
    assert calls_of(job) == [("tide", {"hour": 1})]


def test_the_operators_stopping_rule_and_output_parser(client):
    [output] = run(client, saying(client, "One. Two. Three.", {"prompt": "a"}, sentences=2)).result.outputs
    assert (output.text, output.finish_reason, output.parsed) == ("One. Two.", "stop", None)
    [output] = run(client, saying(client, '{"a": [1]}', {"prompt": "a"}, parse=True) | {"echo": True}).result.outputs
    assert output.parsed == {"value": {"a": [1]}}
    job = run(client, saying(client, "{oops", {"prompt": "a"}, parse=True))
    assert (job.text, job.result.outputs[0].parsed, job.warnings[0].code) == (
        "{oops",
        {"value": None},
        "output_not_parsed",
    )


@pytest.mark.parametrize(
    ("given", "param", "reason"),
    [
        ({"extra": {"say": ["hello"]}}, "extra", "say must be a list of token ids"),
        ({"adapter": "smal"}, "adapter", "Did you mean 'small'?"),
        ({"prompt": "word " * 101, "prompt_logprobs": 0}, "prompt_logprobs", "up to 100 tokens"),
        (
            {
                "apply_chat_template": True,
                "tools": [{"function": {"name": "f", "strict": True, "parameters": {"type": "x"}}}],
            },
            "tools.0.function.parameters",
            "type must be one of",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(client, given, param, reason):
    error = refusal(client, **{"prompt": "a"} | given)
    assert (error.param, reason in error.message) == (f"input.{param}", True), error.message


def test_the_command_prints_reasoning_to_stderr_and_calls_as_json(tiny, client):
    given = saying(client, f"<think>Hmm.</think>Look.{call('tide', {'hour': 1})}", CHAT)
    settings = [f"--set={name}={json.dumps(given[name])}" for name in ("tools", "extra")]
    status, printed, notes = stoker(tiny.cluster, "generate", QUESTION[0]["content"], *settings)
    text, made = printed.splitlines()
    assert (status, text, json.loads(made)["function"]["name"], "Hmm.\n" in notes) == (0, "Look.", "tide", True)


@pytest.mark.timeout(240)
def test_all_of_these_resume_in_another_attempt(tiny, client):
    """The worker is frozen until its leases lapse, and then claims the jobs anew. That saves starting an engine."""
    words = "one two. " * 70
    inputs = {
        "adapter": {"token_ids": PROMPT, "adapter": "large", "max_new_tokens": 210, "ignore_eos": True},
        "in the reasoning": saying(client, f"<think>{words}</think>Done.{call('tide', {'hour': 1})}", CHAT),
        "in a call": saying(client, call("tide", {"note": words}), CHAT | NO_THINKING),
        "stopping rule": saying(client, words, {"prompt": "a"}, sentences=65),
        "output parser": saying(client, json.dumps([words]), {"prompt": "a"}, parse=True),
    }
    # So that both runs find the prompts cached, whichever tests came before.
    for name in ("in the reasoning", "in a call"):
        client.run("generation", inputs[name] | {"max_new_tokens": 1})
    undisturbed = {name: finished(client, job) for name, job in submit_all(client, inputs).items()}
    jobs = submit_all(client, inputs)
    with followed(client, jobs, tokens=30) as streams:
        with frozen(tiny.cluster.workers[0]):
            until(lambda: {client.get(job).status for job in jobs.values()} == {"queued"})
        streams = {name: stream.result() for name, stream in streams.items()}

    no_ids = {"outputs": {"__all__": {"tool_calls": {"__all__": {"id"}}}}}
    for name, events in streams.items():
        job = check_stream(events)
        assert (job.attempt, job.warnings, rewinds(events)) == (2, [], 0)
        assert job.result.model_dump(exclude=no_ids) == undisturbed[name].result.model_dump(exclude=no_ids)
    events = streams["in a call"]
    before = folded(events[: max(at for at, event in enumerate(events) if event.type == "started")])
    ids = {each.id for event in events for delta in event.deltas for each in delta.tool_calls or []}
    assert ids == {before["outputs"][0]["tool_calls"][0]["id"]}


def test_openais_sdk_gets_tool_calls_whole_or_streamed_and_can_answer_them(tiny, client):
    calls = [("weather", {"city": "Nîmes"}), ("tide", {"hour": 6})]
    own = saying(client, "<think>Both.</think>" + "".join(call(*each) for each in calls), CHAT)
    asked = CHAT | {"model": "tiny", "temperature": 0, "max_tokens": own["max_new_tokens"]}
    chat, extra = openai_client(tiny.cluster).chat.completions, {"extra_body": {"extra": own["extra"]}}
    with chat.stream(**asked, **extra) as stream:
        choices = [stream.get_final_completion().choices[0], chat.create(**asked, **extra).choices[0]]
    for choice in choices:
        assert [(c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls] == calls
        assert (choice.finish_reason, choice.message.role, choice.message.reasoning) == (
            "tool_calls",
            "assistant",
            "Both.",
        )
        answers = [{"role": "tool", "tool_call_id": c.id, "content": "Fine."} for c in choice.message.tool_calls]
        assert chat.create(**asked | {"messages": [*QUESTION, choice.message, *answers], "max_tokens": 1}).choices
    assert len(chat.create(**asked, **extra, parallel_tool_calls=False).choices[0].message.tool_calls) == 1


def test_tgis_adapter_id_picks_the_adapter(tiny, client):
    made = hub_client(tiny.cluster).text_generation("The sea", adapter_id="small", max_new_tokens=8, details=True)
    expected = greedy(client.tokenize(prompt="The sea").token_ids, tiny.models["small"], max_new_tokens=8)
    assert [token.id for token in made.details.tokens] == expected
