"""The CPU worker's two shortcuts do what vLLM's own functions do."""

import psutil
import pytest
import torch
from vllm.v1.sample.ops.logprobs import batched_count_greater_than
from vllm.v1.worker.utils import copy_kv_cache_blocks_inplace

from stoker_workers.engine.cpu_ops import LazyZeros, copy_blocks, ranks

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kernel_blocks", [1, 2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_blocks_are_copied(dtype, kernel_blocks):
    before = torch.randn(3, 6 * kernel_blocks, 2, 4, 8).to(dtype)
    ours, theirs, copies = before.clone(), before.clone(), [(1, 4), (1, 5), (2, 0)]
    copy_blocks(list(ours), 6, copies)
    copy_kv_cache_blocks_inplace(list(theirs), 6, copies)
    assert torch.equal(ours, theirs)
    assert not torch.equal(ours, before)


@pytest.mark.parametrize("rows", [1, 5])
def test_ranks_count_ties(rows):
    logprobs = torch.randint(-9, 0, (rows, 50)).float()
    with torch.compiler.set_stance("force_eager"):
        expected = batched_count_greater_than(logprobs, logprobs[:, 7:8])
    torch.testing.assert_close(ranks(logprobs, logprobs[:, 7:8]), expected)


def test_a_large_cache_is_zero_and_takes_no_memory_until_it_is_used():
    before = psutil.Process().memory_info().rss
    with LazyZeros():
        cache = torch.zeros(2**30, dtype=torch.int8, device="cpu")
    assert psutil.Process().memory_info().rss - before < 2**28
    cache[-1] = 7
    assert (cache.shape, cache[-3:].tolist()) == ((2**30,), [0, 0, 7])
