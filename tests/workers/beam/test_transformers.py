"""The search, with no engine, finds what transformers finds on the same small model."""

import functools
import itertools
import json
import random
from pathlib import Path

import pytest
import torch
from transformers import StoppingCriteria

from tests.workers.beam.tiny import VOCABULARY, oracle, tiny_model
from tests.workers.beam.toy import best, decode, plan_of, toy_model

pytestmark = pytest.mark.slow

EOS_TOKENS = [0, 20, 21, 22, 23, 24]
RENAMED = {"max_new_tokens": "most", "min_new_tokens": "least", "bad_words_ids": "bad_sequences"}


@pytest.fixture(scope="module")
def model():
    return tiny_model()


@functools.cache
def logprobs(model, sequence):
    with torch.inference_mode():
        return model(torch.tensor([sequence])).logits[0, -1].log_softmax(-1).numpy()


def ours(model, prompt, eos_token_id, **options):
    settings = {RENAMED.get(name, name): value for name, value in options.items()}
    plan = plan_of(prompt, vocab_size=VOCABULARY, endings=dict.fromkeys(eos_token_id, "eos"), **settings)
    found = best(plan, lambda sequence: logprobs(model, tuple(sequence)))
    return [(list(beam.tokens), plan.score(beam)) for beam in found]


@pytest.mark.parametrize("num_beams", [2, 3, 8])
def test_widths_length_penalties_and_stop_criteria(model, num_beams):
    different = 0
    for seed, length_penalty in itertools.product(range(2), [-0.5, 0.0, 1.0, 2.0]):
        prompt, results = random.Random(seed).choices(range(1, VOCABULARY), k=5), []
        for criteria in ("early", "heuristic", "never"):
            options = {"num_beams": num_beams, "length_penalty": length_penalty, "stop_criteria": criteria}
            options |= {"max_new_tokens": 12, "eos_token_id": EOS_TOKENS}
            results.append(ours(model, prompt, **options))
            assert results[-1] == oracle(model, prompt, **options), (seed, options)
        different += results[0] != results[2]
    assert different, "the stop criteria never mattered"


@pytest.mark.parametrize(
    "rules",
    [
        {"repetition_penalty": 3.0},
        {"repetition_penalty": 0.2},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 2, "repetition_penalty": 0.1},
        {"no_repeat_ngram_size": 3, "repetition_penalty": 0.02},
        {"min_new_tokens": 7},
        {"suppress_tokens": list(range(10, 60))},
        {"begin_suppress_tokens": list(range(55))},
        {"bad_words_ids": [[30], *([a, b] for a in range(VOCABULARY) for b in range(a % 3, VOCABULARY, 9))]},
        {"forced_eos_token_id": [5], "min_new_tokens": 8},
    ],
    ids=lambda rules: "-".join(rules),
)
def test_penalties_and_token_rules(model, rules):
    options, mattered = {"num_beams": 4, "max_new_tokens": 8, "eos_token_id": EOS_TOKENS, "length_penalty": 0.5}, False
    for seed in range(2):
        prompt = random.Random(seed).choices(range(1, VOCABULARY), k=12)
        found = ours(model, prompt, **options, **rules)
        assert found == oracle(model, prompt, **options, **rules), seed
        mattered |= found != ours(model, prompt, **options)
    assert mattered


def test_a_forced_first_token(model):
    # transformers forces it only after a prompt of one token.
    options = {"num_beams": 3, "max_new_tokens": 5, "eos_token_id": [0], "forced_bos_token_id": 9}
    options["begin_suppress_tokens"] = list(range(50))
    assert ours(model, [7], **options) == oracle(model, [7], **options)


def test_stop_strings(model):
    prompt, stops = [5, 6, 7], ["t ", "ca"]

    class Stops(StoppingCriteria):
        def __call__(self, sequences, scores):
            return torch.tensor(
                [any(s in decode(row[len(prompt) :], True) for s in stops) for row in sequences.tolist()]
            )

    options = {"num_beams": 6, "max_new_tokens": 10, "eos_token_id": [0]}
    found = ours(model, prompt, stop=stops, **options)
    assert found == oracle(model, prompt, stopping_criteria=[Stops()], **options)
    assert found != ours(model, prompt, **options)


def test_groups_equal_those_of_the_last_release_that_had_them():
    for case in json.loads(Path(__file__).with_name("group_cases.json").read_text())["cases"]:
        plan = plan_of(**case["plan"])
        found = best(plan, toy_model(plan.vocab_size, case["seed"], eos_bonus=2))
        assert [plan.score(beam) for beam in found] == pytest.approx(case["scores"], rel=1e-4, abs=1e-4), case
        assert sorted(list(beam.tokens) for beam in found) == sorted(case["tokens"]), case
