"""Classifier-free guidance (Sanchez et al., 2023). The scheduler has a negative row scored before each guided one."""

import torch
from torch import Tensor

from stoker_workers.text.rules.chunks import Chunk
from stoker_workers.text.rules.tokens import NEVER

SLOTS = 32
"""How many outputs are guided at once. Each keeps one row of scores on the device."""

_negative: dict[int, Tensor] = {}


def keep_negative(logits: Tensor, chunk: Chunk) -> Tensor:
    for row, logprobs in zip(chunk.rows, logits.log_softmax(1), strict=True):
        _negative[row.rules.guidance_slot] = logprobs.clone()
    return logits


def guide(logits: Tensor, chunk: Chunk) -> Tensor:
    negative = torch.stack([_negative[row.rules.guidance_slot] for row in chunk.rows])
    guided = logits.log_softmax(1).sub_(negative).mul_(chunk.setting("guidance_scale")).add_(negative)
    # A token that both rule out has no difference.
    return guided.nan_to_num_(NEVER, NEVER, NEVER)
