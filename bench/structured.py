"""Structured jobs on this checkout's service and on another checkout's, which take turns."""

import argparse
import os
import statistics
import time
from pathlib import Path

from bench.common import deployment, paired, verdict
from tests.support.models import text_model

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 30},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "born": {"type": "string", "format": "date"},
        "role": {"enum": ["keeper", "pilot"]},
        "ships": {"type": "array", "items": {"type": "string"}, "maxItems": 2},
    },
    "required": ["name", "age", "born", "role", "ships"],
}
# The model copies this, so both sides write the same tokens.
PROMPT = '{"name": "Ada", "age": 41, "born": "1983-05-02", "role": "pilot", "ships": ["Tern"]}\n' * 2


def run(client, jobs):
    given = {"prompt": PROMPT, "structured": {"json_schema": PERSON}, "max_new_tokens": 80}
    start = time.perf_counter()
    ended = [client.wait(job) for job in [client.submit("generation", given) for _ in range(jobs)]]
    seconds = time.perf_counter() - start
    assert all(job.result.outputs[0].finish_reason == "eos" and not job.warnings for job in ended)
    return sum(job.result.usage.output_tokens for job in ended) / seconds


def main(other, jobs, rounds):
    folders = ("api", "workers", "schemas", "store", "cli", "client")
    its_code = {"PYTHONPATH": os.pathsep.join(str(other / folder) for folder in folders)}
    # Each has its own API, since an older worker leaves a newer API's jobs to one that understands them.
    with deployment(models={"chat": text_model()}) as ours, deployment(models={"chat": text_model()}) as theirs:
        theirs.start_api(wait=False, env=its_code)
        theirs.start_worker(wait=False, env=its_code)
        clients = {"this": ours.start().client, "other": theirs.start(apis=0, workers=()).client}
        rates = {side: [] for side in clients}
        for client in clients.values():
            run(client, jobs)
        for turn in range(rounds):
            for side in sorted(rates, reverse=bool(turn % 2)):
                rates[side].append(run(clients[side], jobs))
    for side, measured in rates.items():
        print(f"{side:6} {statistics.median(measured):6.1f} tokens/s")
    ratio, error = paired(rates["this"], rates["other"])
    verdict("This checkout", f"{ratio:.3f}, standard error {error:.3f}", "1, within the error", ratio + error >= 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="The other checkout.")
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=12)
    arguments = parser.parse_args()
    main(arguments.other.resolve(), arguments.jobs, arguments.rounds)
