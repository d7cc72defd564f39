"""vLLM's real scheduler and cache manager around a pretend model runner.

Its KV cache holds token ids. It scores whatever it reads back through a request's block table, so a wrong, shared or
recycled block shows as a wrong sequence.
"""

import dataclasses
import itertools
from collections import deque

import numpy as np
import torch
from vllm import SamplingParams
from vllm.utils.hashing import sha256
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.core.single_type_kv_cache_manager import register_all_kvcache_specs
from vllm.v1.kv_cache_interface import FullAttentionSpec, KVCacheConfig, KVCacheGroupSpec, SlidingWindowSpec
from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output import StructuredOutputManager

from stoker_workers.beam.scheduler import EXTRA_ARG, AsyncBeamScheduler, BeamScheduler
from stoker_workers.beam.search import Search
from tests.workers.beam.toy import decode, likeliest

BLOCK = 4


class Simulation:
    def __init__(self, config, model, blocks=1000, overlap=False, window=None, caching=True, v2=False, **limits):
        config.cache_config.num_gpu_blocks, config.cache_config.block_size = blocks, BLOCK
        config.cache_config.enable_prefix_caching = caching
        for name, value in ({"max_num_seqs": 256, "max_num_batched_tokens": 2048, "policy": "fcfs"} | limits).items():
            setattr(config.scheduler_config, name, value)
        shape = {"block_size": BLOCK, "num_kv_heads": 1, "head_size": 1, "dtype": torch.float32}
        spec = SlidingWindowSpec(sliding_window=window, **shape) if window else FullAttentionSpec(**shape)
        register_all_kvcache_specs(config)
        init_none_hash(sha256)
        layout = KVCacheConfig(blocks, [], [KVCacheGroupSpec(["layer"], spec)])
        layout.prefix_cache_retention_interval = config.cache_config.prefix_cache_retention_interval
        self.scheduler = (AsyncBeamScheduler if overlap else BeamScheduler)(
            vllm_config=config,
            kv_cache_config=layout,
            structured_output_manager=StructuredOutputManager(config),
            block_size=BLOCK,
            log_stats=True,
        )
        if v2:
            self.scheduler.use_v2_model_runner = True
            self.scheduler._continuations = self.scheduler._make_continuations()
        self._model, self._overlap, self._window = model, overlap, window
        self._hasher = get_request_block_hasher(BLOCK, sha256) if caching else None
        self._cache = np.full((blocks, BLOCK), -1)
        self._sequences, self._in_flight, self._plans, self._clock = {}, deque(), {}, itertools.count()
        self.outputs, self.computed, self.copied, self.batches = {}, 0, 0, []
        self.most_logprobs = 0
        """In any one step, over all its rows."""

    @property
    def free_blocks(self):
        return self.scheduler.kv_cache_manager.block_pool.get_num_free_blocks()

    @property
    def idle_blocks(self):
        """Blocks that are in use, but by no running request."""
        manager = self.scheduler.kv_cache_manager
        running = {block for r in self.scheduler.running for block in manager.get_block_ids(r.request_id)[0]}
        return sum(block.ref_cnt > 0 and block.block_id not in running for block in manager.block_pool.blocks[1:])

    def generate(self, name, prompt, tokens, priority=0, extra_args=None):
        self._add(name, prompt, SamplingParams(max_tokens=tokens, temperature=0, extra_args=extra_args), priority)

    def search(self, name, plan, state=None):
        self._plans[name], settings = plan, dataclasses.asdict(plan)
        order = {"plan": settings, "state": state}
        self._add(name, settings.pop("prompt"), SamplingParams(max_tokens=1, extra_args={EXTRA_ARG: order}))

    def cancel(self, name):
        return self.scheduler.finish_requests(name, RequestStatus.FINISHED_ABORTED)

    def ended(self, name):
        return any(output.finished for output in self.outputs[name])

    def tokens(self, name):
        return [token for output in self.outputs[name] for token in output.new_token_ids]

    def message(self, name):
        return self.outputs[name][-1].kv_transfer_params

    def beams(self, name):
        plan = self._plans[name]
        return Search(plan, decode, self.message(name)["state"]).best(plan.num_beams)

    def step(self):
        """With `overlap`, a batch is answered only after the next has been scheduled, as in vLLM's own loop."""
        if self.scheduler.has_requests():
            batch = self.scheduler.schedule()
            self._in_flight.append((batch, self._execute(batch)))
            if self._overlap and len(self._in_flight) < 2:
                return
        if self._in_flight:
            for answers in self.scheduler.update_from_output(*self._in_flight.popleft()).values():
                for output in answers.outputs:
                    self.outputs[output.request_id].append(output)

    def run(self, each_step=lambda: None):
        for _ in range(20_000):
            if not (self.scheduler.has_requests() or self._in_flight):
                return
            self.step()
            each_step()
        raise AssertionError("the engine is stuck")

    def _add(self, name, prompt, params, priority=0):
        self.outputs[name] = []
        request = Request(name, list(prompt), params, None, arrival_time=next(self._clock), block_hasher=self._hasher)
        request.priority = priority
        self.scheduler.add_request(request)

    def _execute(self, batch):
        for source, target in batch.kv_cache_block_copies or ():
            self._cache[target] = self._cache[source]
            self.copied += 1
        starts, cached = {}, batch.scheduled_cached_reqs
        for name in batch.finished_req_ids | (batch.preempted_req_ids if self.scheduler.use_v2_model_runner else set()):
            self._sequences.pop(name, None)
        for new in batch.scheduled_new_reqs:
            tokens = new.prefill_token_ids or new.prompt_token_ids
            self._sequences[new.req_id] = list(tokens), list(new.block_ids[0]), new.sampling_params
            starts[new.req_id] = new.num_computed_tokens
        if changes := getattr(batch, "stoker_row_changes", None):
            self._change_rows(changes)
        for name, blocks, start in zip(cached.req_ids, cached.new_block_ids, cached.num_computed_tokens, strict=True):
            table, starts[name] = self._sequences[name][1], start
            table[0 if name in cached.resumed_req_ids else len(table) :] = blocks[0] if blocks else []
        spans = {name: range(starts[name], starts[name] + count) for name, count in batch.num_scheduled_tokens.items()}
        for name, span in spans.items():
            tokens, table, _ = self._sequences[name]
            for position in span:
                self._cache[table[position // BLOCK], position % BLOCK] = tokens[position]
        self.computed += batch.total_num_scheduled_tokens
        self.batches.append(list(spans))
        return self._sample(spans)

    def _change_rows(self, changes):
        rows = self._sequences
        for name, parent, shared, own in changes.forks:
            rows[name] = list(rows[parent][0]), rows[parent][1][:shared] + own, rows[name][2]
        for name, params in changes.new_params.items():
            rows[name] = *rows[name][:2], params
        for name, token in changes.tokens.items():
            rows[name][0][-1] = token

    def _sample(self, spans):
        depth = max((self._sequences[name][2].logprobs or 0 for name in spans), default=0)
        self.most_logprobs = max(self.most_logprobs, depth * len(spans))
        sampled, ids, scores = [], [], []
        for name, span in spans.items():
            tokens, table, _ = self._sequences[name]
            seen = slice(max(0, span.stop - (self._window or span.stop)), span.stop)
            assert self._cache[table].ravel()[seen].tolist() == tokens[seen], f"{name} reads another's blocks"
            top = likeliest(self._model(tokens[: span.stop]), max(depth, 1))
            sampled.append([int(top.tokens[0])] if span.stop == len(tokens) else [])
            tokens += sampled[-1]
            ids.append(np.r_[top.tokens[0], top.tokens])
            scores.append(np.r_[top.logprobs[0], top.logprobs])
        logprobs = LogprobsLists(np.array(ids), np.array(scores), np.ones(len(spans), int)) if depth else None
        rows = {name: row for row, name in enumerate(spans)}
        return ModelRunnerOutput(list(spans), rows, sampled_token_ids=sampled, logprobs=logprobs)
