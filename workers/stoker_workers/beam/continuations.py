"""Shortens what a step sends to model runner V2, which still has a row for each beam of the last step.

One child of a beam has its request id, and runs on in its row. The others start as copies of that row.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from stoker_workers.beam.blocks import Table
from stoker_workers.beam.runner_rows import Fork, RowChanges


class _Row(NamedTuple):
    tokens: int
    block_ids: list[int]
    depth: int


class Continuations:
    def __init__(self, uses_mrope: bool) -> None:
        self._uses_mrope = uses_mrope
        self._rows: dict[str, _Row] = {}
        """Of the beams that have answered since the last step was scheduled, by request id."""

    def answered(self, beam: Any, table: Table) -> None:
        block_ids = [block.block_id for block in table]
        self._rows[beam.request_id] = _Row(beam.num_prompt_tokens, block_ids, beam.sampling_params.logprobs)

    def shorten(self, batch: Any, parents: Mapping[str, str]) -> None:
        """`parents` has the request id of each beam's parent. A beam that cannot use its row is sent whole."""
        rows, self._rows = self._rows, {}
        if not rows:
            return
        changes = RowChanges(tokens={}, forks=[], new_params={})
        kept: dict[str, _Row] = {}
        others = []
        for new in batch.scheduled_new_reqs:
            row = rows.get(new.req_id)
            if row and _shared_blocks(new, row) == len(row.block_ids):
                kept[new.req_id] = row
                _run_on(batch, new, row, changes)
            else:
                others.append(new)
        batch.scheduled_new_reqs = []
        for new in others:
            row = kept.get(parent := parents.get(new.req_id, ""))
            shared = row and _shared_blocks(new, row)
            # The positions after an image are worked out from the whole prompt.
            if shared is not None and not (self._uses_mrope and new.mm_features):
                token = changes.tokens[new.req_id] = new.prefill_token_ids[-1]
                changes.forks.append(Fork(new.req_id, parent, shared, new.block_ids[0][shared:]))
                new = replace(new, prompt_token_ids=[token], prefill_token_ids=[token], block_ids=([],), mm_features=[])
            batch.scheduled_new_reqs.append(new)
        batch.stoker_row_changes = changes if kept else None


def _shared_blocks(new: Any, row: _Row) -> int | None:
    """How many of the row's blocks a request starts with, if it is the row with one more token."""
    if new.num_computed_tokens == row.tokens == len(new.prefill_token_ids) - 1:
        for count in (len(row.block_ids), len(row.block_ids) - 1):
            if new.block_ids[0][:count] == row.block_ids[:count]:
                return count
    return None


def _run_on(batch: Any, new: Any, row: _Row, changes: RowChanges) -> None:
    batch.finished_req_ids.remove(new.req_id)
    running = batch.scheduled_cached_reqs
    running.req_ids.append(new.req_id)
    running.num_computed_tokens.append(new.num_computed_tokens)
    running.num_output_tokens.append(1)
    running.new_block_ids.append((new.block_ids[0][len(row.block_ids) :],))
    changes.tokens[new.req_id] = new.prefill_token_ids[-1]
    if new.sampling_params.logprobs != row.depth:
        changes.new_params[new.req_id] = new.sampling_params
