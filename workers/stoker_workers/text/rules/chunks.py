"""Rows that a rule takes together, and their tokens on the device. Each layout of a batch has its own kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stoker_workers.text.rules.rows import NO_TOKEN, Row, Tokens
from stoker_workers.text.rules.upload import upload


class Chunk(ABC):
    """Nothing here takes more operations for more rows."""

    def __init__(self, rows: list[Row], device: torch.device) -> None:
        self.rows, self.device = rows, device
        self.is_exact = not any(row.slack for row in rows)
        """Whether the host knows every row's length."""

    @cached_property
    def index(self) -> Tensor:
        """Each row's place in the logits."""
        return upload([row.request for row in self.rows], self.device)

    @cached_property
    def written(self) -> Tensor:
        return self.column(row.written for row in self.rows)

    @abstractmethod
    def recent(self, count: int) -> Tensor:
        """Each row's last `count` tokens, with `NO_TOKEN` before them where it has fewer."""

    def read_written(self) -> list[int]:
        """Waits for the device unless the chunk is exact."""
        return [row.written for row in self.rows] if self.is_exact else self.written[:, 0].tolist()

    def store(self, scores: Tensor, logits: Tensor) -> None:
        logits.index_copy_(0, self.index, scores)

    def column(self, values: Iterable[float]) -> Tensor:
        """A value for each row, shaped to broadcast over the vocabulary."""
        return upload(list(values), self.device)[:, None]

    def setting(self, name: str) -> Tensor:
        return self.column(getattr(row.rules, name) for row in self.rows)

    def padded(self, runs: Sequence[Sequence[int] | Tokens]) -> Tensor:
        """Tokens for each row, with `NO_TOKEN` after the shorter runs."""
        tokens = np.full((len(runs), max(1, *map(len, runs))), NO_TOKEN, np.int64)
        for line, run in zip(tokens, runs, strict=True):
            line[: len(run)] = run
        return upload(tokens, self.device)

    def ages(self, count: int) -> Tensor:
        """For each column of `recent(count)`, how far back it lies. The last token's age is 1."""
        return torch.arange(count, 0, -1, device=self.device)


class HostChunk(Chunk):
    """The tokens are on the host. `read(request, count)` gives up to `count` of a request's last."""

    def __init__(self, rows: list[Row], device: torch.device, read: Callable[[int, int], Tokens]) -> None:
        super().__init__(rows, device)
        self._read = read

    def recent(self, count: int) -> Tensor:
        tokens = np.full((len(self.rows), count), NO_TOKEN, np.int64)
        for line, row in zip(tokens, self.rows, strict=True):
            run = self._read(row.request, count)
            line[count - len(run) :] = run
        return upload(tokens, self.device)


class TableChunk(Chunk):
    """The tokens are in a table on the device, where each request has the line that `slots` names."""

    def __init__(self, rows: list[Row], table: Tensor, slots: list[int]) -> None:
        super().__init__(rows, table.device)
        self._table, self._slots = table, slots

    @cached_property
    def lengths(self) -> Tensor:
        return self.column(row.length for row in self.rows)

    def recent(self, count: int) -> Tensor:
        starts = self.column(self._slots[row.request] * self._table.shape[1] for row in self.rows)
        places = self.lengths - self.ages(count)
        missing = places < 0
        return self._table.take(places.clamp_(min=0).add_(starts)).long().masked_fill_(missing, NO_TOKEN)


class Drafts:
    """The layout of a step under speculation, where a request has a row for each of its drafts and one more."""

    def __init__(self, context: Any) -> None:
        self.context = context
        self.counts: Tensor = (context.idx_mapping[:, None] == context.expanded_idx_mapping).sum(1) - 1
        self.first_rows: Tensor = (self.counts + 1).cumsum(0) - self.counts - 1


class DraftChunk(TableChunk):
    """The host names every row that a request may have. One that it lacks repeats the request's last."""

    def __init__(self, rows: list[Row], table: Tensor, slots: list[int], drafts: Drafts) -> None:
        super().__init__(rows, table, slots)
        requests, wanted = upload([[row.request for row in rows], [row.draft for row in rows]], self.device)
        self._context = drafts.context
        self._drafts = drafts.counts[requests].minimum(wanted)
        self.index = drafts.first_rows[requests] + self._drafts

    @cached_property
    def lengths(self) -> Tensor:
        positions: Tensor = self._context.pos[self.index]
        return positions[:, None] + 1

    @cached_property
    def written(self) -> Tensor:
        return self.lengths - self.column(row.length - row.written for row in self.rows)

    def recent(self, count: int) -> Tensor:
        tokens = super().recent(count)
        # The table does not hold drafts. Each is the input of its own row.
        if reach := min(count, max(row.draft for row in self.rows)):
            ages, last = self.ages(reach), tokens[:, -reach:]
            inputs = self._context.input_ids[(self.index[:, None] + 1 - ages).clamp_(min=0)]
            last.copy_(torch.where(ages <= self._drafts[:, None], inputs, last))
        return tokens

    def store(self, scores: Tensor, logits: Tensor) -> None:
        if (first := self.rows[0]).draft:
            # The chunk before had this request's first rows, and a repeat of one must not get the rule twice.
            count = sum(row.request == first.request for row in self.rows)
            repeats = self._drafts[:count, None] < first.draft
            scores[:count] = torch.where(repeats, logits[self.index[:count]], scores[:count])
        super().store(scores, logits)
