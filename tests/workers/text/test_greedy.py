"""Greedy jobs, all in one batch with different options, each write what transformers writes for it alone."""

import pytest
import torch

from tests.support.models import reference_tokenizer
from tests.workers.text.support import COUNTING, QUESTION, STORY, finished, greedy, prompt_ids, submit_all

pytestmark = pytest.mark.model

EOS, COMMA, FULL_STOP, NEWLINE = 2, 28, 30, 198
# What the model writes after STORY.
STEPPED, INTO, THE = 19529, 618, 260
SHORT = {"max_new_tokens": 12}
SAME_NAME = {
    *("max_new_tokens", "max_length", "min_new_tokens", "min_length", "eos_token_id", "repetition_penalty"),
    *("no_repeat_ngram_size", "bad_words_ids", "suppress_tokens", "begin_suppress_tokens"),
    *("forced_bos_token_id", "forced_eos_token_id"),
}


def counted_penalty(given):
    """OpenAI's formula, which transformers lacks."""

    def process(ids, scores):
        counts = torch.bincount(ids[0, len(prompt_ids(given)) :], minlength=scores.shape[1])
        return scores - counts * given.get("frequency_penalty", 0) - (counts > 0) * given.get("presence_penalty", 0)

    return process


def windowed_penalty(given, penalty):
    """llama.cpp's, which transformers lacks."""

    def process(ids, scores):
        for token in set(ids[0, -given.get("repeat_last_n", 0) :].tolist()):
            if token != NEWLINE or given.get("penalize_newline", True):
                scores[0, token] *= penalty if scores[0, token] < 0 else 1 / penalty
        return scores

    return process


# Each is an input, and the reason that it ends for.
CASES = {
    "prompt": ({"prompt": STORY} | SHORT, "length"),
    "token_ids": ({"token_ids": [504, 3575, 282, 4649, 314]} | SHORT, None),
    "messages": ({"messages": QUESTION, "max_new_tokens": 40}, "eos"),
    "apply_chat_template": ({"prompt": "Say hello.", "apply_chat_template": True} | SHORT, None),
    "continue_final_message": (
        {"messages": [*QUESTION, {"role": "assistant", "content": "Well, it"}], "continue_final_message": True} | SHORT,
        None,
    ),
    "truncate": ({"prompt": f"{STORY} {COUNTING}", "truncate": 5} | SHORT, None),
    "max_length": ({"prompt": STORY, "max_length": 15}, "length"),
    "max_new_tokens wins": ({"prompt": STORY, "max_length": 12, "max_new_tokens": 9}, "length"),
    "min_new_tokens": ({"messages": QUESTION, "min_new_tokens": 14, "max_new_tokens": 18}, None),
    "min_length": ({"messages": QUESTION, "min_length": 50, "max_new_tokens": 18}, None),
    "eos_token_id": ({"prompt": COUNTING, "eos_token_id": [COMMA]} | SHORT, "eos"),
    "eos_token_id replaces": ({"messages": QUESTION, "eos_token_id": [49_000], "max_new_tokens": 14}, "length"),
    "ignore_eos": ({"messages": QUESTION, "ignore_eos": True, "max_new_tokens": 14}, "length"),
    "stop_token_ids": ({"messages": QUESTION, "stop_token_ids": [FULL_STOP], "max_new_tokens": 20}, "stop"),
    "repetition_penalty": ({"prompt": COUNTING, "repetition_penalty": 1.8} | SHORT, None),
    "frequency_penalty": ({"prompt": COUNTING, "frequency_penalty": -2.0} | SHORT, None),
    "presence_penalty": ({"prompt": STORY, "presence_penalty": -2.0, "max_new_tokens": 16}, None),
    "repeat_last_n": ({"prompt": COUNTING, "repetition_penalty": 5.0, "repeat_last_n": 2} | SHORT, None),
    "penalize_newline": ({"prompt": "a\nb\nc\nd", "repetition_penalty": 5.0, "penalize_newline": False} | SHORT, None),
    "no_repeat_ngram_size": ({"prompt": COUNTING, "no_repeat_ngram_size": 2} | SHORT, None),
    "bad_words": ({"prompt": STORY, "bad_words": ["into the", "darkness"]} | SHORT, None),
    "bad_words_ids": ({"prompt": STORY, "bad_words_ids": [[STEPPED, INTO], [EOS]]} | SHORT, None),
    "suppress_tokens": ({"prompt": STORY, "suppress_tokens": [THE, FULL_STOP]} | SHORT, None),
    "begin_suppress_tokens": ({"prompt": STORY, "begin_suppress_tokens": [STEPPED, THE]} | SHORT, None),
    "forced_bos_token_id": ({"token_ids": [504], "forced_bos_token_id": 4649} | SHORT, None),
    "forced_eos_token_id": ({"prompt": STORY, "forced_eos_token_id": EOS, "max_new_tokens": 5}, "eos"),
    "logit_bias": (
        {"prompt": STORY, "logit_bias": {str(THE): -100, str(COMMA): 6.5}, "repetition_penalty": 1.3} | SHORT,
        None,
    ),
    "watermark": ({"prompt": STORY, "watermark": True, "repetition_penalty": 1.3} | SHORT, None),
}
# Without the option that they are named for, these must come out differently.
RULES = ["min_new_tokens", "min_length", *list(CASES)[list(CASES).index("repetition_penalty") :]]


