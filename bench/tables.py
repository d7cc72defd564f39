"""The peak memory of `stoker batch`, for a table of 10,000 rows and for one of 100,000."""

import csv
import subprocess
import time

import psutil

from bench.common import deployment, verdict
from tests.support.cluster import STOKER, scripted_model


def run(cluster, count):
    table = cluster.folder / f"{count}.csv"
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *((f"{row:07}", "word " * 40) for row in range(count))])
    flags = ["--prompt", "Label this: {text}", "--max-new-tokens", "1", "--url", cluster.url]
    began, peak = time.perf_counter(), 0
    with psutil.Popen([*STOKER, "batch", table, *flags], stderr=subprocess.DEVNULL) as command:
        while command.poll() is None:
            peak = max(peak, command.memory_info().rss)
            time.sleep(0.05)
    took = time.perf_counter() - began
    with table.with_suffix(".results.csv").open(newline="") as file:
        answers = [(row["id"], row["output"]) for row in csv.DictReader(file)]
    assert answers == [(f"{row:07}", "0 ") for row in range(count)]
    print(f"{count:,} rows: {took:.0f} s, and the command held {peak / 1e6:.0f} MB", flush=True)
    return peak


if __name__ == "__main__":
    with deployment(models={"scripted": scripted_model(slots=128)}) as cluster:
        small, large = run(cluster.start(), 10_000), run(cluster, 100_000)
    verdict("The command's memory", f"ratio {large / small:.2f}", "at most 1.5", large / small <= 1.5)
