"""vLLM's environment and arguments on this machine, before the model's own `engine` table."""

import os
import shutil
from typing import Any

from stoker_schemas.hardware import cpu_cores, gpu_memory_gib

CPU_CACHE_BYTES = 2 * 2**30


def environment(engine: dict[str, Any]) -> dict[str, str]:
    """Defaults: a variable that is already set wins."""
    variables = {"VLLM_NO_USAGE_STATS": "1", "VLLM_WORKER_MULTIPROC_METHOD": "spawn"}
    if gpu_memory_gib():
        # It compiles with nvcc on first use. Every sampled job has a seed, so none would use it anyway.
        variables["VLLM_USE_FLASHINFER_SAMPLER"] = "0"
        if not _has_nvcc():
            # These FP8 kernels compile in the same way, and vLLM has others.
            variables["VLLM_USE_DEEP_GEMM"] = "0"
    if not gpu_memory_gib() and cpu_cores() <= 2:
        # With one core to compute on, the executor's extra process and its thread pinning only get in the way.
        variables |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "OMP_NUM_THREADS": "1"}
    if not gpu_memory_gib() and engine.get("enforce_eager", True):
        # Even in eager mode vLLM compiles a few helpers, which needs a C++ compiler and stalls the first job.
        variables["TORCH_COMPILE_DISABLE"] = "1"
    return variables


def arguments() -> dict[str, Any]:
    common = {"enable_prefix_caching": True, "generation_config": "vllm", "use_tqdm_on_load": False}
    if gpu_memory_gib():
        return common
    # Compiling takes minutes on a CPU, and vLLM would claim most of the memory for its cache.
    return common | {
        "enforce_eager": True,
        "block_size": 32,
        "kv_cache_memory_bytes": CPU_CACHE_BYTES,
        "gpu_memory_utilization": 0.05,
    }


def _has_nvcc() -> bool:
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    return bool(shutil.which("nvcc") or shutil.which(f"{toolkit}/bin/nvcc"))
