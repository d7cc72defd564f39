"""A made-up model and vocabulary, and a search run on them with no engine."""

import json
import zlib

import numpy as np

from stoker_workers.beam.plan import Plan
from stoker_workers.beam.rules import Likeliest
from stoker_workers.beam.search import Search

EOS = 0
PIECES = ["</s>", " the", " a", " cat", " car", "s", "t", ".", ".\n", "\n", " ca", "r", " sat", " on", ","]


def decode(tokens, skip_special):
    return "".join(PIECES[token % len(PIECES)] for token in tokens if token != EOS or not skip_special)


def toy_model(vocab_size, seed=0, eos_bonus=1.0):
    """Log-probabilities that depend on every token of the sequence."""

    def model(sequence):
        rng = np.random.default_rng([seed, zlib.crc32(np.array(sequence, np.int64).tobytes())])
        logits = 2 * rng.standard_normal(vocab_size)
        logits[EOS] += eos_bonus
        return (logits - np.logaddexp.reduce(logits)).astype(np.float32)

    return model


def likeliest(logprobs, depth):
    tokens = np.argsort(-logprobs, kind="stable")[:depth]
    return Likeliest(tokens, logprobs[tokens])


def plan_of(prompt=(1, 2, 3), **settings):
    return Plan(list(prompt), **{"vocab_size": len(PIECES), "most": 6, "endings": {EOS: "eos"}} | settings)


def run(plan, model, whole=False, restart=False):
    """`whole` tells the search of every token. `restart` rebuilds it from its stored state after each step."""
    search = Search(plan, decode)
    while search.wanted:
        steps, depth = search.steps, plan.vocab_size if whole else search.depth
        search.feed({prefix: likeliest(model([*plan.prompt, *prefix]), depth) for prefix in search.wanted})
        if restart and search.steps > steps:
            search = Search(plan, decode, json.loads(json.dumps(search.state())))
    return search


def best(plan, model, **how):
    return run(plan, model, **how).best(plan.num_beams)


def texts(plan, model):
    search = run(plan, model)
    return [search.spelling.text(beam) for beam in search.best(plan.num_beams)]
