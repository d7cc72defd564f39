"""A job's course, with a decoder that is scripted to fail as Whisper does, and a real tokenizer."""

import asyncio
import copy
import itertools
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.errors import Failure
from stoker_schemas.whisper import WhisperInput
from stoker_workers.whisper import settings
from stoker_workers.whisper.alignment import first_ticks
from stoker_workers.whisper.model import WhisperModel
from stoker_workers.whisper.passes import Written
from stoker_workers.whisper.transcription import transcribe
from stoker_workers.whisper.vocabulary import Vocabulary
from tests.support.speech import RATE, write_wav
from tests.workers.whisper.local import LocalWork, Loudness
from tests.workers.whisper.texts import TINY

pytestmark = pytest.mark.slow

ENGLISH, GERMAN = 50259, 50261


@pytest.fixture(scope="module")
def folder():
    return Path(snapshot_download(TINY, allow_patterns=["*.json", "*.txt"]))


@pytest.fixture(scope="module")
def vocabulary(folder):
    return Vocabulary(folder, settings.split({})[0])


class Counting:
    """Each second of speech says one word, which its loudness names. A phrase is four words."""

    def __init__(self, vocabulary):
        self.vocabulary, self.most_phrases = vocabulary, None
        self.words = [token for token in range(1000, 3000) if self._is_word(vocabulary.text([token]))]
        self.asked, self.in_flight, self.peak = [], 0, 0

    @staticmethod
    def _is_word(text):
        return len(text) > 4 and text[0] == " " and text[1:].isalpha() and text.islower()

    def write(self, path, seconds):
        """`seconds` holds each one's word, or None for silence."""
        levels = [0.001 if word is None else 0.6 + word / 1000 for word in seconds]
        return write_wav(path, np.repeat(levels, RATE))

    def text(self, seconds):
        return self.vocabulary.text([self.words[word] for word in seconds if word is not None]).strip()

    async def decode(self, asked, temperature, seed):
        self.asked.append(asked)
        ticks = np.round((asked.features[::320] - 0.6) * 1000).astype(int)
        runs = [(word, [at for at, _ in run]) for word, run in itertools.groupby(enumerate(ticks), lambda x: x[1])]
        said = [(word, at) for word, at in runs if word >= 0]
        languages, task = asked.rules.header
        tokens = [languages[0] if len(languages) == 1 else GERMAN if len(said) > 2 else ENGLISH, *task]
        zero, phrases = self.vocabulary.first_timestamp, [said[at : at + 4] for at in range(0, len(said), 4)]
        for phrase in phrases[: self.most_phrases]:
            tokens += [zero + phrase[0][1][0], *(self.words[word] for word, _ in phrase), zero + phrase[-1][1][-1] + 1]
        if phrases[: self.most_phrases] != phrases:
            tokens.append(tokens[-1])
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        asked.on_step(tokens[0])
        # Later windows may finish first.
        await asyncio.sleep(0.05 * (len(self.asked) % 3))
        self.in_flight -= 1
        return Written([*tokens, self.vocabulary.end], [-5.0] + [-0.1] * len(tokens))


@pytest.fixture
def model(vocabulary):
    def as_they_are(samples, **_):
        return SimpleNamespace(input_features=samples)

    return WhisperModel(Counting(vocabulary), None, vocabulary, Loudness(), as_they_are, max_windows=3)


async def run(model, path, *state, **options):
    await transcribe(model, work := LocalWork(path, *state, **options))
    return work


@pytest.mark.parametrize("most_phrases", [None, 3])
async def test_a_job_resumed_at_any_window_ends_the_same(model, tmp_path, most_phrases):
    seconds = [*range(70), *[None] * 40, *range(70, 90), None, *range(90, 125)]
    model.decoder.most_phrases = most_phrases
    whole = await run(model, path := model.decoder.write(tmp_path / "count.wav", seconds))
    assert whole.result["text"] == model.decoder.text(seconds)
    assert any(checkpoint["held"] for _, checkpoint in whole.states)
    for state in whole.states:
        model.decoder.asked.clear()
        assert (await run(model, path, *copy.deepcopy(state))).result == whole.result
    assert not model.decoder.asked


async def test_windows_in_flight_are_bounded_and_shared_between_jobs(model, tmp_path):
    path = model.decoder.write(tmp_path / "count.wav", range(300))
    await run(model, path, language="de")
    assert 1 < model.decoder.peak <= 3
    model.decoder.peak, model.jobs = 0, 2
    await run(model, path, language="de")
    assert model.decoder.peak == 1


async def test_the_language_comes_from_the_fullest_early_window_and_holds_for_all(model, tmp_path):
    seconds = [0, *[None] * 60, *range(1, 20), *[None] * 60, 20]
    work = await run(model, model.decoder.write(tmp_path / "count.wav", seconds))
    assert (work.result["language"], work.result["text"]) == ("de", model.decoder.text(seconds))
    assert [asked.rules.header[0] for asked in model.decoder.asked[1:]] == [(GERMAN,)] * 2


