"""The first token from a pool at zero under `stoker up`, beside `vllm serve`'s time to be healthy.

The first time is as soon as the API answers, while the imports still run. Weights are on disk for both.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from bench.common import SMOLLM, verdict
from bench.vllm_serve import peer
from stoker_schemas.model_config import ModelConfig
from stoker_workers import weights
from tests.support.cluster import answers
from tests.support.up import Up
from tests.support.waiting import until

_ENGINE = {"dtype": "float32", "max_model_len": 2048}


def config(model):
    return f"""
[models.chat]
source = "{model}"
min_workers = 0
idle_seconds = 1
engine = {{ dtype = "{_ENGINE["dtype"]}", max_model_len = {_ENGINE["max_model_len"]} }}
"""


def first_token(client):
    until(lambda: not client.workers(), 120)
    began = time.perf_counter()
    job = client.run("generation", {"prompt": "Hello", "max_new_tokens": 1})
    assert job.status == "succeeded", job.error
    return time.perf_counter() - began


def peer_seconds(model, folder):
    began, part = time.perf_counter(), peer(model, _ENGINE, folder)
    try:
        part.await_ready(lambda: answers(f"{part.url}/health"), 900)
        return time.perf_counter() - began
    finally:
        part.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOLLM)
    parser.add_argument("--repeats", type=int, default=3, help="Starts after the first.")
    options = parser.parse_args()
    weights.fetch(ModelConfig(source=options.model), print)
    with tempfile.TemporaryDirectory() as folder:
        with Up(Path(folder), config(options.model)).running() as client:
            first, *later = [first_token(client) for _ in range(1 + options.repeats)]
        theirs = peer_seconds(options.model, Path(folder))
    print(f"vllm serve is healthy after {theirs:.1f} s")
    for name, ours, target in (("the first time", first, 0.45), ("after that", statistics.median(later), 0.15)):
        verdict(f"First token, {name}", f"{ours:.1f} s, {ours / theirs:.2f} of it", target, ours <= target * theirs)


if __name__ == "__main__":
    main()
