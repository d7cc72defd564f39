"""What a warm process imports for image models."""

from stoker_schemas.model_config import ModelConfig
from stoker_workers.engine.logs import QUIET_TORCH
from stoker_workers.forking.preload import Preload

# diffusers imports its parts on first use, and every pipeline needs these.
_MODULES = ("stoker_workers.image.runner", "stoker_workers.image.batching", "diffusers.pipelines.auto_pipeline")


def preload(_config: ModelConfig, debug: bool) -> Preload:
    return Preload(_MODULES, {} if debug else QUIET_TORCH)
