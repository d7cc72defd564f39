"""What a warm process imports for Whisper models."""

from stoker_schemas.model_config import ModelConfig
from stoker_workers.engine import preload as engine
from stoker_workers.forking.preload import Preload
from stoker_workers.whisper import settings

_MODULES = ("stoker_workers.whisper.runner", "stoker_workers.whisper.processors", "stoker_workers.whisper.side_model")


def preload(config: ModelConfig, debug: bool) -> Preload:
    modules, variables = engine.preload(config.engine, debug, cpu_modules=("vllm.model_executor.models.whisper",))
    return Preload((*modules, *_MODULES), {**variables, **settings.environment()})
