"""The search on its own, against brute force and against itself when it is told everything."""

import itertools
import math
import random

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models

from stoker_workers.beam.plan import Beam
from stoker_workers.beam.search import DeadEnd, Search
from stoker_workers.beam.spelling import Spelling
from tests.workers.beam.toy import EOS, PIECES, best, decode, likeliest, plan_of, run, texts, toy_model


def scripted(*steps):
    """At each step, the probability of some pieces, whatever came before. All others are impossible."""

    def model(sequence):
        logprobs = np.full(len(PIECES), -math.inf)
        for piece, probability in steps[len(sequence) - 3].items():
            logprobs[PIECES.index(piece)] = math.log(probability)
        return logprobs

    return model


@pytest.mark.parametrize("length_penalty", [-1.0, 0.0, 0.7, 1.0, 2.0])
@pytest.mark.parametrize("seed", range(3))
def test_a_width_that_covers_the_vocabulary_equals_brute_force(seed, length_penalty):
    model, every = toy_model(3, seed), []
    for length in range(1, 5):
        for tokens in itertools.product(range(3), repeat=length):
            if EOS not in tokens[:-1] and (tokens[-1] == EOS or length == 4):
                logprob = sum(float(model([1, 2, *tokens[:at]])[token]) for at, token in enumerate(tokens))
                every.append((logprob / length**length_penalty, tokens))
    every.sort(reverse=True)
    plan = plan_of([1, 2], vocab_size=3, most=4, num_beams=32, length_penalty=length_penalty)
    found = best(plan, model)
    assert [beam.tokens for beam in found] == [tokens for _, tokens in every]
    assert [plan.score(beam) for beam in found] == pytest.approx([score for score, _ in every])


