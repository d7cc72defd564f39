"""Reranking beside `vllm serve`: the same model, settings and requests on `/v1/rerank`, in alternating rounds."""

import argparse
import asyncio
import random
from functools import partial
from statistics import median

import uvloop

from bench.common import deployment, paired, session, take_turns, verdict
from bench.vllm_serve import peer
from bench.whisper_speech import PARAGRAPHS
from tests.support.cluster import answers

MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
ENGINE = {"dtype": "float32", "enable_prefix_caching": False}


async def rank_all(http, options, number):
    words, rng = " ".join(PARAGRAPHS).split(), random.Random(number)

    def passage(length):
        start = rng.randrange(len(words) - length)
        return " ".join(words[start : start + length])

    async def rank(body):
        async with http.post("/v1/rerank", json=body) as answer:
            return [result["relevance_score"] for result in (await answer.json())["results"]]

    bodies = [
        {"query": passage(8), "documents": [passage(options.words) for _ in range(options.documents)]}
        for _ in range(options.jobs)
    ]
    return await asyncio.gather(*map(rank, bodies))


async def measure(stoker_url, peer_url, options):
    async with session(stoker_url) as ours, session(peer_url) as theirs:
        sides = {"Stoker": partial(rank_all, ours, options), "vllm serve": partial(rank_all, theirs, options)}
        seconds, scores = await take_turns(sides, options.rounds)
    for name in seconds:
        print(f"{name}: {options.jobs * options.documents / median(seconds[name]):.0f} pairs/s")
    gaps = [abs(a - b) for pair in zip(*scores.values(), strict=True) for a, b in zip(*pair, strict=True)]
    print(f"Scores differ by at most {max(gaps):.1g}")
    ratio, error = paired(seconds["vllm serve"], seconds["Stoker"])
    verdict("Pairs a second", f"{ratio:.3f} of vllm serve, standard error {error:.3f}", "at least 0.95", ratio >= 0.95)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=16)
    parser.add_argument("--documents", type=int, default=20)
    parser.add_argument("--words", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=6)
    options = parser.parse_args()
    with deployment(models={"ranker": {"task": "rerank", "source": MARCO, "engine": ENGINE}}) as cluster:
        server = peer(MARCO, ENGINE | {"runner": "pooling"}, cluster.folder)
        try:
            cluster.start()
            server.await_ready(lambda: answers(f"{server.url}/health"), 600)
            uvloop.run(measure(cluster.url, server.url, options))
        finally:
            server.stop()


if __name__ == "__main__":
    main()
