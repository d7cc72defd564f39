"""vLLM's CPU worker, mended, and using `cpu_ops`. This is imported in the engine's process."""

import copy
import gc
from typing import Any

from vllm.v1.worker.cpu_worker import CPUWorker

from stoker_workers.engine import cpu_int8
from stoker_workers.engine.additions import Additions
from stoker_workers.engine.cpu_ops import LazyZeros, copy_blocks, for_each_draft, ranks


class Worker(Additions, CPUWorker):
    def init_device(self) -> None:
        # Not at the top, since vLLM's worker module has to be imported first.
        from vllm.v1.sample import rejection_sampler, sampler

        super().init_device()
        sampler.batched_count_greater_than = ranks
        rejection_sampler.expand_batch_to_tokens = for_each_draft
        cut = rejection_sampler.apply_top_k_top_p
        # A step may have no drafts at all, and on a CPU, vLLM's top_k raises for no rows.
        rejection_sampler.apply_top_k_top_p = lambda logits, k, p: cut(logits, k, p) if len(logits) else logits

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        with LazyZeros():
            super().initialize_from_config(kv_cache_config)

    def execute_model(self, scheduler_output: Any) -> Any:
        batch = scheduler_output
        # vLLM zeroes blocks before it copies, so that order is left to it, as are caches of several kinds.
        if (
            batch.kv_cache_block_copies
            and not batch.new_block_ids_to_zero
            and len((layout := self.model_runner.kv_cache_config).kv_cache_groups) == 1
        ):
            copy_blocks(self.model_runner.kv_caches, layout.num_blocks, batch.kv_cache_block_copies)
            # With what the scheduler has added to it.
            batch = copy.copy(batch)
            batch.kv_cache_block_copies = None
        return super().execute_model(batch)

    def sample_tokens(self, grammar_output: Any) -> Any:
        """vLLM also draws for a prompt that is still being read, and then rewinds that request's generator.

        A CPU generator cannot be rewound, so one seeded prompt that spans two steps would kill the engine.
        """
        runner = self.model_runner
        if self.vllm_config.use_v2_model_runner or not (generators := runner.input_batch.generators):
            return super().sample_tokens(grammar_output)
        reading = runner.discard_request_mask.np
        set_aside = {row: generators.pop(row) for row in list(generators) if reading[row]}
        try:
            return super().sample_tokens(grammar_output)
        finally:
            generators.update(set_aside)

    def shutdown(self) -> None:
        """This process ends next. vLLM would first search all that it has imported for garbage, which takes seconds."""
        gc.unfreeze = lambda: None
        super().shutdown()


class Int8Worker(Worker):
    def load_model(self, *args: Any, **kwargs: Any) -> None:
        cpu_int8.install()
        super().load_model(*args, **kwargs)