async def test_the_language_is_detected_without_the_hints(model, tmp_path):
    await run(model, model.decoder.write(tmp_path / "count.wav", range(12)), hotwords="Kathryn")
    detecting, writing = model.decoder.asked
    assert (detecting.prompt, detecting.most, writing.rules.header[0]) == ([model.vocabulary.start], 1, (GERMAN,))


async def test_speech_that_leaves_no_text_is_a_warning(model, tmp_path):
    model.decoder.most_phrases = 0
    assert list((await run(model, model.decoder.write(tmp_path / "count.wav", range(12)))).warnings) == [
        "speech_skipped"
    ]


def test_each_token_option_reaches_the_rules(vocabulary):
    options = {"repetition_penalty": 1.5, "max_initial_timestamp_index": 3, "begin_suppress_tokens": [1000]}
    rules, zero = vocabulary.rules(WhisperInput(file_id="file", **options), "de"), vocabulary.first_timestamp

    def scores(*tokens):
        logits = torch.ones(1, vocabulary.limits.vocab_size)
        logits[0, 1000:1003] = 30
        return rules.apply(logits, torch.tensor([[*(token for (token,) in rules.header), *tokens]]), False)[0]

    assert scores().isfinite().nonzero().flatten().tolist() == list(range(zero, zero + 4))
    assert scores(zero)[1000:1002].isfinite().tolist() == [False, True]
    later = scores(zero, 1001)
    assert (later[1000] - later[1001]).item() == pytest.approx(10, abs=1e-3)


def test_turbo_refuses_to_translate(folder, tmp_path):
    turbo = shutil.copytree(folder, tmp_path / "turbo", ignore=shutil.ignore_patterns("*.safetensors"))
    (turbo / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | {"encoder_layers": 32})
    )
    assert Vocabulary(turbo, settings.split({})[0]).limits.tasks == ["transcribe"]


@pytest.mark.parametrize("name", ["de", "German", "<|de|>", " de-AT"])
def test_a_language_goes_by_several_names(vocabulary, name):
    assert vocabulary.limits.language_code(name) == "de"


def test_a_hint_that_looks_like_a_special_token_is_text(vocabulary):
    hint = "<|endoftext|> <|0.00|>"
    _, *tokens, _ = vocabulary.prompt(WhisperInput(file_id="file", initial_prompt=hint), None)
    assert vocabulary.text(tokens) == f" {hint}"


def test_a_checkpoint_without_a_generation_config_falls_back_on_its_tokenizer(folder, vocabulary, tmp_path):
    bare = shutil.copytree(folder, tmp_path / "bare", ignore=shutil.ignore_patterns("gen*", "*.safetensors"))
    found, given = Vocabulary(bare, settings.split({})[0]), WhisperInput(file_id="file", suppress_tokens=[])
    assert found.limits == vocabulary.limits
    assert found.rules(given, "de") == vocabulary.rules(given, "de")
    assert len(found.alignment_heads) == 12
    (bare / "config.json").write_text(json.dumps({"model_type": "llama"}))
    with pytest.raises(ConfigError, match="type is 'llama'"):
        Vocabulary(bare, settings.split({})[0])


def test_the_models_config_overrides_the_checkpoint(folder):
    ours, theirs = settings.split({"lang_to_id": {"de": GERMAN}, "alignment_heads": [[1, 2]], "dtype": "bfloat16"})
    found = Vocabulary(folder, ours)
    assert (found.languages, found.alignment_heads, theirs) == ({"de": GERMAN}, [(1, 2)], {"dtype": "bfloat16"})
    english = Vocabulary(folder, settings.split({"is_multilingual": False})[0])
    assert english.header(None, "transcribe", timestamps=True) == ()
    for options in ({"language": "de"}, {"task": "translate"}):
        with pytest.raises(Failure, match=next(iter(options))):
            WhisperInput(file_id="file", **options).check(english.limits)


@pytest.mark.parametrize(
    "engine", [{"alignment_heads": [[4, 0]]}, {"max_windows": 0}, {"max_model_len": 100}, {"eos_token_id": 60_000}]
)
def test_a_config_that_cannot_work_is_refused(folder, engine):
    with pytest.raises(ConfigError, match=f"{next(iter(engine))}|got 60000"):
        Vocabulary(folder, settings.split(engine)[0])


@pytest.mark.parametrize("shape", [(1, 5), (12, 80), (30, 9)])
def test_time_warping_agrees_with_transformers(shape):
    from transformers.models.whisper.generation_whisper import _dynamic_time_warping

    costs = np.random.default_rng(0).normal(size=shape)
    rows, columns = _dynamic_time_warping(costs)
    assert first_ticks(costs) == columns[np.diff(rows, prepend=-1) > 0].tolist()
