"""Which of a checkpoint's files are downloaded and read."""

import pytest
from huggingface_hub.utils import filter_repo_objects

from stoker_schemas.model_config import ModelConfig
from stoker_schemas.tokenize import TokenizeRequest
from stoker_workers import weights
from stoker_workers.hub import Listing
from stoker_workers.text.checkpoint import format_arguments
from stoker_workers.text.vocabulary import Vocabulary
from tests.workers.families.checkpoints import save_tekken
from tests.workers.families.conversations import QUESTION, TOOLS

SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
MISTRALS_OWN = ["consolidated.safetensors", "params.json", "tekken.json"]
BOTH_FORMATS = [*MISTRALS_OWN, *SHARDS, "config.json", "tokenizer.json"]


@pytest.mark.parametrize(
    ("loaded", "others"),
    [
        (SHARDS, BOTH_FORMATS),
        (["consolidated.safetensors"], MISTRALS_OWN),
        (["consolidated.safetensors"], [*MISTRALS_OWN, *SHARDS, "config.json"]),
        (["model.safetensors"], ["model.fp32-00001-of-00002.safetensors", "pytorch_model.bin"]),
        (["model.fp16.safetensors"], ["model.fp32.safetensors"]),
        (["pytorch_model.bin"], ["pytorch_model.fp32.bin", "training_args.bin", "openvino_model.bin"]),
        (["adapter_model.bin"], ["training_args.bin", "optimizer.bin"]),
        (["model.safetensors-00001-of-00001.safetensors", "mtp.safetensors"], []),
        ([], ["README.md"]),
    ],
)
def test_one_set_of_weights_is_chosen(loaded, others):
    assert weights.weight_files({*loaded, *others}) == loaded


@pytest.mark.parametrize(
    ("engine", "expected"), [({}, SHARDS), ({"load_format": "mistral"}, ["consolidated.safetensors"])]
)
def test_only_that_set_is_downloaded(monkeypatch, tmp_path, engine, expected):
    repository, downloaded = [*BOTH_FORMATS, "original/model.safetensors"], []

    def snapshot_download(_source, allow_patterns, ignore_patterns, **_):
        downloaded.extend(
            filter_repo_objects(repository, allow_patterns=allow_patterns, ignore_patterns=ignore_patterns)
        )
        return tmp_path

    monkeypatch.setattr(weights, "snapshot_download", snapshot_download)
    monkeypatch.setattr(weights, "cached_listing", lambda *_: Listing("commit", repository))
    weights.fetch(ModelConfig(source="mistralai/any", engine=engine), print)
    assert downloaded == ["params.json", "tekken.json", "config.json", "tokenizer.json", *expected]


@pytest.mark.parametrize(
    ("names", "engine", "file_format"),
    [
        (BOTH_FORMATS, {}, "hf"),
        (BOTH_FORMATS, {"config_format": "mistral"}, "mistral"),
        (MISTRALS_OWN, {}, "mistral"),
        ([*SHARDS, "config.json", "tokenizer.json"], {}, None),
    ],
)
def test_the_engine_reads_config_weights_and_tokenizer_in_one_format(tmp_path, names, engine, file_format):
    for name in names:
        (tmp_path / name).touch()
    arguments = format_arguments(tmp_path, ModelConfig(source="a", engine=engine))
    assert {arguments.get(name) for name in ("config_format", "load_format", "tokenizer_mode")} == {file_format}


@pytest.mark.slow
@pytest.mark.parametrize("version", [3, 13])
def test_with_only_tekken_json_the_tokens_are_those_of_mistrals_library(tmp_path, version):
    from mistral_common.protocol.instruct.request import ChatCompletionRequest
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    save_tekken(tmp_path, version)
    ours, theirs = Vocabulary(tmp_path), MistralTokenizer.from_file(tmp_path / "tekken.json")
    call = {"id": "abcdefghi", "type": "function", "function": {"name": "tide", "arguments": '{"hour": 6}'}}
    messages = [
        {"role": "system", "content": "Be brief."},
        QUESTION,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "abcdefghi", "content": "Rising"},
    ]
    tools = [{"type": "function", "function": tool["function"] | {"description": "Looks."}} for tool in TOOLS]
    text = ours.template.render(TokenizeRequest(messages=messages, tools=tools))
    expected = theirs.encode_chat_completion(ChatCompletionRequest.from_openai(messages, tools)).tokens
    assert ours.backend.encode(text, add_special_tokens=False).ids == expected
    plain = theirs.instruct_tokenizer.tokenizer.encode("The tide", bos=True, eos=False)
    assert (ours.backend.encode("The tide").ids, ours.eos) == (plain, [2])