def expected_tokens(given):
    from transformers import WatermarkingConfig

    options = {name: given[name] for name in given.keys() & SAME_NAME}
    if given.get("ignore_eos"):
        options["eos_token_id"] = []
    if "stop_token_ids" in given:
        options["eos_token_id"] = [EOS, *given["stop_token_ids"]]
    if "bad_words" in given:
        spellings = [space + word for word in given["bad_words"] for space in ("", " ")]
        options["bad_words_ids"] = reference_tokenizer()(spellings)["input_ids"]
    if "logit_bias" in given:
        options["sequence_bias"] = {(int(token),): float(bias) for token, bias in given["logit_bias"].items()}
    if "watermark" in given:
        options["watermarking_config"] = WatermarkingConfig(greenlist_ratio=0.5)
    processors = [counted_penalty(given)]
    if given.keys() & {"repeat_last_n", "penalize_newline"}:
        processors.append(windowed_penalty(given, options.pop("repetition_penalty")))
    return greedy(prompt_ids(given), logits_processor=processors, **options)


@pytest.fixture(scope="module")
def jobs(text_cluster):
    return submit_all(text_cluster.client, {name: given for name, (given, _) in CASES.items()})


@pytest.fixture(scope="module")
def without_their_rule(text_cluster):
    inputs = {name: {key: value for key, value in CASES[name][0].items() if key != name} for name in RULES}
    return submit_all(text_cluster.client, inputs)


@pytest.mark.parametrize("name", CASES)
def test_greedy_output_equals_transformers(text_cluster, jobs, name):
    given, reason = CASES[name]
    expected = expected_tokens(given)
    result = finished(text_cluster.client, jobs[name]).result
    [output] = result.outputs
    assert output.token_ids == expected
    shown = expected if output.finish_reason == "length" else expected[:-1]
    assert output.text == reference_tokenizer().decode(shown, skip_special_tokens=True)
    assert output.finish_reason == reason or (reason is None and output.finish_reason in ("eos", "length"))
    assert (result.usage.prompt_tokens, result.usage.output_tokens) == (len(prompt_ids(given)), len(expected))
    assert result.seed is None


@pytest.mark.parametrize("name", RULES)
def test_the_option_changed_the_output(text_cluster, jobs, without_their_rule, name):
    changed, plain = (text_cluster.client.wait(some[name]).result.outputs[0] for some in (jobs, without_their_rule))
    assert changed.token_ids != plain.token_ids


@pytest.mark.parametrize(("include_stop", "text"), [(False, " 7, 8"), (True, " 7, 8, 9")])
def test_a_stop_string_ends_the_output_where_transformers_ends_it(client, include_stop, text):
    given = {"prompt": COUNTING, "stop": ["never", ", 9"], "include_stop": include_stop, "max_new_tokens": 30}
    [output] = finished(client, client.submit("generation", given)).result.outputs
    expected = greedy(prompt_ids(given), max_new_tokens=30, stop_strings=given["stop"], tokenizer=reference_tokenizer())
    assert (output.token_ids, output.text, output.finish_reason) == (expected, text, "stop")


def test_special_tokens_can_be_shown(client):
    given = {"messages": QUESTION, "skip_special_tokens": False, "include_stop": True}
    assert finished(client, client.submit("generation", given)).result.outputs[0].text.endswith("Paris.<|im_end|>")
