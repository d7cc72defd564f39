"""Each rule, in a batch whose rows have different settings, against transformers or a scalar version of its formula."""

import itertools
import math
import random
import statistics
from functools import cache, partial

import pytest
import torch

from stoker_workers.text.rules import mirostat, watermark
from stoker_workers.text.rules.chunks import HostChunk
from stoker_workers.text.rules.order import apply_rules as apply_in_chunks
from stoker_workers.text.rules.rows import Row, Rules
from tests.workers.text.support import warped

pytestmark = pytest.mark.slow

VOCABULARY, MOST, KEY = 300, 10_000, 15_485_863
NEVER = float("-inf")
names = (f"request-{number}" for number in itertools.count())


def rules(**settings):
    return Rules(**{"request_id": next(names), "most": MOST, "way_out": 2} | settings)


def row(index, its_rules, tokens=(1,), written=0):
    return Row(index, its_rules, len(tokens), written, tokens[-1]), tokens


def apply_rules(logits, rows):
    histories = {row.request: tokens for row, tokens in rows}
    chunk = partial(HostChunk, device=logits.device, read=lambda request, count: histories[request][-count:])
    return apply_in_chunks(logits, [row for row, _ in rows], chunk)


def check(settings, reference, seeds=20):
    """`reference` gets one row's settings, tokens, count of written tokens and logits. The last row has no rules."""
    changed = 0
    for seed in range(seeds):
        draw = random.Random(seed)
        logits = torch.randn(len(settings) + 1, VOCABULARY, generator=torch.manual_seed(seed)) * 3
        if seed % 2:
            logits[:, 10 + seed :: 2] = NEVER
        # Few distinct tokens, so that runs of them repeat.
        histories = [[draw.randrange(4) for _ in range(draw.choice([1, 2, 3, 9, 40]))] for _ in settings]
        rows = [
            row(at, rules(**settings[at]), tokens, draw.randrange(len(tokens))) for at, tokens in enumerate(histories)
        ]
        actual = apply_rules(logits.clone(), rows)
        for options, (one, tokens) in zip(settings, rows, strict=True):
            expected = reference(options, torch.tensor([tokens]), one.written, logits[one.request][None].clone())
            torch.testing.assert_close(actual[one.request], expected[0])
        assert torch.equal(actual[-1], logits[-1])
        changed += not torch.equal(actual, logits)
    assert changed > seeds / 4


@pytest.fixture(scope="module")
def hf():
    import transformers

    return transformers


def test_repetition_penalty(hf):
    settings = [{"repetition_penalty": 1.7}, {"repetition_penalty": 0.5}]
    check(settings, lambda its, ids, _, scores: hf.RepetitionPenaltyLogitsProcessor(*its.values())(ids, scores))


def test_windowed_and_counted_penalties():
    def reference(its, ids, written, scores):
        ids, window = ids[0].tolist(), its.get("repeat_last_n", -1)
        for token in set(ids if window < 0 else ids[::-1][:window]) - {its.get("unpenalized")}:
            scores[0, token] *= 2 if scores[0, token] < 0 else 1 / 2
        output = ids[len(ids) - written :]
        for token in set(output):
            scores[0, token] -= output.count(token) * its.get("frequency_penalty", 0) + its.get("presence_penalty", 0)
        return scores

    settings = [{"repeat_last_n": count} for count in (0, 1, 3, 1000)]
    settings += [{"unpenalized": 0, "frequency_penalty": 0.3}, {"repeat_last_n": 2, "presence_penalty": -1.5}]
    check([its | {"repetition_penalty": 2.0} for its in settings], reference)


def test_ngram_blocking(hf):
    settings = [{"no_repeat_ngram_size": size} for size in (1, 2, 3, 4, 50)]
    check(settings, lambda its, ids, _, scores: hf.NoRepeatNGramLogitsProcessor(*its.values())(ids, scores))


def test_a_long_ngram_must_match_in_every_place():
    opening = list(range(100, 139))
    histories = [[*opening[:place], 0, *opening[place + 1 :], 7, *opening] for place in range(39)]
    histories.append([*opening, 7, *opening])
    rows = [row(index, rules(no_repeat_ngram_size=40), tokens) for index, tokens in enumerate(histories)]
    assert apply_rules(torch.zeros(40, VOCABULARY), rows).isinf().nonzero().tolist() == [[39, 7]]


