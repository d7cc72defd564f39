"""Whether what a model runs on is installed."""

import importlib.util

from stoker_schemas.model_config import ModelConfig
from stoker_workers.checks.check import Check


def lacks_engine(config: ModelConfig) -> bool:
    """vLLM is installed last, so with it, PyTorch and diffusers are there too."""
    return not (config.runs_own_code or config.is_gguf or importlib.util.find_spec("vllm"))


def check_packages(config: ModelConfig) -> Check:
    if lacks_engine(config):
        return Check("engine", "vLLM and PyTorch are not installed.", "Run `stoker install`, or use a GGUF file.")
    return Check("engine", "It is installed.")
