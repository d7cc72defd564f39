"""The green-list watermark of Kirchenbauer et al. (2023), with TGI's settings, and its detector."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from stoker_workers.text.rules.chunks import Chunk
from stoker_workers.text.rules.upload import upload

GREEN_SHARE = 0.5
BIAS = 2.0
# Text with no watermark scores higher about 3 times in 100,000.
THRESHOLD = 4.0


class Detection(NamedTuple):
    watermarked: bool
    z_score: float
    p_value: float
    green: int
    scored: int


def mark(scores: Tensor, chunk: Chunk) -> Tensor:
    """Lists are drawn on the host, so that they are the same on any hardware."""
    rows = chunk.rows
    previous = [row.previous for row in rows if row.previous is not None]
    if len(previous) < len(rows):
        # Waits for the device. Only an engine with a scheduler other than ours gets here.
        previous = chunk.recent(1)[:, 0].tolist()
    lists = [_green(token, row.rules.watermark_key, scores.shape[1]) for token, row in zip(previous, rows, strict=True)]
    return scores.add_(upload(torch.stack(lists), chunk.device), alpha=BIAS)


def detect(tokens: Sequence[int], key: int, vocab_size: int) -> Detection:
    # A pair that repeats is no new evidence.
    pairs = sorted(set(itertools.pairwise(tokens)))
    green = sum(token < vocab_size and bool(_green(previous, key, vocab_size)[token]) for previous, token in pairs)
    spread = math.sqrt(len(pairs) * GREEN_SHARE * (1 - GREEN_SHARE))
    z_score = (green - GREEN_SHARE * len(pairs)) / spread if pairs else 0.0
    return Detection(z_score > THRESHOLD, z_score, math.erfc(z_score / math.sqrt(2)) / 2, green, len(pairs))


@functools.lru_cache(512)
def _green(previous: int, key: int, vocab_size: int) -> Tensor:
    generator = torch.Generator("cpu").manual_seed(key * previous % (2**64 - 1))
    chosen = torch.randperm(vocab_size, generator=generator, device="cpu")[: int(vocab_size * GREEN_SHARE)]
    return torch.zeros(vocab_size, dtype=torch.bool, device="cpu").index_fill_(0, chosen, True)
