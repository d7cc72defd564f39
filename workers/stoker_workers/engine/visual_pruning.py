"""CDPruner (Zhang et al., 2025), between a vision model's projector and its language model.

It keeps the visual tokens that maximise a determinant of their similarities, weighted by their relevance to the text.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

FIELDS = ("stoker_runs", "stoker_query", "stoker_relevance_weight")
"""Of a picture: the length of each run of its tokens with how many to keep, the text's tokens, and the weight."""

_EPSILON = 1e-6


def install(model: Any) -> None:
    embed = model.embed_multimodal

    def embed_and_prune(**inputs: Any) -> Any:
        if FIELDS[0] not in inputs:
            return embed(**inputs)
        orders = [inputs.pop(name) for name in FIELDS]
        return [
            prune(tokens, runs.tolist(), model.embed_input_ids(query.to(tokens.device)), float(weight))
            for tokens, runs, query, weight in zip(embed(**inputs), *orders, strict=True)
        ]

    model.embed_multimodal = embed_and_prune


def prune(tokens: Tensor, runs: list[list[int]], text: Tensor, weight: float) -> Tensor:
    """Each run, such as a tile, is pruned alone, since the prompt has been laid out for their new lengths."""
    direction = normalize(text.float(), dim=1).mean(0)
    kept = []
    for run, (_, count) in zip(tokens.split([length for length, _ in runs]), runs, strict=True):
        # Some models follow a token's embedding with more for their deeper layers.
        units = normalize(run[:, : len(direction)].float(), dim=1)
        relevance = units @ direction
        relevance = (relevance - relevance.min() + _EPSILON) / (relevance.max() - relevance.min() + _EPSILON)
        kernel = (units @ units.T) * (1 - weight + weight * relevance.outer(relevance))
        kept.append(run[most_diverse(kernel, count).sort().values])
    return torch.cat(kept)


def most_diverse(kernel: Tensor, count: int) -> Tensor:
    """Greedy MAP inference for a determinantal point process (Chen et al., 2018). It never waits for the device."""
    gains, factor = kernel.diagonal().clone(), kernel.new_zeros(count, len(kernel))
    chosen = []
    for step in range(count):
        chosen.append(best := gains.argmax(0, keepdim=True))
        residual = kernel[best] - factor[:step, best].T @ factor[:step]
        # A plain picture runs out of unlike tokens, and what is left is rounding.
        factor[step] = torch.where(gains[best] > _EPSILON, residual[0] * gains[best].clamp(min=_EPSILON).rsqrt(), 0)
        gains.sub_(factor[step].square()).index_fill_(0, best, -torch.inf)
    return torch.cat(chosen)
