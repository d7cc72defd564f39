"""Temperature, and the cuts that narrow a draw. Each cut takes logits that are sorted, best first."""

from collections.abc import Callable

import torch
from torch import Tensor

from stoker_workers.text.rules.chunks import Chunk
from stoker_workers.text.rules.rows import Rules
from stoker_workers.text.rules.tokens import NEVER


def cut(logits: Tensor, chunk: Chunk) -> Tensor:
    scores, order = logits.div_(chunk.setting("temperature")).sort(descending=True)
    fewest = chunk.setting("min_tokens_to_keep")
    for name, drops in _CUTS.items():
        if any(getattr(row.rules, name) != getattr(Rules, name) for row in chunk.rows):
            value = chunk.setting(name)
            scores.masked_fill_(drops(scores, value, fewest) & (value != getattr(Rules, name)), NEVER)
    return logits.scatter_(1, order, scores)


def ranks(scores: Tensor) -> Tensor:
    return torch.arange(scores.shape[1], device=scores.device)


def _top_k(scores: Tensor, k: Tensor, _: Tensor) -> Tensor:
    return scores < scores.gather(1, k.clamp(1, scores.shape[1]) - 1)


def _top_p(scores: Tensor, p: Tensor, _: Tensor) -> Tensor:
    from_here_on = scores.softmax(1).flip(1).cumsum(1).flip(1)
    return (from_here_on <= 1 - p) & (ranks(scores) > 0)


def _min_p(scores: Tensor, p: Tensor, _: Tensor) -> Tensor:
    return scores < scores[:, :1] + p.log()


def _tail_free(scores: Tensor, z: Tensor, fewest: Tensor) -> Tensor:
    """As llama.cpp had it: the first token whose share of the curvature passes z is the first to go."""
    if scores.shape[1] < 3:
        return scores.isnan()
    in_play = scores[:, 2:] > NEVER
    curvature = scores.softmax(1).diff(2).abs() * in_play
    curvature = torch.where(curvature.sum(1, keepdim=True) > 1e-6, curvature, in_play)
    past = (curvature.cumsum(1) > z * curvature.sum(1, keepdim=True)) & in_play & (ranks(curvature) >= fewest)
    return torch.nn.functional.pad(past, (0, 2)).cumsum(1) > 0


def _typical(scores: Tensor, mass: Tensor, fewest: Tensor) -> Tensor:
    logprobs = scores.log_softmax(1)
    probability = logprobs.exp()
    distance, order = logprobs.sub_((logprobs * probability).nansum(1, keepdim=True)).abs_().sort()
    last = (probability.gather(1, order).cumsum(1) < mass).sum(1, keepdim=True).clamp(max=scores.shape[1] - 1)
    drops = (distance > distance.gather(1, last)) & (ranks(scores) >= fewest)
    return torch.empty_like(drops).scatter_(1, order, drops)


_CUTS: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "top_k": _top_k,
    "top_p": _top_p,
    "min_p": _min_p,
    "tfs_z": _tail_free,
    "typical_p": _typical,
}
