"""What a warm process imports for any model that runs on vLLM."""

from typing import Any

from stoker_schemas.hardware import gpus
from stoker_workers.engine import logs, settings
from stoker_workers.forking.preload import Preload

_MODULES = (
    "stoker_workers.engine.quiet_import",
    "stoker_workers.engine.gauges",
    "stoker_workers.engine.inspection",
    "vllm.v1.engine.core",
    "vllm.renderers.hf",
)
# A GPU's worker and kernels are left to the engine, since their imports may initialise CUDA.
_CPU_MODULES = (
    "stoker_workers.engine.cpu_worker",
    "stoker_workers.engine.cpu_preload",
    "vllm.v1.attention.backends.cpu_attn",
    "vllm.distributed.elastic_ep.elastic_execute",
    "compressed_tensors",
)


def preload(engine: dict[str, Any], debug: bool, cpu_modules: tuple[str, ...]) -> Preload:
    modules = _MODULES if gpus() else (*_MODULES, *_CPU_MODULES, *cpu_modules)
    return Preload(modules, settings.environment(engine) | ({} if debug else logs.QUIET_TORCH))