def drawn_plan(seed, vocab_size=300):
    draw = random.Random(seed)
    groups = draw.choice([1, 1, 2, 3])
    choices = {
        "repetition_penalty": draw.choice([0.05, 0.5, 1.5, 20]),
        "no_repeat_ngram_size": draw.choice([1, 2]),
        "suppress_tokens": draw.sample(range(vocab_size), vocab_size * 9 // 10),
        "begin_suppress_tokens": draw.sample(range(vocab_size), vocab_size // 2),
        "bad_sequences": [draw.sample(range(vocab_size), draw.choice([1, 2])) for _ in range(200)],
        "top_k": draw.choice([1, 3, 40]),
        "top_p": draw.choice([0.05, 0.5, 0.95]),
        "least": 3,
        "stop": ["t t", "s."],
        "end_on_whitespace": True,
        "distinct": True,
        "length_penalty": draw.choice([0, 2]),
        "stop_criteria": draw.choice(["early", "never"]),
    }
    return plan_of(
        draw.choices(range(vocab_size), k=40),
        vocab_size=vocab_size,
        most=8,
        num_beams=groups * draw.choice([1, 2, 4]),
        num_beam_groups=groups,
        diversity_penalty=draw.choice([0.5, 50]),
        **{name: value for name, value in choices.items() if draw.random() < 0.35},
    )


def test_the_best_few_tokens_give_what_the_whole_vocabulary_gives():
    for seed in range(150):
        plan, model = drawn_plan(seed), toy_model(300, seed, eos_bonus=3)
        assert best(plan, model) == best(plan, model, whole=True), seed


def test_a_search_goes_on_from_its_stored_state():
    for seed in range(20):
        plan, model = drawn_plan(seed), toy_model(300, seed, eos_bonus=3)
        assert best(plan, model, restart=True) == best(plan, model), seed


def test_it_asks_again_when_rules_ban_all_that_it_was_told():
    model = toy_model(1000)
    order = likeliest(model([1, 2, 3]), 1000).tokens.tolist()
    plan = plan_of(vocab_size=1000, most=1, begin_suppress_tokens=order[:900])
    search = Search(plan, decode)
    search.feed({(): likeliest(model(plan.prompt), depth := search.depth)})
    assert (search.steps, search.wanted) == (0, [()])
    assert search.depth > depth
    assert [beam.tokens[0] for beam in best(plan, model)] == order[900:904]


def test_a_plain_search_asks_once_a_step_for_each_different_prefix():
    plan, model = plan_of(vocab_size=1000, most=20, num_beams=8, num_beam_groups=2, endings={}), toy_model(1000)
    search = Search(plan, decode)
    for step in range(20):
        assert (search.steps, len(search.wanted)) == (step, 4 if step else 1)
        search.feed({prefix: likeliest(model([*plan.prompt, *prefix]), search.depth) for prefix in search.wanted})
    assert not search.wanted


def test_a_token_loses_the_diversity_penalty_for_each_earlier_beam_that_chose_it():
    model = scripted({" the": 0.9, " a": 0.1})
    found = best(plan_of(most=1, num_beams=4, num_beam_groups=4, diversity_penalty=1.0), model)
    the, a = math.log(0.9), math.log(0.1)
    assert [beam.logprob for beam in found] == pytest.approx([the, the - 1, the - 2, a])


@pytest.mark.parametrize(
    ("narrowing", "expected"),
    [
        ({"top_k": 2}, [" the", " a"]),
        ({"top_p": 0.85}, [" the", " a", " cat"]),
        ({"top_p": 0.01}, [" the"]),
        ({"top_k": 2, "suppress_tokens": [1]}, [" a", " cat"]),
    ],
)
def test_top_k_and_top_p_narrow_the_allowed_tokens(narrowing, expected):
    model = scripted({" the": 0.5, " a": 0.3, " cat": 0.1, " car": 0.06, " on": 0.04})
    assert texts(plan_of(most=1, **narrowing), model) == expected


@pytest.mark.parametrize(("include_stop", "text"), [(False, " the c"), (True, " the cats")])
def test_a_stop_string_may_span_tokens(include_stop, text):
    model = scripted({" the": 1}, {" cat": 1}, {"s": 1})
    plan = plan_of(stop=["ats", "cat the"], include_stop=include_stop)
    assert texts(plan, model) == [text]
    assert best(plan, model) == [Beam((1, 3, 5), 0, "stop")]


def test_a_stop_token_ends_a_beam_but_not_before_the_least_length():
    model = scripted({".": 0.9, " the": 0.1}, {".": 0.9, " a": 0.1})
    plan = plan_of(most=2, least=1, endings={7: "stop"})
    assert texts(plan, model) == [" the", " the a"]
    assert [beam.finish_reason for beam in best(plan, model)] == ["stop", "length"]


WORDS = scripted(
    {" cat": 0.5, " ca": 0.3, "\n": 0.2},
    {" the": 0.3, " a": 0.25, " on": 0.2, "t": 0.15, ".\n": 0.1},
    {" sat": 0.7, " on": 0.3},
    {" the": 1},
)


def test_word_suggestion_ends_each_word_once_and_without_the_whitespace():
    plan = plan_of(num_beams=16, end_on_whitespace=True, length_penalty=0)
    expected = [" cat", " ca", " catt", " cat.", "\n the", "\n a", " cat", " ca.", "\n on", "\nt", "\n."]
    assert texts(plan, WORDS) == expected


def test_distinct_drops_a_text_that_other_tokens_spelled_better():
    plan = plan_of(num_beams=7, end_on_whitespace=True, length_penalty=0, distinct=True)
    found = [text.strip() for text in texts(plan, WORDS)]
    assert found[:3] == ["cat", "ca", "catt"]
    assert len(set(found)) == len(found) == 7


def test_word_suggestion_writes_the_least_length_first():
    assert texts(plan_of(num_beams=1, end_on_whitespace=True, least=3), WORDS) == [" cat the sat"]


def test_live_beams_rank_among_ended_ones():
    search, model = Search(plan_of(num_beams=2), decode), scripted({" the": 0.5, "</s>": 0.3, " a": 0.2})
    search.feed({(): likeliest(model([1, 2, 3]), search.depth)})
    assert [(beam.tokens, beam.finish_reason) for beam in search.best(3)] == [((1,), None), ((0,), "eos"), ((2,), None)]


def test_rules_that_leave_no_token_are_an_error_only_if_nothing_has_ended():
    model = toy_model(4)
    with pytest.raises(DeadEnd):
        run(plan_of([1], vocab_size=4, no_repeat_ngram_size=1, endings={}), model)
    assert {beam.finish_reason for beam in best(plan_of([1], vocab_size=4, no_repeat_ngram_size=1), model)} == {"eos"}


def test_scores_that_are_not_numbers_are_an_error():
    with pytest.raises(FloatingPointError, match="not numbers"):
        run(plan_of(), lambda _: np.full(len(PIECES), math.nan))


def test_text_keeps_its_first_space_and_never_shows_half_a_character():
    pieces = ["▁a", "▁b", "<0xC3>", "<0xA9>"]
    tokenizer = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, []))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    spelling = Spelling(plan_of([0], endings={}, stop=["é"]), tokenizer.decode)
    assert [spelling.text(Beam(tokens, 0)) for tokens in [(1,), (1, 2), (1, 2, 3)]] == [" b", " b", " bé"]
    assert [spelling.stops(tokens) for tokens in [(1, 2), (1,) * 50 + (2, 3)]] == [False, True]
