"""Prompts that share prefixes, on Stoker and on `vllm serve`, with the same engine settings and order of arrival."""

import argparse
import contextlib
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx

from bench.common import SMOLLM, deployment, paired, verdict
from bench.vllm_serve import peer
from tests.support.caching import hit_rate
from tests.support.cluster import answers
from tests.support.workloads import chats, document_questions, replies_of

DOCUMENTS, QUESTIONS, TOKENS, NEW_TOKENS, SLOTS = 16, 6, 384, 4, 4
# A quarter of the documents, each with a question and its answer, and the block that vLLM keeps for itself.
CACHE_BLOCKS = DOCUMENTS // 4 * (TOKENS // 32 + 1) + 1
ENGINE = {"dtype": "float32", "max_model_len": 1024, "max_num_seqs": SLOTS, "num_gpu_blocks_override": CACHE_BLOCKS}
GREEDY = {"max_tokens": NEW_TOKENS, "temperature": 0, "ignore_eos": True}


def as_jobs(cluster, prompts):
    options = {"max_new_tokens": NEW_TOKENS, "ignore_eos": True}
    jobs = [cluster.client.submit("generation", {"prompt": prompt} | options) for prompt in prompts]
    return [cluster.client.wait(job).result.usage for job in jobs]


def as_batch(cluster, prompts):
    client, file = cluster.client, cluster.folder / "questions.jsonl"
    lines = (
        {"custom_id": str(n), "url": "/v1/completions", "body": {"prompt": p} | GREEDY} for n, p in enumerate(prompts)
    )
    file.write_text("\n".join(map(json.dumps, lines)))
    batch = client.create_batch(client.upload(file))
    while not (batch := client.batch(batch)).ended:
        time.sleep(0.1)
    return [
        usage_in(json.loads(line)["response"]["body"]) for line in client.download(batch.output_file_id).splitlines()
    ]


def on_peer(http, prompts):
    def complete(prompt):
        return usage_in(http.post("/v1/completions", json={"prompt": prompt} | GREEDY).json())

    with ThreadPoolExecutor(len(prompts)) as threads:
        futures = []
        for prompt in prompts:
            futures.append(threads.submit(complete, prompt))
            # So that they arrive in order.
            time.sleep(0.005)
        return [future.result() for future in futures]


def usage_in(answer):
    usage = answer["usage"]
    cached = (usage["prompt_tokens_details"] or {}).get("cached_tokens", 0)
    return SimpleNamespace(prompt_tokens=usage["prompt_tokens"], cached_tokens=cached)


def timed(name, run, *arguments):
    began = time.perf_counter()
    usages = run(*arguments)
    took = time.perf_counter() - began
    print(f"{name}: {took:.1f} s for {len(usages)} requests, {hit_rate(usages):.0%} of prompts cached", flush=True)
    return took


def documents(cluster, http):
    def questions(seed, shuffled):
        prompts = document_questions(random.Random(seed), DOCUMENTS, QUESTIONS, TOKENS)
        if shuffled:
            random.Random(0).shuffle(prompts)
        return prompts

    ways = {"jobs": as_jobs, "a batch": as_batch}
    ours = {way: timed(f"Stoker, shuffled, as {way}", run, cluster, questions(way, True)) for way, run in ways.items()}
    theirs = timed("vllm serve, shuffled", on_peer, http, questions(1, True))
    for way, run in ways.items():
        in_order = timed(f"Stoker, sorted, as {way}", run, cluster, questions(f"sorted {way}", False))
        verdict(f"As {way}, against vllm serve", f"{theirs / ours[way]:.2f}", "2.5 at least", theirs / ours[way] >= 2.5)
        verdict(
            f"As {way}, against sorted", f"{ours[way] / in_order:.2f}", "1.25 at most", ours[way] <= 1.25 * in_order
        )


def nothing_shared(cluster, http, rounds):
    sides = {"Stoker": (as_jobs, cluster), "vllm serve": (on_peer, http)}
    times = {name: [] for name in sides}
    for number in range(rounds):
        prompts = document_questions(random.Random(f"alone {number}"), 12, 1, TOKENS // 2)
        for name in sorted(sides, reverse=bool(number % 2)):
            times[name].append(timed(f"{name}, nothing shared", *sides[name], prompts))
    ratio, error = paired(times["vllm serve"], times["Stoker"])
    verdict("With nothing shared", f"{ratio:.3f}, standard error {error:.3f}", "0.98 at least", ratio >= 0.98)


def conversations(cluster, http):
    def peers_reply(messages):
        answer = http.post("/v1/chat/completions", json={"messages": messages} | GREEDY).json()
        return answer["choices"][0]["message"]["content"], usage_in(answer)

    # At their end, the cache holds a quarter of them.
    load = (0, 16, 4, 80)
    ours = timed("Stoker, chats", chats, replies_of(cluster.client, NEW_TOKENS), *load)
    print(f"Chats: {timed('vllm serve, chats', chats, peers_reply, *load) / ours:.2f} times vllm serve")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOLLM)
    parser.add_argument("--rounds", type=int, default=6, help="with nothing shared")
    options = parser.parse_args()
    model = {"source": options.model, "slots": SLOTS, "engine": ENGINE}
    with deployment(models={"chat": model}) as cluster, contextlib.ExitStack() as stack:
        theirs = peer(options.model, ENGINE | {"enable_prompt_tokens_details": True}, cluster.folder)
        stack.callback(theirs.stop)
        cluster.start()
        theirs.await_ready(lambda: answers(f"{theirs.url}/health"), 900)
        limits = httpx.Limits(max_connections=None)
        http = stack.enter_context(httpx.Client(base_url=theirs.url, timeout=None, limits=limits))
        as_jobs(cluster, ["Warm up"])
        on_peer(http, ["Warm up"])
        documents(cluster, http)
        nothing_shared(cluster, http, options.rounds)
        conversations(cluster, http)


if __name__ == "__main__":
    main()
