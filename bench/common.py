"""A deployment to measure, and a client that costs little of the machine."""

import asyncio
import contextlib
import json
import os
import tempfile
import time
from pathlib import Path
from statistics import mean, stdev

import aiohttp

from stoker_workers.engine import settings as engine_settings
from tests.support.cluster import Cluster, Servers

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@contextlib.contextmanager
def deployment(**settings):
    """Postgres and Redis as `stoker up` runs them, with durable commits. Nothing else is started yet."""
    with tempfile.TemporaryDirectory() as folder:
        servers = Servers(Path(folder))
        try:
            with Cluster(servers, Path(folder, "cluster"), **settings) as cluster:
                yield cluster
        finally:
            servers.stop()


def peer_environment(engine):
    """A worker's environment, for a vLLM of our own. FlashInfer's sampler would need the CUDA toolkit."""
    return engine_settings.environment(engine) | {"VLLM_USE_FLASHINFER_SAMPLER": "0"} | os.environ


def session(url):
    return aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout())


async def submit(http, given, **more):
    async with http.post("/v1/jobs", json={"kind": "generation", "input": given, **more}) as answer:
        assert answer.status == 202, await answer.text()
        return (await answer.json())["id"]


async def sse(answer):
    async for line in answer.content:
        if line.startswith(b"data: {"):
            yield json.loads(line[6:])


async def events(http, job_id):
    async with http.get(f"/v1/jobs/{job_id}/events") as answer:
        async for event in sse(answer):
            yield event


def tokens_in(event):
    return sum(len(delta["token_ids"]) for delta in event["data"].get("deltas", ()))


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(share * len(values)))]


def paired(ours, theirs):
    """The mean ratio over rounds, and its standard error. A shared machine's speed drifts between rounds."""
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    return mean(ratios), stdev(ratios) / len(ratios) ** 0.5


def verdict(name, figure, target, met):
    print(f"{name}: {figure} (target: {target}) {'met' if met else 'MISSED'}", flush=True)


async def run_job(http, kind, given):
    """Submits it, and waits for it to succeed."""
    async with http.post("/v1/jobs", json={"kind": kind, "input": given}, headers={"Prefer": "wait=50"}) as answer:
        job = await answer.json()
    assert job.get("status") == "succeeded", job
    return job


async def take_turns(sides, rounds):
    """Each side's seconds in each round, after one to warm up, and its last answer. A side takes the round's number."""
    seconds, answers = {name: [] for name in sides}, {}
    for number in range(rounds + 1):
        for name in list(sides)[:: 1 if number % 2 else -1]:
            await asyncio.sleep(0.2)
            began = time.perf_counter()
            answers[name] = await sides[name](number)
            if number:
                seconds[name].append(time.perf_counter() - began)
    return seconds, answers
