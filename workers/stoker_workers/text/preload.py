"""What a warm process imports for text models. Embedding models take the same, and so share the process."""

from stoker_schemas.model_config import ModelConfig
from stoker_workers.engine import preload as engine
from stoker_workers.forking.preload import Preload

_MODULES = (
    "stoker_workers.text.runner",
    "stoker_workers.text.generation",
    "stoker_workers.text.processors",
    "stoker_workers.json_schema.tags",
    "stoker_workers.beam.job",
    "stoker_workers.beam.scheduler",
    "vllm.parser.harmony",
    "xgrammar",
)


def preload(config: ModelConfig, debug: bool) -> Preload:
    # Llama brings the layers that most architectures are made of.
    modules, variables = engine.preload(config.engine, debug, cpu_modules=("vllm.model_executor.models.llama",))
    return Preload((*modules, *_MODULES), variables)
