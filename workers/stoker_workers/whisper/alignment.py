"""Times each token by where in the sound the decoder looks while it writes it."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from stoker_workers.whisper.segments import TICK
from stoker_workers.whisper.side_model import SideModel

_SMOOTHING_TICKS = 7


def align(
    side_model: SideModel,
    heads: Sequence[tuple[int, int]],
    features: torch.Tensor,
    seconds: float,
    opening: list[int],
    text: list[int],
    vocabulary_size: int,
) -> tuple[list[float], list[float]]:
    """When each token of `text` starts and the last one ends, and each one's probability. Runs on the side model."""
    model, encoded = side_model.model, side_model.encode(features)
    tokens = torch.tensor([opening + text], device=side_model.device)
    attentions = [layer.encoder_attn for layer in model.model.decoder.layers]
    seen: dict[torch.nn.Module, torch.Tensor] = {}
    by_layer = defaultdict(list)
    for layer, head in heads:
        by_layer[attentions[layer]].append(head)
    # Fused attention keeps no weights, so those of the few heads that matter are worked out again.
    with contextlib.ExitStack() as hooks:
        for projection in (each for attention in by_layer for each in (attention.q_proj, attention.k_proj)):
            hooks.enter_context(projection.register_forward_hook(lambda module, _, out: seen.update({module: out})))
        hidden = model.model.decoder(input_ids=tokens, encoder_hidden_states=encoded, use_cache=False).last_hidden_state

    ticks, weights = max(1, round(seconds / TICK)), []
    for attention, chosen in by_layer.items():
        queries, keys = (
            seen[projection][0].unflatten(1, (attention.num_heads, -1))[:, chosen].float()
            for projection in (attention.q_proj, attention.k_proj)
        )
        weights.append((torch.einsum("thd,shd->hts", queries, keys[:ticks]) * attention.scaling).softmax(2))
    # The row of one token is where the model looks to write the next.
    rows = slice(len(opening) - 1, None)
    starts = first_ticks(-_smoothed(torch.cat(weights))[rows].double().cpu().numpy())
    chances = model.proj_out(hidden[0, rows][:-1])[:, :vocabulary_size].float().softmax(1)
    return [tick * TICK for tick in starts], chances.gather(1, tokens[0, len(opening) :, None])[:, 0].tolist()


def _smoothed(weights: torch.Tensor) -> torch.Tensor:
    spread, mean = torch.std_mean(weights, dim=1, keepdim=True, correction=0)
    scaled = torch.nn.functional.pad((weights - mean) / (spread + 1e-9), [_SMOOTHING_TICKS // 2] * 2, "replicate")
    return scaled.unfold(2, _SMOOTHING_TICKS, 1).median(3).values.mean(0)


def first_ticks(costs: NDArray[np.float64]) -> list[int]:
    """Dynamic time warping: the column at which the cheapest path from corner to corner enters each row."""
    rows, columns = costs.shape
    entries, diagonals = np.zeros((rows, columns), int), np.zeros((rows, columns), bool)
    above = np.cumsum(costs[0])
    for row in range(1, rows):
        # A path enters the row somewhere and then runs along it, so one running minimum does the whole row.
        above_left = np.concatenate([[np.inf], above[:-1]])
        diagonals[row] = above_left <= above
        along = np.cumsum(costs[row])
        entering = np.minimum(above, above_left) - along + costs[row]
        cheapest = np.minimum.accumulate(entering)
        entries[row] = np.maximum.accumulate(np.where(entering == cheapest, np.arange(columns), 0))
        above = cheapest + along
    starts, column = [0] * rows, columns - 1
    for row in range(rows - 1, 0, -1):
        starts[row] = int(entries[row, column])
        column = starts[row] - int(diagonals[row, starts[row]])
    return starts
