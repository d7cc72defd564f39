"""A GGUF file through the whole service, beside a bare `llama-server` with the same flags, in alternating rounds."""

import argparse
import asyncio
import random
import tempfile
import time
from pathlib import Path
from statistics import median

import uvloop

from bench.common import SMOLLM, deployment, events, paired, session, sse, submit, verdict
from stoker_cli.stack.part import Part
from stoker_cli.stack.servers import free_port
from stoker_schemas.model_config import ModelConfig
from stoker_workers import weights
from stoker_workers.gguf.header import read_header
from stoker_workers.gguf.server import NO_PARSING, program
from stoker_workers.gguf.settings import read_settings, server_flags, sizes_of
from tests.support.cluster import answers, frozen, reaper
from tests.support.gguf_files import write_llama

PROMPT_TOKENS = 32
# New tokens for each job, by how many run at once.
LOADS = {1: 256, 32: 64}


def peer(config, folder):
    flags = server_flags(read_settings(config), sizes_of(config, read_header(Path(config.source))))
    command = [program(None), "--model", config.source, *flags, "--port", str(port := free_port())]
    part = Part("llama-server", [*command, "--log-verbosity", "1"], reaper(), folder / "llama.log")
    part.url = f"http://127.0.0.1:{port}"
    part.start()
    part.await_ready(lambda: answers(f"{part.url}/health"))
    return part


async def through_stoker(http, prompt, tokens):
    job_id = await submit(http, {"token_ids": prompt, "max_new_tokens": tokens, "ignore_eos": True})
    *_, last = [event async for event in events(http, job_id)]
    assert last["type"] == "done", last["data"]["error"]
    return last["data"]["result"]["outputs"][0]["text"]


async def through_the_server(http, prompt, tokens):
    body = {"prompt": prompt, "n_predict": tokens, "ignore_eos": True, "temperature": 0, "stream": True}
    async with http.post("/completion", json=body | NO_PARSING) as answer:
        return "".join([event["content"] async for event in sse(answer)])


async def one_round(call, url, prompts, tokens):
    """Tokens a second, and the texts."""
    async with session(url) as http:
        began = time.perf_counter()
        texts = await asyncio.gather(*(call(http, prompt, tokens) for prompt in prompts))
        return len(prompts) * tokens / (time.perf_counter() - began), texts


def compare(cluster, server, jobs, rounds):
    ours, theirs, same = [], [], 0
    for number in range(rounds + 1):
        prompts = [random.choices(range(1000, 40_000), k=PROMPT_TOKENS) for _ in range(jobs)]
        speed, texts = uvloop.run(one_round(through_stoker, cluster.url, prompts, LOADS[jobs]))
        # An idle service still takes a little of the machine.
        with frozen(cluster.apis[0]), frozen(cluster.workers[0]):
            bare_speed, bare_texts = uvloop.run(one_round(through_the_server, server.url, prompts, LOADS[jobs]))
        if number:
            ours.append(speed)
            theirs.append(bare_speed)
            same += sum(one == other for one, other in zip(texts, bare_texts, strict=True))
    ratio, error = paired(ours, theirs)
    figure = f"{median(ours):.1f} and {median(theirs):.1f} tokens/s, ratio {ratio:.3f} ± {error:.3f}"
    verdict(f"{jobs} at once", figure, 0.95, ratio >= 0.95)
    print(f"  The same text in {same} of {jobs * rounds} jobs", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file", help="The default is SmolLM2-135M-Instruct in Q8_0.")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--jobs", type=int, nargs="*", choices=LOADS, default=list(LOADS))
    options = parser.parse_args()
    random.seed(1)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        file = options.file or write_llama(
            weights.fetch(ModelConfig(source=SMOLLM), print).folder, folder / "m.gguf", "Q8_0"
        )
        model = {"source": str(file), "slots": 32, "engine": {"context": 512, "cache_tokens": 4096}}
        with deployment(models={"chat": model}) as cluster:
            cluster.start()
            server = peer(ModelConfig(**model), folder)
            for jobs in options.jobs:
                compare(cluster, server, jobs, options.rounds)
            server.stop()


if __name__ == "__main__":
    main()
