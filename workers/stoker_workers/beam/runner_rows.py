"""Makes model runner V2 apply a step's changes to the rows of beams. Importing this installs it.

A worker that has a process of its own imports it as it unpickles the first `RowChanges`.
"""

from typing import Any, NamedTuple

import torch
from vllm.utils.torch_utils import async_tensor_h2d
from vllm.v1.worker.gpu.model_runner import GPUModelRunner

_add_requests = GPUModelRunner.add_requests


class Fork(NamedTuple):
    request_id: str
    parent_id: str
    shared_blocks: int
    own_blocks: list[int]


class RowChanges(NamedTuple):
    tokens: dict[str, int]
    """The token that each beam goes on with, in place of the one that the runner chose."""
    forks: list[Fork]
    new_params: dict[str, Any]


def _add_requests_and_beams(runner: Any, batch: Any) -> None:
    if not (changes := getattr(batch, "stoker_row_changes", None)):
        _add_requests(runner, batch)
        return
    rows = runner.req_states.req_id_to_index
    for request_id, params in changes.new_params.items():
        runner.sampler.add_request(rows[request_id], params)
    _add_requests(runner, batch)

    def on_device(values: list[int]) -> Any:
        return async_tensor_h2d(values, device=runner.device, dtype=torch.int64)

    beams = on_device([rows[request_id] for request_id in changes.tokens])
    runner.req_states.last_sampled_tokens[beams] = on_device(list(changes.tokens.values()))[:, None]
    if forks := changes.forks:
        tables = runner.block_tables
        shared = tables.block_tables[0].gpu[:, : max(fork.shared_blocks for fork in forks)]
        parents = on_device([rows[fork.parent_id] for fork in forks])
        shared[on_device([rows[fork.request_id] for fork in forks])] = shared[parents]
        for fork in forks:
            # This write is staged, and so comes after the copy.
            tables.num_blocks.np[0, rows[fork.request_id]] = fork.shared_blocks
            tables.append_block_ids(rows[fork.request_id], (fork.own_blocks,), overwrite=False)


GPUModelRunner.add_requests = _add_requests_and_beams
