"""Takes `Engine` as far as the start of vLLM's process, on what vLLM takes for an H100, and prints what it saw."""

import asyncio
import contextlib
import json
import logging
import tempfile
from pathlib import Path
from unittest import mock

from stoker_schemas.model_config import ModelConfig
from stoker_workers.engine.llm import Engine, prepare
from stoker_workers.runner import RestartNeeded, Setup
from stoker_workers.text import adapters


def attention():
    from vllm.v1.attention.backends.registry import AttentionBackendEnum as Backend

    from stoker_workers.engine import gpu_worker

    with mock.patch.object(gpu_worker, "has_flashinfer", return_value=True):
        gpu_worker.rule_out_unbuildable_attention()
    with_toolkit = Backend.FLASHINFER.get_path()
    with mock.patch.object(gpu_worker, "has_flashinfer", return_value=False):
        gpu_worker.rule_out_unbuildable_attention()
    return {
        "with_toolkit": with_toolkit,
        "without_toolkit": Backend.FLASHINFER.get_class().validate_configuration(device_capability=(10, 0)),
        "other_backend": Backend.TRITON_ATTN.get_path(),
    }


def cache_size(free_afterwards):
    """Of a card of 1,000, 400 were free before a load that took 50, and 5 more outside PyTorch."""
    from stoker_workers.engine import gpu_worker

    def as_vllm_does(worker):
        consumed = worker.init_snapshot.free_memory - free_afterwards
        assert consumed >= 0
        return worker.requested_memory - consumed - worker.peak_activation_memory

    worker = object.__new__(gpu_worker.Worker)
    worker.cache_config = mock.Mock(kv_cache_memory_bytes=None)
    worker.init_snapshot = mock.Mock(total_memory=1000, free_memory=400)
    worker.requested_memory, worker.peak_activation_memory = 100, 10
    with (
        mock.patch.object(gpu_worker.Additions, "determine_available_memory", as_vllm_does),
        mock.patch("torch.cuda.memory_allocated", return_value=50),
    ):
        return worker.determine_available_memory()


def caches():
    """By how much a neighbour frees during the load."""
    return {"caches": [cache_size(345 + freed) for freed in (0, 20, 300)]}


def start(log, folder):
    from transformers import LlamaConfig

    LlamaConfig(architectures=["LlamaForCausalLM"], max_position_embeddings=4096).save_pretrained(folder)
    h100 = mock.Mock(**{"get_device_total_memory.return_value": 80 * 2**30, "get_device_name.return_value": "H100"})
    h100.is_cpu.return_value = h100.is_tpu.return_value = False

    from vllm.engine import arg_utils

    with mock.patch.object(arg_utils, "current_platform", h100):
        defaults = arg_utils.EngineArgs.get_batch_defaults(1)

    def warn(*_, **__):
        for _ in range(2):
            logging.getLogger("vllm.kernels").warning("Falling back to a %s kernel.", "slower")

    with (
        mock.patch.object(arg_utils.EngineArgs, "get_batch_defaults", return_value=defaults),
        mock.patch("vllm.v1.engine.async_llm.AsyncLLM.from_vllm_config", warn),
    ):
        engine = Engine({"model": folder, "skip_tokenizer_init": True}, log)
    logging.getLogger("vllm.kernels").warning("This quotes a prompt.")
    log.relay_warnings()
    return engine


async def adapter_loads(engine, folder):
    """How many adapters vLLM has been given, after one is added while it sleeps, and one more once it has woken."""
    engine.llm, engine.config.lora_config = mock.AsyncMock(), mock.Mock(max_lora_rank=8, max_loras=4)
    engine.config.model_config.enable_sleep_mode = True
    loader, outcomes = adapters.AdapterLoader(engine, print, mock.AsyncMock()), []
    files = adapters.AdapterFiles(Path(folder), "1", rank=4, widths=set())
    for change in (engine.sleep, engine.wake):
        await change()
        with contextlib.suppress(RestartNeeded), mock.patch.object(adapters, "read_adapter", return_value=files):
            await loader.load("legal", folder)
        outcomes.append(engine.llm.add_lora.await_count)
    return outcomes


if __name__ == "__main__":
    logging.basicConfig()
    log = prepare(Setup("chat", ModelConfig(source="any"), print))
    with tempfile.TemporaryDirectory() as folder:
        engine = start(log, folder)
        seen = {"batched_tokens": engine.config.scheduler_config.max_num_batched_tokens}
        seen["adapters"] = asyncio.run(adapter_loads(engine, folder))
        print(json.dumps(seen | attention() | caches()))
    log.close()