def test_bad_sequences(hf):
    runs = [[[7]], [[0, 9], [1, 9], [2, 3, 8]], [[5], [0, 0, 0, 0, 6], [3, 5], [1, 1, 4]]]
    settings = [{"bad_sequences": some} for some in runs]
    check(settings, lambda its, ids, _, scores: hf.NoBadWordsLogitsProcessor(*its.values())(ids, scores))


def test_suppression(hf):
    def reference(its, ids, written, scores):
        scores = hf.SuppressTokensLogitsProcessor(its.get("suppress_tokens", []))(ids, scores)
        return hf.SuppressTokensAtBeginLogitsProcessor(its.get("begin_suppress_tokens", []), ids.shape[1] - written)(
            ids, scores
        )

    check(
        [
            {"suppress_tokens": [0, 7]},
            {"begin_suppress_tokens": [4]},
            {"suppress_tokens": [1], "begin_suppress_tokens": [5]},
        ],
        reference,
    )


def test_forced_first_and_last_tokens(hf):
    for written in range(3):
        ids, logits = torch.ones(1, 1 + written, dtype=torch.long), torch.randn(1, VOCABULARY)
        expected = hf.ForcedEOSTokenLogitsProcessor(4, [8, 9])(ids, hf.ForcedBOSTokenLogitsProcessor(0)(ids, logits))
        expected = hf.SuppressTokensAtBeginLogitsProcessor([5], 2)(ids, expected)
        its = rules(most=3, forced_bos_token_id=0, forced_eos_token_id=[8, 9], begin_suppress_tokens=[5])
        assert torch.equal(apply_rules(logits, [row(0, its, written=written)]), expected)


def test_a_row_with_every_token_banned_takes_its_way_out():
    its = rules(suppress_tokens=list(range(VOCABULARY)), temperature=1.0, typical_p=0.5)
    assert apply_rules(torch.randn(1, VOCABULARY), [row(0, its)]).isfinite().nonzero().tolist() == [[0, 2]]


def test_the_cuts_that_transformers_has():
    settings = [{"typical_p": 0.2}, {"typical_p": 0.9}, {"typical_p": 0.01, "min_tokens_to_keep": 7}, {"top_k": 5}]
    settings += [{"top_p": 0.7, "min_p": 0.1}, {"top_k": 40, "top_p": 0.95, "min_p": 0.001, "typical_p": 0.6}, {}]
    check([its | {"temperature": 1.3} for its in settings], lambda its, ids, _, scores: warped(scores, **its))


def ranked(scores):
    """Tokens that are in play and their probabilities, best first."""
    probabilities, order = scores.double().softmax(-1).flatten().sort(descending=True, stable=True)
    return order[probabilities > 0].tolist(), probabilities[probabilities > 0].tolist()


def test_tail_free_sampling():
    def reference(its, ids, written, scores):
        scores = warped(scores, its["temperature"], its.get("top_k"))
        order, p = ranked(scores)
        bends = [abs(p[at] - 2 * p[at + 1] + p[at + 2]) for at in range(len(p) - 2)]
        for at, share in enumerate(itertools.accumulate(bend / sum(bends) for bend in bends)):
            if share > its["tfs_z"] and at >= its.get("min_tokens_to_keep", 1):
                scores[0, order[at:]] = NEVER
                break
        return scores

    settings = [{"tfs_z": 0.5}, {"tfs_z": 0.95}, {"tfs_z": 0.1, "min_tokens_to_keep": 6}]
    settings += [{"tfs_z": 0.9, "top_k": 8}, {"tfs_z": 0.5, "top_k": 2}]
    check([its | {"temperature": 1.5} for its in settings], reference)


def zipf_logits(step):
    """A language's distribution, with another steepness and order at each step."""
    ranks = torch.randperm(VOCABULARY * 10, generator=torch.manual_seed(step)) + 1
    return -random.Random(step).uniform(1.02, 1.3) * ranks.log()[None]


def mirostat_keeps(version, p, mu):
    if version == 2:
        return max(1, sum(-math.log2(each) <= mu for each in p))
    t = [math.log((at + 2) / (at + 1)) for at in range(99)]
    s = sum(t[at] * math.log(p[at] / p[at + 1]) for at in range(99)) / sum(each**2 for each in t)
    return max(1, int(((s - 1) * 2**mu / (1 - len(p) ** (1 - s))) ** (1 / s)))


