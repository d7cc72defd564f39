"""vLLM's environment and arguments on this machine, before the model's own `engine` table."""

import os
import platform
import shutil
from typing import Any

from stoker_schemas.config_loader import ConfigError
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
        # vLLM would keep a core for its executor's processes. Threads that soon sleep share theirs with the API well.
        variables |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "OMP_NUM_THREADS": str(cpu_cores())}
        variables |= {"GOMP_SPINCOUNT": "10000", "KMP_BLOCKTIME": "1"}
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


def with_int8(arguments: dict[str, Any]) -> dict[str, Any]:
    """`quantization = "int8"` is Stoker's own. Every other value is vLLM's."""
    if arguments.get("quantization") != "int8":
        return arguments
    if gpu_memory_gib() or platform.machine() != "x86_64":
        raise ConfigError('engine.quantization: "int8" is for x86 CPUs. On a GPU, use "fp8" or a quantized checkpoint.')
    if not arguments.get("enforce_eager", True):
        raise ConfigError('engine.quantization: "int8" cannot be compiled, so it needs engine.enforce_eager.')
    return arguments | {"quantization": None, "worker_cls": "stoker_workers.engine.cpu_worker.Int8Worker"}


def _has_nvcc() -> bool:
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    return bool(shutil.which("nvcc") or shutil.which(f"{toolkit}/bin/nvcc"))
