"""Each model's need follows from its checkpoint and its settings."""

import json
import re

import pytest

from stoker_schemas.model_config import ModelConfig
from stoker_workers.memory.need import GIB, Device
from stoker_workers.memory.survey import survey
from tests.support.models import SMOLLM
from tests.workers.hosts.shapes import write_header

CARDS = [Device(name, 24, 22.8) for name in "0123"]
LLAMA = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 8,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 32_000,
    "max_position_embeddings": 131_072,
}
# Keys and values of two heads of 128, in 16 bits, in each of 8 layers.
TOKEN_GIB = 2 * 2 * 128 * 2 * 8 / GIB
ONE_GIB = {"mlp.weight": ("BF16", (2**14, 2**15))}


@pytest.fixture
def need_of(tmp_path):
    def estimate(config=(), tensors=ONE_GIB, task="text", settings=(), **engine):
        (tmp_path / "config.json").write_text(json.dumps(LLAMA | dict(config)))
        write_header(tmp_path / "model.safetensors", tensors)
        found = survey(ModelConfig(source=str(tmp_path), task=task, engine=engine, **dict(settings)), CARDS)
        assert found.error is None
        return found.need

    return estimate


@pytest.mark.parametrize(
    ("stored", "engine", "gib"),
    [
        ("BF16", {}, 1),
        ("F32", {}, 1),
        ("BF16", {"dtype": "float32"}, 2),
        ("U8", {}, 0.5),
        ("BF16", {"quantization": "fp8"}, 0.5),
        ("BF16", {"tensor_parallel_size": 2, "pipeline_parallel_size": 2}, 0.25),
        ("BF16", {"data_parallel_size": 2}, 1),
        ("BF16", {"cpu_offload_gb": 0.25}, 0.75),
    ],
)
def test_weights_count_as_they_are_loaded(need_of, stored, engine, gib):
    assert need_of(tensors={"mlp.weight": (stored, (2**14, 2**15))}, **engine).weights == gib


def test_gemma_is_widened_on_a_card_without_bfloat16(need_of, tmp_path):
    assert need_of({"model_type": "gemma2"}).weights == 1
    turing = CARDS[0]._replace(has_bfloat16=False)
    assert survey(ModelConfig(source=str(tmp_path)), [turing]).need.weights == 2


def test_a_tied_head_and_a_second_format_are_not_counted(need_of, tmp_path):
    write_header(tmp_path / "consolidated.safetensors", ONE_GIB)
    tensors = dict.fromkeys(["model.embed_tokens.weight", "lm_head.weight"], ONE_GIB["mlp.weight"])
    assert need_of({"tie_word_embeddings": True}, tensors).weights == 1


def test_pickled_weights_count_by_their_size(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | {"torch_dtype": "float32"}))
    with (tmp_path / "pytorch_model.bin").open("wb") as file:
        file.truncate(GIB)
    assert survey(ModelConfig(source=str(tmp_path)), CARDS).need.weights == 0.5


def test_adapters_and_a_draft_model_count(need_of, tmp_path):
    (tmp_path / "lora").mkdir()
    (tmp_path / "lora/adapter_config.json").write_text('{"r": 64}')
    adapters = dict.fromkeys("ab", str(tmp_path / "lora")) | {"broken": str(tmp_path / "missing")}
    # Two slots and three spare ones, each of 11,776 values for a rank and a layer, twice.
    assert need_of(settings={"adapters": adapters}).weights == 1 + 5 * 64 * 8 * (2 * 11_776) * 2 / GIB
    assert need_of(speculative_config={"model": str(tmp_path)}).weights == 2


@pytest.mark.parametrize(
    ("config", "engine", "tokens"),
    [
        ({}, {}, 8448),
        ({"max_position_embeddings": 2048}, {}, 2304),
        ({}, {"max_model_len": 65_536}, 65_792),
        ({}, {"kv_cache_dtype": "fp8"}, 4224),
        ({}, {"tensor_parallel_size": 4}, 4224),
        ({}, {"kv_cache_memory_bytes": GIB}, 1 / TOKEN_GIB),
        ({"sliding_window": 128, "layer_types": ["sliding_attention", "full_attention"] * 4}, {}, (8448 + 4224) / 2),
        ({"sliding_window": 128, "use_sliding_window": False}, {}, 8448),
        ({"hidden_size": 64, "text_config": {"hidden_size": 2048}}, {}, 16_896),
    ],
)
def test_the_least_cache_holds_one_context_and_vllms_own_block(need_of, config, engine, tokens):
    assert need_of(config, **engine).cache == pytest.approx(tokens * TOKEN_GIB)


def test_room_is_kept_for_our_rules_and_for_scoring_prompts(need_of):
    assert need_of().sampling == 0.25 + 256 * 32_000 * 4 / GIB
    assert need_of({"vocab_size": 262_144}).sampling == 1
    assert need_of({"vocab_size": 262_144}, settings={"max_scored_tokens": 0}).sampling == 0.5


@pytest.mark.parametrize(("drafts", "in_float32"), [(1, 0.5), (5, 1)])
def test_room_is_kept_for_the_logits_of_draft_tokens(need_of, drafts, in_float32):
    lookup = {"method": "ngram", "num_speculative_tokens": drafts}
    need = need_of({"vocab_size": 262_144}, settings={"max_scored_tokens": 0}, speculative_config=lookup)
    assert need.sampling == 0.25 + in_float32 + drafts * 256 * 262_144 * 2 / GIB


def test_every_kind_of_parallelism_takes_cards(need_of):
    assert need_of(data_parallel_size=2, tensor_parallel_size=2).cards == 4


def test_a_decoder_that_embeds_needs_a_cache(need_of):
    assert need_of(task="embed").cache == pytest.approx(8448 * TOKEN_GIB)


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("config.json", "{", "config.json .* cannot be read"),
        ("config.json", "{}", "has no hidden_size"),
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1", "is not a whole safetensors file"),
    ],
)
def test_a_checkpoint_that_cannot_be_read_says_why(need_of, tmp_path, file, content, words):
    need_of()
    (tmp_path / file).write_text(content)
    found = survey(ModelConfig(source=str(tmp_path)), CARDS)
    assert not found.need.known
    assert re.search(words, found.error)


def test_a_model_on_the_hub_is_sized_without_fetching_its_weights(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    found = survey(ModelConfig(source=SMOLLM), CARDS)
    assert found.need.weights * GIB == found.download_bytes == 2 * 134_515_008
    assert not list(tmp_path.rglob("*.safetensors"))
