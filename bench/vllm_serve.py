"""Stoker beside `vllm serve`: the same model, engine settings and prompts, in alternating rounds."""

import argparse
import asyncio
import contextlib
import json
import random
import subprocess
import sys
import time
from functools import partial
from statistics import mean, median

import uvloop

from bench.common import SMOLLM, deployment, events, paired, peer_environment, session, sse, submit, tokens_in, verdict
from stoker_cli.stack.part import Part
from stoker_cli.stack.servers import free_port
from stoker_workers.engine import settings
from tests.support.cluster import answers, reaper

_CLIENT = """
from vllm.benchmarks import serve
from vllm.utils.argparse_utils import FlexibleArgumentParser

serve.add_cli_args(parser := FlexibleArgumentParser())
serve.main(parser.parse_args())
"""
_CLIENT_FIGURES = ("output_throughput", "median_ttft_ms", "median_tpot_ms")


def peer(model, engine, folder, env=None):
    port = free_port()
    flags = ["--model", model, "--host", "127.0.0.1", "--port", str(port), "--no-enable-log-requests"]
    for name, value in (settings.arguments() | {"max_num_seqs": 256} | engine).items():
        flag = name.replace("_", "-")
        flags += [f"--{'' if value else 'no-'}{flag}"] if isinstance(value, bool) else [f"--{flag}", str(value)]
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", *flags, "--disable-uvicorn-access-log"]
    part = Part("vllm serve", command, reaper(), folder / "peer.log", env=env or peer_environment(engine))
    part.url = f"http://127.0.0.1:{port}"
    part.start()
    return part


async def through_stoker(http, prompt, tokens, **options):
    job_id = await submit(http, {"token_ids": prompt, "max_new_tokens": tokens, "ignore_eos": True}, **options)
    first, count = None, 0
    async for event in events(http, job_id):
        count += tokens_in(event)
        first = first or (count and time.perf_counter())
    assert count == tokens
    return first


async def through_peer(http, prompt, tokens):
    body = {"prompt": prompt, "max_tokens": tokens, "ignore_eos": True, "temperature": 0, "stream": True}
    first = None
    async with http.post("/v1/completions", json=body | {"stream_options": {"include_usage": True}}) as answer:
        async for chunk in sse(answer):
            first, usage = first or time.perf_counter(), chunk.get("usage")
    assert usage["completion_tokens"] == tokens
    return first


async def cancel_once(http, prompt):
    """Seconds from a cancel to its event, and the engine's step."""
    job_id = await submit(http, {"token_ids": prompt, "max_new_tokens": 500, "ignore_eos": True})
    count, first, asked = 0, None, None
    async for event in events(http, job_id):
        count += tokens_in(event)
        first = first or (count and time.perf_counter())
        if count >= 6 and not asked:
            step = (time.perf_counter() - first) / (count - 1)
            await asyncio.sleep(random.uniform(0, step))
            asked = time.perf_counter()
            cancelling = asyncio.ensure_future(http.post(f"/v1/jobs/{job_id}/cancel"))
    took = time.perf_counter() - asked
    (await cancelling).release()
    assert event["type"] == "cancel"
    return took, step


def random_prompts(rng, count, length):
    return [[rng.randrange(1000, 20_000) for _ in range(length)] for _ in range(count)]


async def token_rates(sides, rng, options):
    """Each side's tokens/s in each round, after one short round to warm up. A side streams `(prompt, tokens)`."""
    rates = {name: [] for name in sides}
    for round_ in range(options.rounds + 1):
        batch = random_prompts(rng, options.jobs, options.prompt)
        tokens = options.tokens if round_ else 4
        for name, stream in list(sides.items())[:: 1 if round_ % 2 else -1]:
            began = time.perf_counter()
            await asyncio.gather(*(stream(prompt, tokens) for prompt in batch))
            if round_:
                rates[name].append(len(batch) * tokens / (time.perf_counter() - began))
    return rates


async def first_token_waits(sides, rng, options):
    """Each side's milliseconds to a first token, when it is idle."""
    waits = {name: [] for name in sides}
    for prompt in random_prompts(rng, 41, options.prompt):
        for name, stream in sides.items():
            await asyncio.sleep(0.1)
            began = time.perf_counter()
            waits[name].append(1000 * (await stream(prompt, 2) - began))
    return waits


async def measure(stoker_url, peer_url, options):
    rng = random.Random(0)
    async with session(stoker_url) as ours, session(peer_url) as theirs:
        sides = {"Stoker": partial(through_stoker, ours), "vllm serve": partial(through_peer, theirs)}
        rates = await token_rates(sides, rng, options)
        waits = await first_token_waits(sides, rng, options)
        cancels = [await cancel_once(ours, prompt) for prompt in random_prompts(rng, 15, options.prompt)]
    for name in rates:
        print(f"{name}: {[round(rate) for rate in rates[name]]} tokens/s; first token {median(waits[name]):.1f} ms")
    ratio, error = paired(rates["Stoker"], rates["vllm serve"])
    figure = f"{ratio:.3f} of vllm serve, standard error {error:.3f}"
    verdict(f"Tokens/s at {options.jobs} jobs", figure, "at least 0.95", ratio >= 0.95)
    extra = median(waits["Stoker"]) - median(waits["vllm serve"])
    verdict("Time to first token", f"{extra:+.1f} ms", "at most +20 ms", extra <= 20)
    took, step = sorted(1000 * took for took, _ in cancels), 1000 * median(step for _, step in cancels)
    figure = f"median {median(took):.0f} ms, worst {took[-1]:.0f} ms, with a step of {step:.0f} ms"
    verdict("Cancel to event", figure, "a step plus 50 ms", took[-1] <= step + 50)


def with_vllms_client(sides, options, folder):
    """`vllm bench serve`, through its module, since the CPU build's `vllm` command does not start."""
    flags = ["--model", options.model, "--dataset-name", "random", "--ignore-eos", "--temperature", "0"]
    flags += [f"--random-input-len={options.prompt}", f"--random-output-len={options.tokens}"]
    flags += [f"--max-concurrency={options.jobs}", f"--num-prompts={3 * options.jobs}"]
    flags += ["--save-result", "--result-filename", str(result := folder / "result.json")]
    found = {name: [] for name in sides}
    for seed in (1, 2):
        for name in sorted(sides, reverse=seed == 2):
            command = [sys.executable, "-c", _CLIENT, *flags, f"--seed={seed}", "--base-url", sides[name]]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            found[name].append(figures := json.loads(result.read_text()))
            assert figures["total_output_tokens"] == 3 * options.jobs * options.tokens
    for name, runs in found.items():
        figures = {key: mean(run[key] for run in runs) for key in _CLIENT_FIGURES}
        print(f"vllm bench serve against {name}: " + ", ".join(f"{key} {value:.1f}" for key, value in figures.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOLLM)
    parser.add_argument("--engine", type=json.loads, default={"dtype": "float32", "max_model_len": 1024})
    for name, default in {"jobs": 32, "prompt": 32, "tokens": 64, "rounds": 10}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    model = {"source": options.model, "slots": options.jobs, "engine": options.engine}
    with deployment(models={"chat": model}) as cluster, contextlib.ExitStack() as stack:
        stack.callback((theirs := peer(options.model, options.engine, cluster.folder)).stop)
        cluster.start()
        theirs.await_ready(lambda: answers(f"{theirs.url}/health"), 900)
        uvloop.run(measure(cluster.url, theirs.url, options))
        with_vllms_client({"Stoker": cluster.url, "vllm serve": theirs.url}, options, cluster.folder)


if __name__ == "__main__":
    main()
