"""Inside an engine: records each step of model runner V2, and holds steps back for a test. V1 would record none.

vLLM imports this module as the engine's `worker_extension_cls`, on a card as on a CPU.
"""

import pickle

from vllm.v1.engine.core import EngineCore
from vllm.v1.worker.gpu.async_utils import AsyncOutput
from vllm.v1.worker.gpu.model_runner import GPUModelRunner

from tests.support.waiting import until
from tests.workers.gpu_runner.journal import Journal, Step

_receive, _prepare_inputs = EngineCore.preprocess_add_request, GPUModelRunner.prepare_inputs
_keep_output, _read_output = AsyncOutput.__init__, AsyncOutput.get_output
_unread_outputs = set()


class Probe:
    """vLLM wants a class to add to its worker. The import does the work."""


def _journal(owner):
    return Journal(owner.vllm_config.additional_config["journal"])


def _record_arrival(core, request):
    received, wave = _receive(core, request)
    # The scheduler would pass over the request until then.
    if structure := received.structured_output_request:
        until(lambda: structure.is_grammar_ready)
    _journal(core).add_arrival(request.request_id)
    return received, wave


def _record_step(runner, scheduled, *args, **kwargs):
    journal = _journal(runner)
    journal.await_turn()
    batch = _prepare_inputs(runner, scheduled, *args, **kwargs)
    unread = batch.prefill_len_np - batch.num_computed_prefill_tokens_np - batch.num_scheduled_tokens
    step = Step(
        requests=batch.req_ids,
        mid_prompt=[name for name, count in zip(batch.req_ids, unread, strict=True) if count > 0],
        preempted=list(scheduled.preempted_req_ids or ()),
        copies_blocks=bool(scheduled.kv_cache_block_copies),
        overlaps=bool(_unread_outputs),
        new_requests=len(scheduled.scheduled_new_reqs),
        sent_bytes=len(pickle.dumps(scheduled)),
    )
    journal.add_step(step)
    return batch


def _note_output(output, *args, **kwargs):
    # Only the newest counts, since vLLM's warm-up on a card may leave its own unread.
    _unread_outputs.clear()
    _unread_outputs.add(id(output))
    _keep_output(output, *args, **kwargs)


def _note_reading(output):
    _unread_outputs.discard(id(output))
    return _read_output(output)


EngineCore.preprocess_add_request = _record_arrival
GPUModelRunner.prepare_inputs = _record_step
AsyncOutput.__init__ = _note_output
AsyncOutput.get_output = _note_reading
