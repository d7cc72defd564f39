"""Each family through the API and a real worker, from a checkpoint with random weights and no parser in its config."""

import base64
import io
import json

import jsonschema
import pytest
import torch
from PIL import Image

from tests.support.cluster import Cluster, kill
from tests.workers.families.checkpoints import WINDOW, save_checkpoint
from tests.workers.families.conversations import ANSWERING, CALLING, CALLS, QUESTION, SCHEMAS, TOOLS, reasoning_of
from tests.workers.text.support import finished, greedy
from tests.workers.text.tiny import tiny_config

pytestmark = pytest.mark.model

PARSERS = {
    "qwen2.5": ("hermes", None),
    "qwen3": ("hermes", "qwen3"),
    "llama3": ("llama3_json", None),
    "gemma3": ("llama3_json", None),
    "mistral": ("mistral", "mistral"),
    "gpt-oss": ("openai", "openai_gptoss"),
}
BOS = {"llama3": "<|begin_of_text|>", "gemma3": "<bos>", "mistral": "<s>"}
CHAT = {"messages": [{"role": "developer", "content": "Be brief."}, QUESTION]}


@pytest.fixture(scope="module")
def service(servers, forks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    small = {"max_model_len": 2048, "max_num_seqs": 16, "max_num_batched_tokens": 2048}
    models = {
        name: tiny_config(folder / name, small, logits_processors=["tests.workers.text.tiny:say"]) for name in PARSERS
    }
    # The hub is off in these workers, so a parser that downloads anything fails as it would on a closed host.
    with Cluster(servers, folder, forks=forks, models=models) as cluster:
        yield cluster.start(workers=())


@pytest.fixture(scope="module")
def model(request, service):
    """A family's checkpoint and its worker, which is the only one while its tests run."""
    name = request.param
    reference = save_checkpoint(service.folder / name, name)
    worker = service.start_worker(name)
    yield Model(name, service, reference, service.folder / f"{worker.name}.log")
    kill(worker)


class Model:
    def __init__(self, name, cluster, reference, log):
        self.name, self.client, self.reference, self.log = name, cluster.client, reference, log
        self.folder = cluster.folder / name

    def tokenize(self, **request):
        return self.client.tokenize(model=self.name, **request)

    def run(self, job):
        return finished(self.client, self.client.submit("generation", job, model=self.name))

    def say(self, text, prompt, **options):
        """The output of a job in which the model writes this text, as far as any structure lets it."""
        tokens = self.tokenize(prompt=text, add_special_tokens=False).token_ids
        extra = {"say": tokens, "after": self.tokenize(**prompt).count}
        job = self.run(prompt | {"extra": extra, "max_new_tokens": len(tokens) + 120} | options)
        assert job.warnings == []
        return job.result.outputs[0]


def calls_of(output):
    return [(call.function.name, json.loads(call.function.arguments)) for call in output.tool_calls or []]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("model", PARSERS, indirect=True, scope="module")


def test_the_parsers_are_chosen_logged_and_shown(model):
    [limits] = [each.limits for each in model.client.models() if each.id == model.name]
    assert (limits.tool_parser, limits.reasoning_parser) == PARSERS[model.name]
    assert f"parsing tools with {limits.tool_parser}" in model.log.read_text()


def test_a_prompt_has_one_bos_and_greedy_output_equals_transformers(model):
    for prompt in (CHAT, {"prompt": "The tide"}):
        tokenized = model.tokenize(**prompt)
        if model.name in BOS:
            assert [at for at, token in enumerate(tokenized.tokens) if token.text == BOS[model.name]] == [0]
        result = model.run(prompt | {"max_new_tokens": WINDOW + 4, "ignore_eos": True}).result
        expected = greedy(tokenized.token_ids, model.reference, max_new_tokens=WINDOW + 4, eos_token_id=None)
        assert (result.outputs[0].token_ids, result.usage.prompt_tokens) == (expected, tokenized.count)
    if model.name == "gemma3":
        check_that_gemma_sees_an_image(model)


def check_that_gemma_sees_an_image(model):
    from transformers import AutoProcessor

    picture, file = Image.effect_mandelbrot((28, 28), (-2, -1, 1, 1), 20).convert("RGB"), io.BytesIO()
    picture.save(file, "png")
    url, words = (
        f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}",
        {"type": "text", "text": "What?"},
    )
    messages = [{"role": "user", "content": [{"type": "image", "url": url}, words]}]
    result = model.run({"messages": messages, "max_new_tokens": 8, "ignore_eos": True}).result
    inputs = AutoProcessor.from_pretrained(model.folder).apply_chat_template(
        messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )
    assert result.usage.prompt_tokens == inputs["input_ids"].shape[1]
    expected = model.reference.generate(**inputs, max_new_tokens=8, do_sample=False, eos_token_id=None)
    assert result.outputs[0].token_ids == expected[0, -8:].tolist()


def test_a_beam_search_longer_than_a_sliding_window_equals_transformers(model):
    prompt, length = torch.tensor([model.tokenize(**CHAT).token_ids]), WINDOW + 4
    search = {"num_beams": 3, "num_return_sequences": 3, "max_new_tokens": length}
    job = model.client.run("beam", CHAT | search | {"ignore_eos": True}, model=model.name)
    expected = model.reference.generate(prompt, attention_mask=torch.ones_like(prompt), eos_token_id=None, **search)
    assert [beam.token_ids for beam in job.result.outputs] == expected[:, -length:].tolist()


def test_the_model_calls_tools_and_answers_from_their_results(model):
    output = model.say(CALLING[model.name], CHAT | {"tools": TOOLS})
    assert (calls_of(output), output.finish_reason) == (CALLS, "tool_call")
    assert (output.text.strip(), output.reasoning) == ("", reasoning_of(model.name))

    turn = {"role": "assistant", "content": output.text, "reasoning": output.reasoning}
    turn["tool_calls"] = [call.model_dump() for call in output.tool_calls]
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": result}
        for call, result in zip(output.tool_calls, ["Sunny", "Rising"], strict=True)
    ]
    following = {"messages": [*CHAT["messages"], turn, *results], "tools": TOOLS}
    prompt = model.tokenize(**following).text
    assert [word for word in ("Be brief.", '"hour": 6', "Sunny", "Rising") if word not in prompt] == []
    output = model.say(ANSWERING[model.name].format("Yes, at six."), following)
    assert (output.text, output.reasoning) == ("Yes, at six.", reasoning_of(model.name))
    assert (output.tool_calls, output.finish_reason) == (None, "eos")


@pytest.mark.parametrize("choice", ["required", {"function": {"name": "tide"}}], ids=["required", "named"])
def test_a_demanded_call_is_made_by_a_model_that_would_rather_answer(model, choice):
    script = ANSWERING[model.name].format("")
    end = model.tokenize(prompt=script).token_ids[-1]
    output = model.say(script, CHAT | {"tools": TOOLS}, tool_choice=choice, logit_bias={str(end): 50})
    assert calls_of(output)
    for name, arguments in calls_of(output):
        assert name == "tide" or choice == "required"
        jsonschema.validate(arguments, SCHEMAS[name])


def test_a_structure_holds_the_answer_and_leaves_reasoning_and_calls_free(model):
    structured = {"choice": ["yes", "no"]}
    output = model.say(ANSWERING[model.name].format("maybe"), CHAT, structured=structured)
    assert (output.text in ("yes", "no"), output.reasoning) == (True, reasoning_of(model.name))
    output = model.say(ANSWERING[model.name].format("no"), CHAT | {"tools": TOOLS}, structured=structured)
    assert (output.text, output.tool_calls) == ("no", None)
