"""The rules against transformers' own processors, and the two adapters against the rules."""

import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers.generation import logits_process as reference

from stoker_workers.whisper.rules import NEVER, Rules, padded
from tests.workers.text import v2_batch
from tests.workers.text.device_watch import DEVICE, MIB, DeviceWatch

pytestmark = pytest.mark.slow

END, LANGUAGES, TASK, NO_SPEECH, NO_TIMESTAMPS, SIZE = 20, (21, 22, 23), 24, 25, 26, 60
RULES = Rules((LANGUAGES, (TASK,)), END, NO_SPEECH, NO_TIMESTAMPS + 1, True, 5, (3, 4), (5, END))
UNTIMED = replace(RULES, header=(*RULES.header, (NO_TIMESTAMPS,)), timestamps=False)
CPU = torch.device("cpu")


def outputs(rules, count=40):
    """Outputs of every length that the rules allow, drawn from random logits."""
    torch.manual_seed(0)
    written = [[] for _ in range(count)]
    for length in range(24):
        logits = 3 * torch.randn(count, SIZE)
        logits[:, END] = -20
        tokens = rules.apply(logits, padded(written, CPU), not length).exp().multinomial(1)[:, 0].tolist()
        written = [[*output, token] for output, token in zip(written, tokens, strict=True)]
    return [output[: random.Random(row).randint(len(rules.header), 24)] for row, output in enumerate(written)]


def test_timestamp_rules_agree_with_transformers():
    config = SimpleNamespace(no_timestamps_token_id=NO_TIMESTAMPS, eos_token_id=END, max_initial_timestamp_index=5)
    theirs = reference.WhisperTimeStampLogitsProcessor(config, begin_index=2)
    written = outputs(RULES, 300)
    logits = 3 * torch.randn(len(written), SIZE)
    ours = RULES.apply(logits.clone(), padded(written, CPU), False)
    logits[:, [3, 4, *LANGUAGES, TASK, NO_SPEECH]] = NEVER
    for output, row, scores in zip(written, logits, ours, strict=True):
        torch.testing.assert_close(scores, theirs(torch.tensor([output]), row[None])[0].log_softmax(0))


@pytest.mark.parametrize("size", [1, 2, 3])
def test_penalty_and_repeat_ban_agree_with_transformers(size):
    rules = replace(UNTIMED, repetition_penalty=1.7, no_repeat_ngram_size=size)
    written = [output for output in outputs(UNTIMED, 100) if len(output) > 3]
    logits = torch.randn(len(written), SIZE)
    ours = rules.apply(logits.clone(), padded(written, CPU), False)
    logits[:, [3, 4, *range(END + 1, SIZE)]] = NEVER
    theirs = reference.LogitsProcessorList(
        [reference.RepetitionPenaltyLogitsProcessor(1.7), reference.NoRepeatNGramLogitsProcessor(size)]
    )
    for output, row, scores in zip(written, logits, ours, strict=True):
        torch.testing.assert_close(scores, theirs(torch.tensor([output]), row[None])[0].log_softmax(0))


def test_the_header_picks_a_language_and_hands_back_no_speech():
    logits = torch.randn(1, SIZE).repeat(5, 1)
    logits[:, 22] = logits[0, list(LANGUAGES)].max() + 0.1
    written = [[], [22], [22, TASK], [22, TASK, NO_TIMESTAMPS], [22, TASK, NO_TIMESTAMPS, 7]]
    scores = UNTIMED.apply(logits.clone(), padded(written, CPU), True)
    allowed = [set(row.isfinite().nonzero()[:, 0].tolist()) for row in scores]
    text = set(range(END + 1)) - {3, 4}
    assert allowed == [{22}, {TASK}, {NO_TIMESTAMPS}, text - {5, END}, text]
    assert scores[0, 22] == pytest.approx(logits[0].log_softmax(0)[NO_SPEECH].item(), abs=1e-5)


@pytest.mark.parametrize("chunk_bytes", [2500, 2**20])
def test_both_adapters_give_each_row_its_own_rules(monkeypatch, chunk_bytes):
    from vllm import SamplingParams
    from vllm.v1.sample.logits_processor import BatchUpdate
    from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsContext

    from stoker_workers.whisper.processors import V1Rules, V2Rules, extra_args

    monkeypatch.setattr("stoker_workers.whisper.processors._CHUNK_BYTES", chunk_bytes)
    rows = [*((rules, output) for rules in (RULES, UNTIMED) for output in outputs(rules, 3)), (RULES, []), (None, [1])]
    logits = torch.randn(len(rows), SIZE)
    expected = logits.clone()
    for row, (rules, output) in enumerate(rows[:-1]):
        expected[row] = rules.apply(logits[row, None].clone(), padded([output], CPU), not output)
    params = [SamplingParams(extra_args=rules and extra_args(rules)) for rules, _ in rows]

    first = V1Rules(None, CPU, False)
    added = [(row, params[row], [9], output) for row, (_, output) in enumerate(rows)]
    first.update_state(BatchUpdate(batch_size=len(rows), removed=[], added=added, moved=[]))
    torch.testing.assert_close(first.apply(logits.clone()), expected)

    # Slots are not rows, prompts differ in length, and what lies past a request's end is stale.
    slots, prompts, table = np.arange(len(rows))[::-1].copy(), np.arange(len(rows)) + 1, torch.full((8, 40), SIZE - 1)
    lengths = prompts[slots] + [len(output) for _, output in rows]
    for slot, length, (_, output) in zip(slots, lengths, rows, strict=True):
        table[slot, prompts[slot] : length] = torch.tensor(output)
    prompt_len = SimpleNamespace(np=prompts, gpu=torch.tensor(prompts))
    second = V2Rules(None, SimpleNamespace(all_token_ids=SimpleNamespace(gpu=table), prompt_len=prompt_len))
    assert [second.add_request(slot, its) for slot, its in zip(slots, params, strict=True)] == [True] * 7 + [False]
    mapping = torch.tensor(slots, dtype=torch.int32)
    context = LogitsContext(mapping, mapping, slots, None, None, torch.tensor(lengths - 1), lengths)
    torch.testing.assert_close(second.apply(logits.clone(), context), expected)


def test_a_full_batch_and_a_full_cache_of_masks_fit_and_never_wait():
    from stoker_workers.whisper.processors import V2Rules, extra_args

    header = (tuple(range(50_259, 50_359)), (50_360,), (50_364,))
    large = Rules(header, 50_257, 50_363, 50_365, True, 50, (1, 2), (220,), 1.2, 64)
    # The first rows overfill the cache. The others share their rules, but are not neighbours.
    rules = [replace(large, suppressed=(row if row < 40 else 40 + row % 2,)) for row in range(512)]
    slots, table = list(range(512)), torch.empty(512, 448, dtype=torch.int32, device=DEVICE)
    processor = V2Rules(None, v2_batch.request_states(table, [1] * 512))
    for slot in slots:
        processor.add_request(slot, SimpleNamespace(extra_args=extra_args(rules[slot])))
    layout = v2_batch.context(slots, [448 if slot % 3 else 1 for slot in slots], [[]] * 512, DEVICE)
    logits = torch.empty(512, 51_866, device=DEVICE)
    with DeviceWatch() as watch:
        processor.apply(logits, layout)
    assert 32 * MIB < watch.peak < 128 * MIB
