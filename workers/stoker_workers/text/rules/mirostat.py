"""Mirostat 1 and 2 (Basu et al., 2021), with surprise measured after the cut, as llama.cpp measures it.

The token is drawn here, since its surprise sets the next step's threshold.
"""

import functools
import math
import random
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from stoker_workers.text.rules.chunks import Chunk
from stoker_workers.text.rules.cuts import ranks
from stoker_workers.text.rules.rows import NO_TOKEN, Row
from stoker_workers.text.rules.tokens import NEVER, replayed

_FITTED_TOKENS = 100
_REMEMBERED_REQUESTS = 2**15
_NO_CELL = 0


def draw_v1(logits: Tensor, chunk: Chunk) -> Tensor:
    return _draw(logits, chunk, _zipf_cut)


def draw_v2(logits: Tensor, chunk: Chunk) -> Tensor:
    return _draw(logits, chunk, _surprise_cut)


def _draw(logits: Tensor, chunk: Chunk, keep: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    scores, order = logits.div_(chunk.setting("temperature")).sort(descending=True)
    tau, eta = chunk.setting("mirostat_tau"), chunk.setting("mirostat_eta")
    thresholds = _thresholds(chunk.device)
    sources, targets = map(chunk.column, zip(*map(thresholds.advance, chunk.rows), strict=True))
    mu = torch.where(sources == _NO_CELL, 2 * tau, thresholds.cells.gather(0, sources))

    kept = keep(scores, mu).clamp(min=1).minimum((scores > NEVER).sum(1, keepdim=True))
    scores.masked_fill_(ranks(scores) >= kept, NEVER)

    chance = chunk.column(random.Random(f"{row.rules.seed} {row.written}").random() for row in chunk.rows)
    token = order.gather(1, (scores.softmax(1).cumsum(1) < chance).sum(1, keepdim=True).minimum(kept - 1))
    if any(row.written < len(row.rules.replay) for row in chunk.rows):
        earlier = replayed(chunk)
        token = torch.where(earlier == NO_TOKEN, token, earlier)

    surprise = (scores.logsumexp(1, keepdim=True) - logits.gather(1, token)) / math.log(2)
    thresholds.cells.scatter_(0, targets, mu - eta * (surprise.nan_to_num(0, 0) - tau))
    return logits.fill_(NEVER).scatter_(1, token, 0)


@dataclass
class _Progress:
    first_cell: int
    reached: int = -1
    """The last position that was drawn."""


class _Thresholds:
    """Every request's mu. It is kept by request, because one that is preempted leaves the batch.

    A request has two cells, for even and odd positions, since the engine may ask about its last position again.
    """

    def __init__(self, device: torch.device) -> None:
        self.cells = torch.zeros(1 + 2 * _REMEMBERED_REQUESTS, 1, dtype=torch.float32, device=device)
        self._requests: OrderedDict[str, _Progress] = OrderedDict()

    def advance(self, row: Row) -> tuple[int, int]:
        """The cell that holds the row's mu, and the one for the next. Either may be `_NO_CELL`."""
        progress, written = self._progress(row.rules.request_id), row.written
        # The engine also asks about positions that it is only reading again, and ignores the answer.
        if written and written not in (progress.reached, progress.reached + 1):
            return _NO_CELL, _NO_CELL
        progress.reached = written
        source = progress.first_cell + written % 2 if written else _NO_CELL
        return source, progress.first_cell + (written + 1) % 2

    def _progress(self, request_id: str) -> _Progress:
        requests = self._requests
        if request_id in requests:
            requests.move_to_end(request_id)
        elif len(requests) < _REMEMBERED_REQUESTS:
            requests[request_id] = _Progress(1 + 2 * len(requests))
        else:
            _, oldest = requests.popitem(last=False)
            requests[request_id] = _Progress(oldest.first_cell)
        return requests[request_id]


_thresholds = functools.cache(_Thresholds)


def _zipf_cut(scores: Tensor, mu: Tensor) -> Tensor:
    """Version 1: fit Zipf's law to the likeliest tokens, and solve it for how many to keep."""
    top, size = scores[:, :_FITTED_TOKENS].double(), scores.shape[1]
    in_play = top[:, 1:] > NEVER
    steps = (1 + 1 / (ranks(in_play).double() + 1)).log() * in_play
    exponent = (steps * -top.diff().nan_to_num(0, 0, 0)).sum(1, keepdim=True) / steps.square().sum(1, keepdim=True)
    excess = exponent - 1
    count = (excess * mu.double().exp2() / (1 - size**-excess)) ** (1 / exponent)
    return count.nan_to_num(size).clamp(max=size).long()


def _surprise_cut(scores: Tensor, mu: Tensor) -> Tensor:
    """Version 2: keep the tokens whose surprise is at most mu."""
    return (scores.log_softmax(1).div_(-math.log(2)) <= mu).sum(1, keepdim=True)
