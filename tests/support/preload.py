"""What a fork server imports for text workers on the CPU."""

import gc
import importlib
import os

from stoker_workers.engine import settings

_SLOW_IMPORTS = (
    "vllm.v1.engine.async_llm",
    "vllm.v1.engine.core",
    "stoker_workers.engine.cpu_worker",
    "vllm.parser.harmony",
    "stoker_cli.main",
    "stoker_workers.core.worker",
    "stoker_workers.text.generation",
    "stoker_workers.beam.job",
)

# With no GPU in use, the engine's process can be forked too, and needs no child of its own.
os.environ.update(settings.environment({}), VLLM_WORKER_MULTIPROC_METHOD="fork", VLLM_ENABLE_V1_MULTIPROCESSING="0")
for _name in _SLOW_IMPORTS:
    importlib.import_module(_name)
# vLLM inspects a new architecture in a subprocess, to keep CUDA out of its own. That repeats every import.
importlib.import_module("vllm.model_executor.models.registry")._run_in_subprocess = lambda inspect: inspect()
gc.freeze()
