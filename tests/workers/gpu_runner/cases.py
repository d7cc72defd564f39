"""The modes of the text engine, and the jobs that it runs in each."""

import random

from tests.workers.gpu_runner.checkpoints import CONTEXT, EOS, PIECES

_LOOKUP = {"num_speculative_tokens": 2, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
# Unless told otherwise, vLLM schedules asynchronously on a card. Of its two n-gram methods, only `ngram_gpu` allows it.
MODES = {
    "async": {},
    "sync": {"async_scheduling": False},
    "async-ngram": {"speculative_config": _LOOKUP | {"method": "ngram_gpu"}},
    "sync-ngram": {"speculative_config": _LOOKUP | {"method": "ngram"}},
}
STEP_TOKENS = 128
# vLLM keeps one for itself.
SMALL_CACHE_BLOCKS = 11


def prompt(seed, length=6):
    return random.Random(seed).choices(range(1, len(PIECES)), k=length)


def favour_successor(extra):
    """An operator's logits processor, which reads the last token."""

    def process(input_ids, scores):
        scores[0, (input_ids[0, -1] + 1) % len(PIECES)] += extra["successor"]
        return scores

    return process if "successor" in extra else None


PLAIN = {"token_ids": prompt(0), "max_new_tokens": 12}
# A penalty below 1 makes the model write 25, 46, 25, 46 and so on. N-gram guesses are then right until a rule acts,
# so with speculation the rules have to act on rows that follow a guess.
LOOP = {"token_ids": prompt(7), "repetition_penalty": 0.5, "max_new_tokens": 12}
# After this prompt, which has a newline, the model would end at once.
CURT = {"token_ids": prompt(6), "max_new_tokens": 12}
# It takes more than one step to read.
LONG = {"token_ids": prompt(1, STEP_TOKENS + 30), "max_new_tokens": 6}

# Each is named for the option that it tests.
RULES = {
    "min_new_tokens": CURT | {"min_new_tokens": 3},
    "eos_token_id": PLAIN | {"eos_token_id": [69]},
    "repetition_penalty": LOOP,
    "frequency_penalty": LOOP | {"frequency_penalty": 1.0},
    "presence_penalty": PLAIN | {"presence_penalty": -2.0},
    "repeat_last_n": LOOP | {"repeat_last_n": 5},
    "penalize_newline": CURT | {"repetition_penalty": 0.5, "penalize_newline": False},
    "no_repeat_ngram_size": LOOP | {"no_repeat_ngram_size": 5},
    "bad_words_ids": LOOP | {"bad_words_ids": [[46, 25, 46, 25, 46], [68]]},
    "suppress_tokens": PLAIN | {"suppress_tokens": [22, 118]},
    "begin_suppress_tokens": LOOP | {"begin_suppress_tokens": [25, 46]},
    # transformers forces it only after a prompt of one token.
    "forced_bos_token_id": PLAIN | {"token_ids": [9], "forced_bos_token_id": 7},
    "forced_eos_token_id": LOOP | {"forced_eos_token_id": EOS, "max_new_tokens": 9},
    "logit_bias": PLAIN | {"logit_bias": {"22": -100.0, "5": 3.0}, "repetition_penalty": 1.3},
    "guidance_scale": LOOP | {"guidance_scale": 3.0, "max_new_tokens": 6},
    "watermark": LOOP | {"watermark": True},
    "extra": LOOP | {"extra": {"successor": 6.0}},
    "structured": LOOP | {"structured": {"regex": "[a-zA-Z]{9,12}[0-9]"}, "max_new_tokens": 16},
}

GREEDY = RULES | {
    "plain": PLAIN,
    "scores": PLAIN | {"logprobs": 2, "prompt_logprobs": 2, "no_repeat_ngram_size": 1},
    "scores of guesses": LOOP | {"logprobs": 1},
    "long prompt": LONG | {"logprobs": 0, "prompt_logprobs": 1},
    "long prompt with rules": LONG
    | {"token_ids": prompt(2, STEP_TOKENS + 30), "repetition_penalty": 2.0, "repeat_last_n": 100},
    "one token": {"token_ids": [9], "max_new_tokens": 1, "logprobs": 1, "prompt_logprobs": 1},
    "up to the context's end": LOOP
    | {"token_ids": prompt(9, CONTEXT - 5), "max_new_tokens": 5, "no_repeat_ngram_size": 3, "forced_eos_token_id": EOS},
    "own n-gram size": LOOP | {"max_ngram_size": 2},
    "short drafts": LOOP | {"num_assistant_tokens": 1},
    "counted penalty among our rules": LOOP | {"frequency_penalty": 1.0, "suppress_tokens": [68]},
}

DRAW = {"token_ids": prompt(3), "temperature": 1.5, "seed": 1, "max_new_tokens": 12, "ignore_eos": True}
CUTS = {
    "top_k": DRAW | {"top_k": 3},
    "top_p": DRAW | {"top_p": 0.3},
    "min_p": DRAW | {"min_p": 0.4},
    "top_p and min_p": DRAW | {"top_p": 0.5, "min_p": 0.3},
    "typical_p": DRAW | {"typical_p": 0.2},
    "tfs_z": DRAW | {"tfs_z": 0.7},
    "mirostat 1": DRAW | {"mirostat": 1, "mirostat_tau": 2.0, "mirostat_eta": 0.5},
    "mirostat 2": DRAW | {"mirostat": 2, "mirostat_tau": 2.0, "mirostat_eta": 0.5},
}
SAMPLED = CUTS | {
    "uncut": DRAW,
    "healed": {"prompt": "one two", "heal": True, "seed": 0, "max_new_tokens": 5},
    "two outputs": DRAW | {"n": 2, "seed": 0},
    "sampled guesses": LOOP | {"temperature": 0.7, "seed": 2, "ignore_eos": True},
    "schema": {
        "token_ids": prompt(4),
        "seed": 3,
        "structured": {
            "json_schema": {"type": "array", "items": {"enum": ["on", "off"]}, "minItems": 2, "maxItems": 2}
        },
        "max_new_tokens": 40,
    },
}

# Its beams fork on both sides of the end of a KV block.
_SEARCH = {"token_ids": prompt(5, 28), "max_new_tokens": 8}
BEAMS = {
    "beams": _SEARCH | {"num_beams": 4, "num_return_sequences": 4},
    "beams with rules": _SEARCH
    | {"num_beams": 2, "num_return_sequences": 2, "repetition_penalty": 0.5, "no_repeat_ngram_size": 2},
}


def possible(inputs, engine):
    """Those that an engine with these settings takes."""
    ruled_out = {"min_p", "logit_bias", "mirostat", "guidance_scale"}
    if "speculative_config" not in engine:
        ruled_out = {"max_ngram_size", "num_assistant_tokens"}
    return {name: options for name, options in inputs.items() if ruled_out.isdisjoint(options)}
