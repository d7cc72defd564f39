"""Finding a GGUF file, reading its header, and rebuilding its tokenizer."""

import gguf
import pytest
import sentencepiece

from stoker_schemas.config_loader import ConfigError, load_settings
from stoker_schemas.model_config import ModelConfig
from stoker_workers.gguf import files, tokenizer
from stoker_workers.gguf.header import read_header
from stoker_workers.gguf.slots import Slots
from stoker_workers.gguf.split_characters import left_out
from tests.support.gguf_files import write_lora

PARTS = [f"Q8_0/m-Q8_0-0000{number}-of-00002.gguf" for number in (1, 2)]
REPOSITORY = [
    "README.md",
    "m-Q4_K_M.gguf",
    "m-IQ4_K_M.gguf",
    "m-UD-Q4_K_M.gguf",
    "mmproj-f16.gguf",
    "m.BF16.gguf",
    *PARTS,
]


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [("q4_k_m", ["m-Q4_K_M.gguf"]), ("Q8_0", PARTS), (PARTS[1], PARTS), ("m.BF16.gguf", ["m.BF16.gguf"])],
)
def test_a_quantization_or_a_name_picks_one_model_with_all_its_parts(wanted, expected):
    assert files.choose(REPOSITORY, wanted, "a/b") == expected


def test_a_missing_quantization_lists_those_that_there_are():
    with pytest.raises(ConfigError, match=r"a/b:F16 matches no file. The repository has Q8_0/m-Q8_0.gguf, m-IQ4"):
        files.choose(REPOSITORY, "F16", "a/b:F16")


def test_a_repositorys_file_is_downloaded_alone_and_its_revision_names_it(monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr("stoker_workers.memory.checkpoint.cached_listing", lambda *_: ("abc", REPOSITORY))
    monkeypatch.setattr(
        files.weights, "download", lambda config, names, *_: asked.append((config.source, names)) or tmp_path / "abc"
    )
    assert files.fetch("a/b:Q4_K_M", None, print) == (tmp_path / "abc/m-Q4_K_M.gguf", "abc:m-Q4_K_M")
    assert asked == [("a/b", ["m-Q4_K_M.gguf"])]


def test_the_source_decides_the_engine(tmp_path):
    (tmp_path / "m.gguf").touch()
    (file := tmp_path / "stoker.toml").write_text('[models.a]\nsource = "m.gguf"')
    assert load_settings(file).models["a"].source == str(tmp_path / "m.gguf")
    engines = [ModelConfig(source=source).spec.uses_vllm for source in ("a/b", "a/b-GGUF:Q8_0", "/m.GGUF")]
    assert engines == [True, False, False]
    for wrong in ({"task": "whisper"}, {"tool_parser": "hermes"}):
        with pytest.raises(ValueError, match="GGUF"):
            ModelConfig(source="/m.gguf", **wrong)


def test_the_header_is_what_llama_cpps_library_reads_and_a_bad_file_is_explained(tmp_path):
    file = write_lora(tmp_path / "a.gguf", 8)
    theirs = {name: field.contents() for name, field in gguf.GGUFReader(file).fields.items() if name[:5] != "GGUF."}
    assert read_header(file) == theirs
    for content, reason in [(file.read_bytes()[:60], "cut off or damaged"), (b"version https://git-lfs", "not a GGUF")]:
        file.write_bytes(content)
        with pytest.raises(ConfigError, match=reason):
            read_header(file)


@pytest.mark.parametrize(("kind", "name"), [("bpe", "llama"), ("unigram", "t5")])
def test_sentencepiece_tokenizers_agree_with_their_library(tmp_path, kind, name):
    lines = tokenizer.__doc__.split("\n") + [tokenizer.SAMPLE, "the keeper lit the lamp", "the ships came home"] * 3
    options = {"byte_fallback": True, "remove_extra_whitespaces": False} if kind == "bpe" else {}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_prefix=tmp_path / "own",
        model_type=kind,
        vocab_size=400,
        hard_vocab_limit=False,
        normalization_rule_name="identity",
        minloglevel=2,
        **options,
    )
    theirs = sentencepiece.SentencePieceProcessor(str(tmp_path / "own.model"))
    ids = range(len(theirs))
    fields = {"model": name, "tokens": [*map(theirs.id_to_piece, ids)], "scores": [*map(theirs.get_score, ids)]}
    sample = theirs.encode(tokenizer.SAMPLE)
    ours, _ = tokenizer.build(fields | {"token_type": [2, 3, 3]}, sample, [1, *sample])
    text = "the keeper came home" + " 🦀" * (kind == "bpe")
    assert ours.encode(text).ids == [1, *theirs.encode(text)]
    assert ours.decode(ours.encode(text).ids) == text
    if kind == "bpe":
        *start, last = theirs.encode("🦀")[-4:]
        assert left_out(ours, "🦀", 3, last) == start


async def test_a_slots_cached_prompt_serves_only_the_owner_whose_request_last_ran_there():
    slots, prompt = Slots(2, cache_tokens=100), list(range(40))

    async def reuses(owner, started=True):
        async with slots.take(owner, prompt, 10) as fields:
            if started:
                slots.note_started(fields, owner)
            return fields["cache_prompt"]

    assert [await reuses(owner) for owner in "aab"] == [False, True, False]
    # A request that is cancelled at once may leave the last owner's prompt in place.
    assert [await reuses("a", started=False), await reuses("a")] == [False, False]