def mirostat_run(its, steps):
    tokens = []
    for step in range(steps):
        tokens.append(apply_rules(zipf_logits(step), [row(0, its, written=step)]).argmax().item())
        # As the engine does when it reads a preempted request again.
        apply_rules(zipf_logits(0), [row(0, its, written=max(0, step - 5))] if step > 5 else [])
    return tokens


@pytest.mark.parametrize("tau", [2.0, 5.0])
@pytest.mark.parametrize("version", [1, 2])
def test_mirostat_follows_its_formula_and_its_surprise_approaches_tau(version, tau):
    mu, surprises = 2 * tau, []
    for step, token in enumerate(mirostat_run(rules(mirostat=version, mirostat_tau=tau, temperature=1.0, seed=3), 400)):
        order, p = ranked(zipf_logits(step))
        kept = p[: mirostat_keeps(version, p, mu)]
        chance = random.Random(f"3 {step}").random() * sum(kept)
        assert order.index(token) == sum(total < chance for total in itertools.accumulate(kept))
        surprises.append(-math.log2(kept[order.index(token)] / sum(kept)))
        mu -= 0.1 * (surprises[-1] - tau)
    assert statistics.mean(surprises[100:]) == pytest.approx(tau, abs=0.1)


@pytest.mark.parametrize("version", [1, 2])
def test_a_replay_restores_mirostats_threshold(version):
    settings = {"mirostat": version, "mirostat_tau": 3.0, "mirostat_eta": 0.8, "temperature": 0.9}
    whole = mirostat_run(rules(**settings), 40)
    assert mirostat_run(rules(**settings, replay=whole[:20]), 40) == whole


def test_mirostat_keeps_each_requests_threshold_while_others_come_and_go(monkeypatch):
    settings = {"mirostat": 2, "mirostat_tau": 3.0, "mirostat_eta": 0.8, "temperature": 0.9}
    alone = mirostat_run(rules(**settings), 30)
    monkeypatch.setattr(mirostat, "_REMEMBERED_REQUESTS", 3)
    monkeypatch.setattr(mirostat, "_thresholds", cache(mirostat._Thresholds))
    lasting = rules(**settings)
    for step, token in enumerate(alone):
        # Twice, as when a preemption drops the answer.
        for _ in range(2):
            rows = [row(0, rules(**settings, seed=step)), row(1, lasting, written=step)]
            assert apply_rules(zipf_logits(step).repeat(2, 1), rows)[1].argmax() == token
    assert mirostat_run(lasting, 30) == alone, "another attempt under the same id starts afresh"


def test_the_watermark_is_that_of_transformers(hf):
    marks = {key: hf.WatermarkLogitsProcessor(VOCABULARY, "cpu", 0.5, hashing_key=key) for key in (KEY, 99)}
    check(
        [{"watermark_key": key} for key in marks], lambda its, ids, _, scores: marks[its["watermark_key"]](ids, scores)
    )


def test_the_detector_needs_the_watermark_and_its_key(hf):
    def text(**settings):
        tokens, its = [1], rules(**settings)
        for step in range(150):
            logits = apply_rules(
                torch.randn(1, VOCABULARY, generator=torch.manual_seed(step)), [row(0, its, tokens, step)]
            )
            tokens.append(logits.softmax(1).multinomial(1).item())
        return tokens

    marked = text(watermark_key=KEY)
    found = watermark.detect(marked, KEY, VOCABULARY)
    assert found.watermarked
    assert not watermark.detect(marked, 99, VOCABULARY).watermarked
    assert not watermark.detect(text(), KEY, VOCABULARY).watermarked
    assert watermark.detect(marked * 3, KEY, VOCABULARY).scored <= found.scored + 1
    assert watermark.detect([1], KEY, VOCABULARY).z_score == 0

    theirs = hf.WatermarkLogitsProcessor(VOCABULARY, "cpu", 0.5)
    pairs = set(itertools.pairwise(marked))
    assert found.green == sum(theirs(torch.tensor([[a]]), torch.zeros(1, VOCABULARY))[0, b] > 0 for a, b in pairs)
