"""What the rules take of a GPU, through model runner V2's interface: memory, operations, and no waits."""

from unittest import mock

import pytest
import torch

from stoker_schemas.text import MAX_SUPPRESSED
from tests.workers.text.device_watch import DEVICE, MIB, DeviceWatch, Wait
from tests.workers.text.v2_batch import context, engine_config, params, request_states

pytestmark = pytest.mark.slow

QWEN, GEMMA = 152_000, 262_144
WRITTEN = 5

# Each with the largest values that a job can give.
RULES = {
    "repetition": {"repetition_penalty": 1.2, "unpenalized": 3},
    "window": {"repetition_penalty": 1.2, "repeat_last_n": 64},
    "counts": {"frequency_penalty": 0.5, "presence_penalty": 0.5},
    "ngrams": {"no_repeat_ngram_size": 128},
    "bad_sequences": {"bad_sequences": [[1] * 256] * 1024},
    "suppress": {"suppress_tokens": [1] * MAX_SUPPRESSED, "begin_suppress_tokens": [2] * MAX_SUPPRESSED},
    "watermark": {"watermark_key": 7},
    "operators": {"processors": [f"{__name__}:halve"]},
    "forced": {"forced_bos_token_id": 1, "forced_eos_token_id": [2] * 32, "most": WRITTEN + 1},
    "cuts": {"temperature": 0.7, "top_k": 50, "top_p": 0.9, "min_p": 0.01, "tfs_z": 0.9, "typical_p": 0.9},
    "mirostat_2": {"temperature": 0.7, "mirostat": 2},
    "mirostat_1": {"temperature": 0.7, "mirostat": 1},
    "replay": {"replay": [1] * 100},
}


def halve(extra):
    return lambda input_ids, scores: scores / 2


def together(*left_out):
    return {key: value for name, rules in RULES.items() if name not in left_out for key, value in rules.items()}


def step(rules, requests, vocab_size=QWEN, length=32_768, written=WRITTEN, drafts=0, scheduled=True):
    """Watches one step. With `scheduled`, the rules are told what our scheduler would tell them."""
    from stoker_workers.text.processors import V2Rules
    from stoker_workers.text.rules import lockstep
    from stoker_workers.text.rules.rows import rules_of

    slots = list(range(requests))
    table = torch.empty(requests, length + drafts, dtype=torch.int32, device=DEVICE)
    processor = V2Rules(engine_config(drafts), request_states(table, [length - written] * requests))
    # The requests share one copy of the rules, which saves the test seconds of reading long lists.
    request = params("request", **rules)
    with mock.patch("stoker_workers.text.processors.rules_of", return_value=rules_of(request)):
        for slot in slots:
            processor.add_request(slot, request)
    in_lockstep = scheduled and lockstep.needs_lockstep(rules_of(request), speculates=bool(drafts))
    layout = context(slots, [length] * requests, [[] if in_lockstep else [1] * drafts] * requests, DEVICE)
    logits = torch.empty(len(layout.pos), vocab_size, device=DEVICE)
    tails = {"request": lockstep.Tail(length, 1)} if in_lockstep else {}
    with mock.patch.dict(lockstep.tails, tails), DeviceWatch() as watch:
        processor.apply(logits, layout)
    assert watch.operations
    return watch


def assert_fits(watch):
    from stoker_workers.text.rules.order import CHUNK_BYTES

    assert watch.peak < CHUNK_BYTES + MIB < 256 * MIB
    assert watch.live < MIB, "nothing stays on the device but Mirostat's thresholds"


@pytest.mark.parametrize("name", RULES)
def test_each_rule_fits_at_256_long_rows_and_never_waits(name):
    assert_fits(step(RULES[name], 256))


@pytest.mark.parametrize("name", ["counts", "suppress", "forced"])
def test_the_rules_that_depend_on_the_outputs_length_fit_at_both_extremes(name):
    for written in (0, 32_000):
        assert_fits(step(RULES[name] | {"most": 10**6, "no_repeat_ngram_size": 1}, 256, written=written))


@pytest.mark.parametrize("draw", ["cuts", "mirostat_1"])
def test_all_rules_together_fit(draw):
    left_out = {"cuts", "mirostat_1", "mirostat_2", "window", "replay"} - {draw}
    assert_fits(step(together(*left_out), 8, GEMMA, length=2**20))


@pytest.mark.parametrize("left_out", [["watermark", "operators"], ["watermark"], []])
def test_speculation_fits_and_never_waits(left_out):
    rules = together("mirostat_1", "mirostat_2", "window", *left_out) | {"replay": [1] * WRITTEN, "most": WRITTEN + 4}
    assert_fits(step(rules, 16, drafts=4))


def test_one_requests_drafts_may_fill_several_chunks():
    assert_fits(step(RULES["cuts"], 1, GEMMA, drafts=32))


@pytest.mark.parametrize("drafts", [0, 2])
@pytest.mark.parametrize("name", sorted(RULES.keys() - {"operators"}))
def test_more_rows_take_no_more_operations(name, drafts):
    short_lists = {"bad_sequences": {"bad_sequences": [[1, 2], [3]]}, "suppress": {"suppress_tokens": [1, 2]}}
    rules = (RULES | short_lists)[name]
    # Mirostat makes its table in its first step.
    step(rules, 1, 1000, 200)
    assert step(rules, 2, 1000, 200, drafts=drafts).operations == step(rules, 32, 1000, 200, drafts=drafts).operations


@pytest.mark.parametrize(("name", "drafts"), [("watermark", 0), ("operators", 2)])
def test_only_our_scheduler_saves_these_a_wait(name, drafts):
    with pytest.raises(NotImplementedError, match="meta tensor"):
        step(RULES[name], 2, drafts=drafts, scheduled=False)


@pytest.mark.parametrize(
    "waits",
    [
        lambda scores: torch.ones(2).to(DEVICE, non_blocking=True),
        lambda scores: torch.ones(2).pin_memory().to(DEVICE),
        lambda scores: torch.tensor([1], device=DEVICE),
        lambda scores: scores[torch.tensor([0])],
        lambda scores: scores[scores > 0],
        lambda scores: scores.__setitem__(scores.long(), 1.0),
    ],
)
def test_the_watch_sees_hidden_waits(waits):
    with pytest.raises(Wait), DeviceWatch():
        waits(torch.empty(4, device=DEVICE))


def test_the_watch_counts_live_bytes_and_the_scratch_of_a_sort():
    scores = torch.empty(1000, device=DEVICE)
    with DeviceWatch() as watch:
        kept = (scores + 1).sort().values
    assert (watch.peak, watch.live, watch.operations) == (4000 + 48_000, kept.nbytes, 2)
