"""What a warm process imports for models that run on vLLM. It is the same for every task, so that they share one."""

from stoker_schemas.hardware import gpus
from stoker_schemas.model_config import ModelConfig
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
    # Llama brings the layers that most architectures are made of.
    "vllm.model_executor.models.llama",
    "vllm.model_executor.models.whisper",
)
_TASK_MODULES = (
    "stoker_workers.text.runner",
    "stoker_workers.text.generation",
    "stoker_workers.text.processors",
    "stoker_workers.json_schema.tags",
    "stoker_workers.beam.job",
    "stoker_workers.beam.scheduler",
    "vllm.parser.harmony",
    "xgrammar",
    "stoker_workers.whisper.runner",
    "stoker_workers.whisper.processors",
    "stoker_workers.whisper.side_model",
)


def preload(config: ModelConfig, debug: bool) -> Preload:
    modules = (*_MODULES, *(() if gpus() else _CPU_MODULES), *_TASK_MODULES)
    return Preload(modules, settings.environment(config.engine) | ({} if debug else logs.QUIET_TORCH))
