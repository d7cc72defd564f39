"""What needs a tokenizer but no engine: chat templates, the grammar compiler, and the checks of a model's config."""

import asyncio
import json

import pytest

from stoker_schemas.chat_template import ChatTemplate
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.errors import Failure
from stoker_schemas.model_config import ModelConfig
from stoker_schemas.tokenize import TokenizeRequest
from stoker_workers.text import adapters
from stoker_workers.text.grammars import Grammars
from stoker_workers.text.parsing import Parsers
from stoker_workers.text.plugins import Plugins
from stoker_workers.text.vocabulary import Vocabulary
from tests.workers.text.tiny import WIDTH, tiny_adapter, tiny_model

pytestmark = pytest.mark.slow

TEMPLATE = """{{ bos_token }}{{ strftime_now("%Y") | length }}{{ tools | tojson(indent=1) }}
{% for message in messages %}
    {% if message.name == "Eve" %}{{ raise_exception("No Eves.") }}{% endif %}
    {% if message.role == "system" %}{{ message.content }}{% continue %}{% endif %}
    {%- generation -%} [{{ message.content | FILTER }}] {% endgeneration %}
{% endfor %}{{ mood }}{{ add_generation_prompt }}"""


@pytest.mark.parametrize("going_on", [False, True])
@pytest.mark.parametrize("text_filter", ["trim", "string"])
def test_a_template_renders_as_in_transformers(vocabulary, text_filter, going_on):
    source = TEMPLATE.replace("FILTER", text_filter)
    messages = [{"role": role, "content": "<é> {{ 1 }} "} for role in ("system", "user", "assistant")]
    tools = [{"type": "function", "function": {"name": "f", "description": "<ü>", "parameters": {"z": 1, "a": 2}}}]
    given = TokenizeRequest(
        messages=messages, tools=tools, continue_final_message=going_on, chat_template_kwargs={"mood": "calm"}
    )
    assert vocabulary.template.model_copy(update={"source": source}).render(
        given
    ) == vocabulary.tokenizer.apply_chat_template(
        messages,
        tools,
        chat_template=source,
        tokenize=False,
        mood="calm",
        continue_final_message=going_on,
        add_generation_prompt=not going_on,
    )


def test_a_templates_refusal_is_passed_on():
    with pytest.raises(Failure, match=r"input\.messages: .* No Eves\."):
        ChatTemplate(source=TEMPLATE.replace("FILTER", "trim")).render(
            TokenizeRequest(messages=[{"role": "user", "name": "Eve", "content": "a"}])
        )


async def test_a_structure_that_compiles_for_too_long_is_refused_and_the_next_one_is_not(vocabulary):
    grammars = Grammars(vocabulary.tokenizer, 49_152, seconds=3)
    slow = {"type": "or", "elements": [{"type": "regex", "pattern": f"[^{size}]{{99}}"} for size in range(100, 1000)]}
    try:
        abandoned = asyncio.create_task(grammars.checked({"type": "regex", "pattern": "(a"}, "first"))
        await asyncio.sleep(0)
        abandoned.cancel()
        with pytest.raises(Failure, match="did not compile within 3 s"):
            await grammars.checked(slow, "second")
        compiled = await grammars.checked({"type": "regex", "pattern": "a"}, "third")
        assert json.loads(compiled.text)["format"]["pattern"] == "a"
    finally:
        await grammars.close()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("start-up")
    tiny_adapter(tiny_model(folder / "model"), folder / "adapter", 20)
    return folder


def test_an_adapter_sets_the_engines_rank_and_must_fit_the_model(folder):
    found = adapters.read_adapter(str(folder / "adapter"), print)
    ranks = [adapters.engine_arguments([rank], {}, on_gpu=False)["max_lora_rank"] for rank in (found.rank, 33)]
    assert (ranks, adapters.engine_arguments([], {}, on_gpu=True)) == ([32, 64], {})
    adapters.check_fit(found, WIDTH)
    with pytest.raises(ValueError, match="It is for a hidden size of 64"):
        adapters.check_fit(found, 576)


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({}, "no adapter_config.json"),
        ({"adapter_config.json": '{"peft_type": "PROMPT_TUNING"}'}, "only LoRA"),
        ({"adapter_config.json": '{"r": 1024}'}, "rank is 1024"),
        ({"adapter_config.json": '{"r": 8}', "adapter_model.safetensors": "version https://git-lfs"}, "header"),
    ],
)
def test_a_broken_adapter_is_explained(tmp_path, files, reason):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(Exception, match=reason):
        adapters.read_adapter(str(tmp_path), print)


@pytest.mark.parametrize(
    ("setting", "reason"),
    [({"tool_parser": "hermez"}, "Did you mean 'hermes'"), ({"reasoning_parser": "mistral"}, "do not fit this model")],
)
def test_a_parser_that_cannot_work_is_refused(folder, setting, reason):
    with pytest.raises(ConfigError, match=reason):
        Parsers(ModelConfig(source="a", **setting), Vocabulary(folder / "model"))


def test_a_broken_template_is_refused(folder):
    with pytest.raises(ConfigError, match="error on line 2"):
        Vocabulary(folder / "model", chat_template="a\n{% for %}")


@pytest.mark.parametrize("path", ["nowhere:rule", "json:nothing", "math:pi"])
def test_a_plugin_that_cannot_be_used_is_refused(path):
    with pytest.raises(ConfigError, match=path):
        Plugins(ModelConfig(source="a", stopping_rules=[path]))
