"""What a warm process imports for GGUF models."""

from stoker_schemas.model_config import ModelConfig
from stoker_workers.forking.preload import Preload


def preload(_config: ModelConfig, _debug: bool) -> Preload:
    return Preload(("stoker_workers.gguf.text", "stoker_workers.gguf.embed", "stoker_workers.gguf.estimate"))
