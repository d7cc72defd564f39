"""What a job should write: by transformers where it has the rule, and otherwise by the rule's formula."""

import itertools
import math

import pytest
import regex
import torch

from stoker_schemas.model_config import WATERMARK_KEY
from tests.workers.gpu_runner.cases import favour_successor
from tests.workers.gpu_runner.checkpoints import EOS, NEWLINE, PIECES, spelled
from tests.workers.text.support import greedy, log_probabilities, warped

_SAME_NAME = {
    "max_new_tokens",
    "min_new_tokens",
    "eos_token_id",
    "repetition_penalty",
    "no_repeat_ngram_size",
    "bad_words_ids",
    "suppress_tokens",
    "begin_suppress_tokens",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "guidance_scale",
}
_WARPERS = {"temperature", "top_k", "top_p", "min_p", "typical_p"}


def greedy_tokens(model, job):
    from transformers import WatermarkingConfig

    prompt = job["token_ids"]
    options = {name: job[name] for name in job.keys() & _SAME_NAME}
    processors = []
    if "logit_bias" in job:
        options["sequence_bias"] = {(int(token),): bias for token, bias in job["logit_bias"].items()}
    if "watermark" in job:
        options["watermarking_config"] = WatermarkingConfig(greenlist_ratio=0.5, hashing_key=WATERMARK_KEY)
    if "structured" in job:
        options["prefix_allowed_tokens_fn"] = _matching(job["structured"]["regex"], len(prompt))
    if job.keys() & {"repeat_last_n", "penalize_newline"}:
        processors.append(_windowed_penalty(job, options.pop("repetition_penalty")))
    if job.keys() & {"frequency_penalty", "presence_penalty"}:
        processors.append(_counted_penalty(job))
    if "extra" in job:
        processors.append(favour_successor(job["extra"]))
    return greedy(prompt, model, logits_processor=processors, **options)


def _matching(pattern, prompt_length):
    def allowed(_batch, ids):
        text = spelled(ids[prompt_length:].tolist())
        pieces = [token for token in range(len(PIECES)) if token != EOS]
        fitting = [token for token in pieces if regex.fullmatch(pattern, text + spelled([token]), partial=True)]
        return [*fitting, EOS] if regex.fullmatch(pattern, text) else fitting

    return allowed


def _windowed_penalty(job, penalty):
    def process(ids, scores):
        recent = set(ids[0, -job.get("repeat_last_n", 0) :].tolist())
        for token in recent if job.get("penalize_newline", True) else recent - {NEWLINE}:
            scores[0, token] *= penalty if scores[0, token] < 0 else 1 / penalty
        return scores

    return process


def _counted_penalty(job):
    def process(ids, scores):
        counts = torch.bincount(ids[0, len(job["token_ids"]) :], minlength=len(PIECES))
        return scores - counts * job.get("frequency_penalty", 0) - (counts > 0) * job.get("presence_penalty", 0)

    return process


def distributions(model, prompt, tokens):
    """The log-probabilities from which each of the tokens was chosen."""
    return log_probabilities(prompt + tokens, model)[len(prompt) - 1 : -1]


def count_outside_the_cut(model, job, tokens):
    """How many of the tokens the job's sampling options rule out."""
    rows = distributions(model, job["token_ids"], tokens)
    rows = warped(rows, **{name: job[name] for name in job.keys() & _WARPERS})
    ranks = [int((row > row[token]).sum()) for row, token in zip(rows, tokens, strict=True)]
    chances = rows.double().softmax(1).sort(descending=True).values.tolist()
    if "mirostat" in job:
        return _count_outside_mirostat(job, chances, ranks)
    if "tfs_z" in job:
        return sum(rank >= _tail_free_size(row, job["tfs_z"]) for row, rank in zip(chances, ranks, strict=True))
    return sum(row[token] == -math.inf for row, token in zip(rows, tokens, strict=True))


def _tail_free_size(chances, z):
    bends = torch.tensor(chances).diff(2).abs()
    return max(1, int((bends.cumsum(0) <= z * bends.sum()).sum()))


def _count_outside_mirostat(job, chances, ranks):
    mu, outside = 2 * job["mirostat_tau"], 0
    for row, rank in zip(chances, ranks, strict=True):
        size = _zipf_size(row, mu) if job["mirostat"] == 1 else sum(-math.log2(chance) <= mu for chance in row)
        kept = row[: max(1, size)]
        outside += rank >= len(kept)
        mu -= job["mirostat_eta"] * (-math.log2(row[rank] / sum(kept)) - job["mirostat_tau"])
    return outside


def _zipf_size(chances, mu):
    drops = [math.log(first / second) for first, second in itertools.pairwise(chances[:100])]
    steps = [math.log((rank + 1) / rank) for rank in range(1, 100)]
    exponent = sum(step * drop for step, drop in zip(steps, drops, strict=True)) / sum(step**2 for step in steps)
    return int(((exponent - 1) * 2**mu / (1 - len(chances) ** (1 - exponent))) ** (1 / exponent))


def check_scores(scored, tokens, rows, alternatives, tolerance=1e-3):
    """Holds a result's tokens, with their log-probabilities, against rows of the model's own."""
    assert [token.id for token in scored] == tokens
    for token, row in zip(scored, rows, strict=True):
        assert token.logprob == pytest.approx(row[token.id].item(), abs=tolerance)
        best = row.topk(alternatives).values.tolist()
        assert [other.logprob for other in token.top] == pytest.approx(best, abs=tolerance)
        assert [row[other.id].item() for other in token.top] == pytest.approx(best, abs=tolerance)
