"""The parts `engine` and `serve`: streamed tokens/s beside the bare engine, and beside `vllm serve`."""

import os
import random
import secrets
from functools import partial
from statistics import median
from typing import NamedTuple

import uvloop

from bench import vllm_serve
from bench.common import paired, peer_environment, session
from bench.gpu_check import models, service
from bench.gpu_check.machine import card
from bench.gpu_check.results import Row
from stoker_workers.engine import settings
from tests.support.cluster import answers

_OF_ENGINE = 0.97
_OF_SERVER = 0.95


class Load(NamedTuple):
    jobs: int
    prompt: int
    tokens: int
    rounds: int


_ON_GPU = Load(jobs=256, prompt=128, tokens=128, rounds=8)
_ON_CPU = Load(jobs=32, prompt=32, tokens=32, rounds=4)


def beside_engine(results):
    name, model = models.for_speed(results)
    load = _ON_GPU if card() else _ON_CPU
    with service.running(results.folder, {"chat": model}) as (client, url):
        # vLLM sizes its cache by what the card loses while it loads, so the two load in turn.
        service.await_pool(client, "chat")
        os.environ.update(peer_environment(model["engine"]))
        rates = uvloop.run(_measure_engine(url, model, load))
    results.add(rate_row("the bare engine", name, load, rates, _OF_ENGINE if card() else None))


def beside_server(results):
    name, model = models.for_speed(results)
    load = _ON_GPU if card() else _ON_CPU
    with service.running(results.folder, {"chat": model}) as (client, url):
        service.await_pool(client, "chat")
        peer = vllm_serve.peer(model["source"], model["engine"], results.folder)
        try:
            peer.await_ready(lambda: answers(f"{peer.url}/health"), 900)
            rates, waits = uvloop.run(_measure_server(url, peer.url, load))
        finally:
            peer.stop()
    results.add(rate_row("`vllm serve`", name, load, rates, _OF_SERVER if card() else None))
    figure = f"{median(waits['Stoker']):.0f} ms against {median(waits['peer']):.0f} ms"
    results.add(Row("First token when idle, beside `vllm serve`", figure, "", passed=None))


def rate_row(peer_name, model_name, load, rates, least_ratio):
    print(rates)
    ratio, error = paired(rates["Stoker"], rates["peer"])
    check = f"Tokens/s beside {peer_name} ({model_name}, {load.jobs} jobs, {load.prompt} in, {load.tokens} out)"
    figure = f"{ratio:.3f} ± {error:.3f}: {median(rates['Stoker']):,.0f} against {median(rates['peer']):,.0f}"
    if least_ratio is None:
        return Row(check, figure, "", passed=None)
    return Row(check, figure, f"At least {least_ratio}", passed=ratio >= least_ratio)


async def _measure_engine(url, model, load):
    # vLLM reads its environment as it is imported.
    from vllm import AsyncEngineArgs
    from vllm.v1.engine.async_llm import AsyncLLM

    arguments = settings.arguments() | model["engine"]
    engine = AsyncLLM.from_engine_args(AsyncEngineArgs(model=model["source"], disable_log_stats=True, **arguments))
    try:
        async with session(url) as http:
            sides = {"Stoker": partial(vllm_serve.through_stoker, http), "peer": partial(_through_engine, engine)}
            return await vllm_serve.token_rates(sides, random.Random(0), load)
    finally:
        engine.shutdown()


async def _through_engine(engine, prompt, tokens):
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    params = SamplingParams(temperature=0, max_tokens=tokens, ignore_eos=True, output_kind=RequestOutputKind.DELTA)
    count = 0
    async for step in engine.generate({"type": "token", "prompt_token_ids": prompt}, params, secrets.token_hex(8)):
        count += len(step.outputs[0].token_ids)
    assert count == tokens


async def _measure_server(url, peer_url, load):
    rng = random.Random(0)
    async with session(url) as ours, session(peer_url) as theirs:
        sides = {"Stoker": partial(vllm_serve.through_stoker, ours), "peer": partial(vllm_serve.through_peer, theirs)}
        rates = await vllm_serve.token_rates(sides, rng, load)
        return rates, await vllm_serve.first_token_waits(sides, rng, load)
