"""vLLM inspects an architecture that is not in its cache in another process, to keep CUDA out of this one."""

import multiprocessing
import pickle
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
from vllm.model_executor.models import registry
from vllm.plugins import load_general_plugins


def install() -> None:
    """As a child of `multiprocessing`, that process is forked, and repeats no import."""
    registry._run_in_subprocess = _run_in_a_child


def _run_in_a_child(inspect: Callable[[], Any]) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        return child.submit(_run, cloudpickle.dumps(inspect)).result()


def _run(pickled: bytes) -> Any:
    load_general_plugins()
    return pickle.loads(pickled)()
