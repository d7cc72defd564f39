"""The cache hit rate of multi-turn chats on several workers, beside that on one."""

import argparse

from bench.common import SMOLLM, deployment, verdict
from tests.support.caching import caching_model, hit_rate
from tests.support.cluster import ONE_THREAD
from tests.support.workloads import chats, replies_of

SLOTS = 8


def compare(model, workers, new_tokens, **load):
    """The one worker has as many slots as the several together, and every worker's cache holds all of the chats."""
    several = model | {"slots": SLOTS}
    models = {"one": model | {"slots": workers * SLOTS}, "several": several}
    with deployment(models=models) as cluster:
        client = cluster.start(workers=()).client
        for name in ["one", *["several"] * workers]:
            cluster.start_worker(name, env=ONE_THREAD)

        def measure(name, label):
            rate = hit_rate(chats(replies_of(client, new_tokens, model=name), seed=label, **load))
            print(f"{label}: {rate:.1%} of prompt tokens cached", flush=True)
            return rate

        one, routed = measure("one", "One worker"), measure("several", f"{workers} workers")
        client.update_model("several", reorder_seconds=0)
        measure("several", f"{workers} workers, with no routing")
    verdict(f"{workers} workers against one", f"{routed / one:.3f}", "0.9 at least", routed / one >= 0.9)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", action="store_true", help="two vLLM engines, in place of four modelled caches")
    if parser.parse_args().real:
        model = {
            "source": SMOLLM,
            "engine": {"dtype": "float32", "max_model_len": 1024, "kv_cache_memory_bytes": 2**29},
        }
        compare(model, 2, new_tokens=4, count=6, turns=5, tokens=64, think_seconds=0.5)
        return
    for count in (16, 32, 64):
        print(f"{count} chats on {4 * SLOTS} slots")
        model = caching_model(cache_tokens=10**6, step_seconds=0.01, read_seconds=0.00001)
        compare(model, 4, new_tokens=50, count=count, turns=10, tokens=80, think_seconds=0.5)


if __name__ == "__main__":
    main()
