"""Rows of any lengths that decode together on transformers, and join and leave between steps.

Sources are padded on the right, and outputs on the left, so that every row's next token goes in the same column.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.modeling_outputs import BaseModelOutput


class Start(NamedTuple):
    source: list[int]
    prefixes: list[list[int]]
    """What the decoder has read in each of its rows."""


class _Row(NamedTuple):
    source_number: int
    source_length: int
    length: int


class Batch:
    """Everything here blocks. A row's place is that of its logits in the last answer."""

    def __init__(self, model: Any, context: int) -> None:
        self._model, self._positions = model, _Positions(model, context)
        self._numbers = itertools.count()
        self.clear()

    def clear(self) -> None:
        self._cache: Any = None
        self._rows: list[_Row] = []

    def add(self, starts: Sequence[Start]) -> Tensor:
        """Appends their rows, whose prefixes all have one length, and gives their next logits."""
        lengths = [len(start.source) for start in starts]
        sources = self._tensor([start.source + [0] * (max(lengths) - len(start.source)) for start in starts])
        mask = self._mask(lengths)
        encoded = self._model.get_encoder()(input_ids=sources, attention_mask=mask).last_hidden_state
        owners = self._tensor([at for at, start in enumerate(starts) for _ in start.prefixes])
        # The logits of a long prefix would take gigabytes.
        with self._model.get_output_embeddings().register_forward_pre_hook(lambda _, args: (args[0][:, -1:],)):
            output = self._model(
                encoder_outputs=BaseModelOutput(encoded[owners]),
                attention_mask=mask[owners],
                decoder_input_ids=self._tensor([prefix for start in starts for prefix in start.prefixes]),
                use_cache=True,
            )
        self._width = encoded.shape[2]
        self._append(output.past_key_values)
        for start, number in zip(starts, self._numbers, strict=False):
            self._rows += [_Row(number, len(start.source), len(prefix)) for prefix in start.prefixes]
        return output.logits[:, -1].float()

    def advance(self, parents: list[int], tokens: list[int]) -> Tensor:
        """The new rows are these parents, each with one more token. Gives their next logits."""
        self._select(parents)
        lengths = [row.length for row in self._rows]
        self._rows = [row._replace(length=row.length + 1) for row in self._rows]
        source_mask = self._mask([row.source_length for row in self._rows])
        # The cache has the source's keys and values, so only this shape is read.
        encoded = torch.zeros((), dtype=self._model.dtype, device=self._model.device)
        with self._positions.at(self._tensor(lengths)):
            output = self._model(
                encoder_outputs=BaseModelOutput(encoded.expand(*source_mask.shape, self._width)),
                attention_mask=source_mask,
                decoder_input_ids=self._tensor(tokens)[:, None],
                decoder_attention_mask=self._mask([row.length for row in self._rows]).flip(1),
                past_key_values=self._cache,
                use_cache=True,
            )
        return output.logits[:, -1].float()

    def _select(self, parents: list[int]) -> None:
        if parents == list(range(len(self._rows))):
            return
        before, self._rows = self._rows, [self._rows[parent] for parent in parents]
        index, longest = self._tensor(parents), max(row.length for row in self._rows)
        for layer in self._cache.self_attention_cache.layers:
            layer.keys, layer.values = (
                old[:, :, -longest:].index_select(0, index) for old in (layer.keys, layer.values)
            )
        # Beams mostly change places with others of the same source.
        if [row.source_number for row in before] != [row.source_number for row in self._rows]:
            longest = max(row.source_length for row in self._rows)
            for layer in self._cache.cross_attention_cache.layers:
                layer.keys, layer.values = (
                    old[:, :, :longest].index_select(0, index) for old in (layer.keys, layer.values)
                )

    def _append(self, cache: Any) -> None:
        if self._cache is None:
            self._cache = cache
            return
        for name, on_the_left in (("self_attention_cache", True), ("cross_attention_cache", False)):
            for ours, new in zip(getattr(self._cache, name).layers, getattr(cache, name).layers, strict=True):
                ours.keys = _stacked(ours.keys, new.keys, on_the_left)
                ours.values = _stacked(ours.values, new.values, on_the_left)

    def _mask(self, lengths: list[int]) -> Tensor:
        return (torch.arange(max(lengths), device=self._model.device) < self._tensor(lengths)[:, None]).long()

    def _tensor(self, values: list[Any]) -> Tensor:
        return torch.tensor(values, device=self._model.device)


def _stacked(upper: Tensor, lower: Tensor, on_the_left: bool) -> Tensor:
    width = max(upper.shape[2], lower.shape[2])
    gaps = [(part, width - part.shape[2]) for part in (upper, lower)]
    return torch.cat([pad(part, (0, 0, gap, 0) if on_the_left else (0, 0, 0, gap)) for part, gap in gaps])


class _Seen(Exception):
    pass


class _Positions:
    """transformers gives all rows the position of their column. T5's are relative, and the others need their own."""

    def __init__(self, model: Any, context: int) -> None:
        self._module = getattr(model.get_decoder(), "embed_positions", None)
        if self._module is None:
            return

        def keep(_module: Any, _arguments: Any, output: Tensor) -> None:
            self._table = output.reshape(context, -1)
            raise _Seen

        # Each family has its own offset, or works them out from which tokens are padding.
        token = 0 if model.config.pad_token_id else 1
        with self._module.register_forward_hook(keep), contextlib.suppress(_Seen):
            model.get_decoder()(input_ids=torch.full((1, context), token, device=model.device))

    @contextlib.contextmanager
    def at(self, positions: Tensor) -> Iterator[None]:
        with contextlib.ExitStack() as hooks:
            if self._module is not None:
                hooks.enter_context(self._module.register_forward_hook(lambda *_: self._table[positions][:, None]))
            yield
