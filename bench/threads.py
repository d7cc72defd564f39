"""32 streams on Stoker and on `vllm serve`, each with its own default threading. Then beside a second engine."""

import argparse
import asyncio
import contextlib
import os
import random
from functools import partial
from statistics import median

import uvloop

from bench.common import SMOLLM, deployment, paired, session, verdict
from bench.vllm_serve import peer, through_peer, through_stoker, token_rates
from tests.support.cluster import ONE_THREAD, answers

ENGINE = {"dtype": "float32", "max_model_len": 1024}


async def rates_of(sides, options):
    rates = await token_rates(sides, random.Random(0), options)
    for name, rounds in rates.items():
        print(f"{name}: {median(rounds):.0f} tokens/s, of {[round(rate) for rate in rounds]}", flush=True)
    return rates


async def beside_peer(stoker_url, peer_url, options):
    async with session(stoker_url) as ours, session(peer_url) as theirs:
        sides = {"Stoker": partial(through_stoker, ours), "vllm serve": partial(through_peer, theirs)}
        rates = await rates_of(sides | {"Stoker, int8": partial(through_stoker, ours, model="int8")}, options)
    ratio, error = paired(rates["Stoker"], rates["vllm serve"])
    verdict("Against vllm serve", f"{ratio:.2f}, standard error {error:.2f}", "1.3 at least", ratio >= 1.3)
    print("int8 against float32: {:.2f}, standard error {:.2f}".format(*paired(rates["Stoker, int8"], rates["Stoker"])))


async def two_engines(url, options):
    async def on_both(http, models, prompt, tokens):
        await asyncio.gather(*(through_stoker(http, prompt, tokens, model=model) for model in models))

    async with session(url) as http:
        pairs = {"default threads": ["chat", "second"], "one thread each": ["one", "other"]}
        rates = await rates_of({name: partial(on_both, http, models) for name, models in pairs.items()}, options)
    print("Two busy engines, against one thread each: {:.2f}, standard error {:.2f}".format(*paired(*rates.values())))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"jobs": 32, "prompt": 32, "tokens": 64, "rounds": 4}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    model = {"source": SMOLLM, "slots": options.jobs, "engine": ENGINE}
    models = dict.fromkeys(["chat", "second", "one", "other"], model)
    models["int8"] = model | {"engine": ENGINE | {"quantization": "int8"}}
    with deployment(models=models) as cluster:
        with contextlib.ExitStack() as stack:
            # It has no compiler's helpers either, as in every comparison here.
            theirs = peer(SMOLLM, ENGINE, cluster.folder, env=os.environ | {"TORCH_COMPILE_DISABLE": "1"})
            stack.callback(theirs.stop)
            cluster.start(workers=["chat", "second", "int8"])
            theirs.await_ready(lambda: answers(f"{theirs.url}/health"), 900)
            uvloop.run(beside_peer(cluster.url, theirs.url, options))
        for name in ("one", "other"):
            cluster.start_worker(name, env=ONE_THREAD)
        uvloop.run(two_engines(cluster.url, options))


if __name__ == "__main__":
    main()
