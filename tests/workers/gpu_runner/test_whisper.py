"""Whisper's rules on V2, with sync and async scheduling, against transformers' logits processors."""

import itertools
import statistics
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.support.speech import RATE, write_wav
from tests.workers.gpu_runner.checkpoints import LANGUAGES, whisper_token
from tests.workers.gpu_runner.pool import Pool

pytestmark = pytest.mark.model

START, END, NO_TIMESTAMPS = map(whisper_token, ["startoftranscript", "endoftext", "notimestamps"])
# It swells, since a steady sound is passed over.
SOUND = (np.random.default_rng(0).uniform(-1, 1, 2 * RATE) * np.linspace(0.1, 0.9, 2 * RATE)).astype(np.float32)
COMMON = {"vad": False, "temperature": 0, "max_new_tokens": 12}
TIMED = {"max_initial_timestamp_index": 5}
UNTIMED = {"language": "en", "return_timestamps": False}
CASES = {
    "timestamps": TIMED,
    "translation": TIMED | {"language": "fr", "task": "translate"},
    "untimed": UNTIMED,
    "initial_prompt": UNTIMED | {"initial_prompt": "to sea"},
    "repetition_penalty": UNTIMED | {"repetition_penalty": 3.0},
    "no_repeat_ngram_size": UNTIMED | {"no_repeat_ngram_size": 2},
    "suppress_tokens": UNTIMED | {"suppress_tokens": list(range(60))},
    "begin_suppress_tokens": UNTIMED | {"begin_suppress_tokens": list(range(120))},
}


@pytest.fixture(scope="module", params=["async-whisper", "sync-whisper"])
def whisper_pool(service, whisper_model, request):
    with Pool(service, request.param) as pool:
        yield pool


@pytest.fixture(scope="module")
def jobs(whisper_pool, folder):
    upload = whisper_pool.client.upload(write_wav(folder / "sound.wav", SOUND))
    cases = CASES | {name: UNTIMED | {"temperature": 1.5, "seed": 1} for name in ("sampled", "sampled again")}
    return whisper_pool.run_together({name: COMMON | {"file_id": upload.id} | case for name, case in cases.items()})


@pytest.fixture(scope="module")
def reference(whisper_model, folder):
    from transformers import AutoTokenizer, WhisperFeatureExtractor

    features = WhisperFeatureExtractor()(SOUND, sampling_rate=RATE, return_tensors="pt").input_features
    with torch.no_grad():
        encoded = whisper_model.model.encoder(features)
    tokenizer = AutoTokenizer.from_pretrained(folder / "whisper")

    @torch.no_grad()
    def next_logits(tokens):
        return whisper_model(encoder_outputs=encoded, decoder_input_ids=torch.tensor([tokens])).logits[:, -1]

    return {name: decode(next_logits, tokenizer, COMMON | case) for name, case in CASES.items()}


def decode(next_logits, tokenizer, options):
    opening = [START]
    if hint := options.get("initial_prompt"):
        opening = [whisper_token("startofprev"), *tokenizer.encode(f" {hint}", add_special_tokens=False), START]
    first = next_logits(opening)[0]
    language = options.get("language") or max(LANGUAGES, key=lambda code: first[whisper_token(code)])
    opening += [whisper_token(language), whisper_token(options.get("task", "transcribe"))]
    opening += [] if options.get("return_timestamps", True) else [NO_TIMESTAMPS]

    written, scores = [], []
    rules = processors(options)
    while len(written) < options["max_new_tokens"] and END not in written:
        row = rules(torch.tensor([written], dtype=torch.long), next_logits(opening + written))[0].log_softmax(0)
        written.append(int(row.argmax()))
        scores.append(float(row.max()))
    return SimpleNamespace(
        language=language,
        written=written,
        avg_logprob=statistics.mean(scores),
        no_speech_prob=float(first.softmax(0)[whisper_token("nospeech")]),
    )


def processors(options):
    """They are shown the output alone."""
    import transformers as hf

    timed = options.get("return_timestamps", True)
    never = [*range(END + 1, NO_TIMESTAMPS + 1 if timed else 2**10), *options.get("suppress_tokens", [])]
    rules = hf.LogitsProcessorList([hf.SuppressTokensLogitsProcessor(never)])
    if "repetition_penalty" in options:
        rules.append(hf.RepetitionPenaltyLogitsProcessor(options["repetition_penalty"]))
    if "no_repeat_ngram_size" in options:
        rules.append(hf.NoRepeatNGramLogitsProcessor(options["no_repeat_ngram_size"]))
    if "begin_suppress_tokens" in options:
        rules.append(hf.SuppressTokensAtBeginLogitsProcessor(options["begin_suppress_tokens"], 0))
    if timed:
        config = hf.GenerationConfig(
            no_timestamps_token_id=NO_TIMESTAMPS,
            eos_token_id=END,
            max_initial_timestamp_index=options["max_initial_timestamp_index"],
        )
        rules.append(hf.WhisperTimeStampLogitsProcessor(config, 0))
    return rules


def text_tokens(job):
    return [token for segment in job.result.segments for token in segment.token_ids]


def test_windows_share_the_steps_of_v2_with_the_scheduling_of_the_mode(whisper_pool, jobs):
    # Warm-ups, whether vLLM's or the worker's, never have two windows in a step.
    steps = [step for step in whisper_pool.journal.steps() if sum("window" in name for name in step.requests) > 1]
    assert max(len(step.requests) for step in steps) >= len(CASES)
    assert any(step.overlaps for step in steps) == whisper_pool.model.startswith("async")


def test_tokens_and_scores_equal_transformers(jobs, reference):
    for name, expected in reference.items():
        result = jobs[name].result
        assert text_tokens(jobs[name]) == [token for token in expected.written if token < END], name
        assert result.language == expected.language, name
        assert result.segments[0].avg_logprob == pytest.approx(expected.avg_logprob, abs=2e-3), name
        assert result.segments[0].no_speech_prob == pytest.approx(expected.no_speech_prob, rel=0.01, abs=1e-4), name


def test_segments_start_at_the_models_timestamps(jobs, reference):
    written = reference["timestamps"].written
    starts = [(time - NO_TIMESTAMPS - 1) * 0.02 for time, text in itertools.pairwise(written) if text < END < time]
    assert len(starts) > 1
    assert [segment.start for segment in jobs["timestamps"].result.segments] == pytest.approx(starts)


def test_each_option_decides_its_case(reference):
    assert len({tuple(expected.written) for expected in reference.values()}) == len(CASES)


def test_a_seed_decides_the_draws(jobs):
    assert text_tokens(jobs["sampled"]) == text_tokens(jobs["sampled again"]) != text_tokens(jobs["untimed"])


def test_the_temperature_is_taken_out_of_the_scores(jobs, reference):
    [segment] = jobs["sampled"].result.segments
    assert segment.no_speech_prob == pytest.approx(reference["untimed"].no_speech_prob, rel=0.01, abs=1e-4)
    assert segment.temperature == 1.5
