"""Passes KV blocks from a beam to its children. This is all that reaches into vLLM's cache manager."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager

Table = list[Any]
"""A sequence's blocks in order, with one reference to each."""


def can_share(scheduler: Any) -> bool:
    """Whether a sequence's whole state is one append-only table that nothing else writes to.

    It is not with sliding windows, state-space layers, a draft model's cache or a KV connector.
    """
    managers = scheduler.kv_cache_manager.coordinator.single_type_managers
    return (
        [type(manager) for manager in managers] == [FullAttentionManager]
        and managers[0].block_size == scheduler.hash_block_size
        and not (scheduler.connector or scheduler.num_lookahead_tokens or scheduler.prefix_replay_tokens)
    )


class Blocks:
    def __init__(self, cache_manager: Any) -> None:
        self._manager = cache_manager.coordinator.single_type_managers[0]
        self._pool, self._size = cache_manager.block_pool, self._manager.block_size
        self.allowance: int = self._pool.num_gpu_blocks // 2
        """The most that all searches together may hold between steps."""

    def spare(self, running: Iterable[Any]) -> int:
        """Free blocks, less those that the running requests are about to need."""
        lengths = ((r, r.num_tokens_with_spec + r.num_output_placeholders) for r in running)
        needed = sum(max(0, self._count(length) - len(self._table(request))) for request, length in lengths)
        return int(self._pool.get_num_free_blocks()) - needed

    def distinct(self, tables: Iterable[Table], requests: Iterable[Any]) -> int:
        return len(set(map(id, chain(*tables, *map(self._table, requests)))))

    def take(self, request: Any) -> Table:
        """The blocks of a request's prompt. Empty if it was preempted while its answer was on the way."""
        table: Table = self._manager.pop_blocks_for_free(request.request_id)
        used = self._count(request.num_prompt_tokens)
        self.free(table[used:])
        return table[:used]

    def hand_over(self, table: Table, child: Any) -> None:
        """Give the table away to a request that is one token longer, which writes on in its last block."""
        child.num_computed_tokens = child.num_tokens - 1
        self._manager.req_to_blocks[child.request_id] = table
        self._manager.num_cached_block[child.request_id] = child.num_computed_tokens // self._size

    def fork(self, table: Table, child: Any) -> None:
        """Share the table with such a request, which gets a copy of the last block unless that is full."""
        self._pool.touch(table)
        self.hand_over(list(table), child)
        if child.num_computed_tokens % self._size:
            # The engine copies before its next forward pass, and holds on to both blocks until then.
            self._manager._apply_cow(child.request_id, len(table) - 1, table[-1], self._pool.get_new_blocks(1)[0])

    def take_back(self, child: Any) -> None:
        self._manager.free(child.request_id)
        child.num_computed_tokens = 0

    def free(self, table: Table) -> None:
        # Last first, so that the prefix cache keeps the shared blocks longest.
        self._pool.free_blocks(reversed(table))

    def _table(self, request: Any) -> Table:
        return self._manager.req_to_blocks.get(request.request_id) or []

    def _count(self, tokens: int) -> int:
        return int(-(-tokens // self._size))
