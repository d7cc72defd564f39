"""Imports vLLM without the lines that it logs before it has read its logging settings."""

import importlib
import logging

logging.getLogger("vllm").setLevel(logging.ERROR)
importlib.import_module("vllm.v1.engine.async_llm")
