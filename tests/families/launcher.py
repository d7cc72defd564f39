"""Imports vLLM once, and forks a real `stoker worker` for each line of its input. Imports are most of a start."""

import importlib
import json
import os
import signal
import sys

from stoker_workers.engine import settings

PRELOADED = (
    *("vllm.v1.engine.async_llm", "vllm.v1.engine.core", "stoker_workers.engine.cpu_worker", "vllm.parser.harmony"),
    *("stoker_cli.main", "stoker_workers.worker", "stoker_workers.text.framing", "stoker_workers.beam.job"),
)


def preload():
    # One process for each engine, however many cores there are.
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    for name, value in settings.environment({}).items():
        os.environ.setdefault(name, value)
    for module in PRELOADED:
        importlib.import_module(module)
    # vLLM inspects a new architecture in a subprocess, to keep CUDA out of its own. That repeats every import.
    importlib.import_module("vllm.model_executor.models.registry")._run_in_subprocess = lambda inspect: inspect()
    # So does spawning the engine's process, which vLLM's CPU platform asks for by overwriting this variable.
    importlib.import_module("vllm.envs").VLLM_WORKER_MULTIPROC_METHOD = "fork"


def work(arguments, log_file):
    from stoker_cli.main import run

    log = os.open(log_file, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log, stream.fileno())
    sys.argv = ["stoker", *arguments]
    run()


def main():
    preload()
    for line in sys.stdin:
        if (pid := os.fork()) == 0:
            return work(*json.loads(line))
        print(f"started {pid}", flush=True)
    # The tests have gone, and so must any worker that they left.
    return os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
