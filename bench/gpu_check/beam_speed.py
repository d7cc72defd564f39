"""The part `beam`: beam jobs beside plain sampling and vLLM's own search."""

import os
from types import SimpleNamespace

from bench import beam
from bench.common import peer_environment
from bench.gpu_check import models, service
from bench.gpu_check.machine import card
from bench.gpu_check.results import Row

# A bare search inside vLLM's scheduler took this long on an H100: 8B shape, 16 jobs of width 16, 64 tokens.
_H100_SECONDS = 2.87


def run(results):
    name, model = models.for_speed(results)
    gpu = card()
    jobs, width, tokens = (16, 16, 64) if gpu else (4, 4, 16)
    options = SimpleNamespace(
        model=model["source"],
        engine=model["engine"],
        widths=[width],
        prompt=33,
        tokens=tokens,
        rounds=5,
        seconds=30,
    )
    with service.running(results.folder, {"chat": model}) as (client, _):
        # vLLM sizes its cache by what the card loses while it loads, so the two load in turn.
        service.await_pool(client, "chat")
        passage = client.tokenize(prompt=beam.PASSAGE).token_ids
        os.environ.update(peer_environment(model["engine"]))
        with beam.vllm(options) as peer_ways:
            ways = beam.through_service(client) | peer_ways
            for way in ways.values():
                # At full width, since kernels are compiled for the sizes that they meet.
                way(width, [passage[: options.prompt]] * jobs, 4)
            seconds = beam.measure(ways, width, jobs, passage, options)
    title = f"Beam search ({name}, {jobs} jobs of width {width}, {tokens} tokens)"
    for row in rows(title, seconds, has_target(gpu, name)):
        results.add(row)


def has_target(gpu, model_name):
    whole_h100 = gpu is not None and "H100" in gpu.product and not gpu.uuid.startswith("MIG-")
    return whole_h100 and model_name == models.LLAMA_8B.shape_name


def rows(title, seconds, judged):
    ours = seconds["Stoker"]
    target, passed = (f"Under {_H100_SECONDS} s", ours < _H100_SECONDS) if judged else ("", None)
    found = [Row(title, f"{ours:.2f} s", target, passed)]
    others = {
        "vLLM": "vLLM's own search",
        "Stoker sampling": "Sampling as many outputs on Stoker",
        "vLLM sampling": "Sampling as many outputs on vLLM",
    }
    for way, check in others.items():
        figure = f"{seconds[way]:.2f} s, or {seconds[way] / ours:.2f} of our search's time"
        found.append(Row(check, figure, "", passed=None))
    return found
