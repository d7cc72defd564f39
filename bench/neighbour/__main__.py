"""What a tenant that does its worst costs another: the CPU to refuse its bodies, the wait for a token, and memory."""

import argparse
import asyncio
import contextlib
import multiprocessing
import time
from statistics import median

import httpx
import psutil
import uvloop

from bench.common import deployment, events, percentile, session, submit, tokens_in, verdict
from bench.neighbour import bodies, noise
from stoker_store.runtime.process import raise_file_limit
from tests.support.cluster import bearer, kill, scripted_model
from tests.support.scripted import script

JOBS_PER_SECOND = 25
_SECRET = "whsec_" + "a" * 32
# Copies of an ended job, each with an id and a place among endings of its own.
_COPY = """
    INSERT INTO jobs SELECT copy.* FROM jobs AS job, generate_series(1, %s) AS number,
    LATERAL jsonb_populate_record(job, jsonb_build_object(
        'id', 'job_' || lpad(to_hex(%s + number), 28, '0'), 'finish_number', -(%s + number), 'idempotency_key', NULL
    )) AS copy WHERE job.id = %s
"""


def refusal_costs(cluster, api, key):
    """No other tenant is active yet, so nothing is spaced out."""
    costs = {}
    for name, (path, body) in bodies.bad():
        cluster.http.post(path, content=b"{}", headers=bearer(key))
        before = sum(api.cpu_times()[:2])
        answer = cluster.http.post(path, content=body, headers=bearer(key))
        costs[name] = sum(api.cpu_times()[:2]) - before
        assert answer.status_code in (400, 413, 422), (name, answer.text[:200])
        print(f"  {name} ({len(body) / 1e6:.1f} MB): {answer.status_code} in {costs[name]:.2f} s of CPU", flush=True)
    worst = max(costs, key=costs.get)
    verdict("Refusing a bad body", f"at most {costs[worst]:.2f} s of CPU, for {worst}", "0.2 s", costs[worst] <= 0.2)


def add_ended_jobs(cluster, key, count):
    """The newest thousand, which fill a page, are large."""
    with contextlib.closing(cluster.client_with(key)) as client:
        for job_input, copies, first in [(script(1), count, 0), ({"prompt": "a" * 10**5}, 1000, count)]:
            job = client.run("generation", job_input, model="bulk")
            cluster.sql(_COPY, copies, first, first, job.id)
    cluster.sql("ANALYZE jobs")


async def first_tokens(url, key, api, seconds):
    """Milliseconds to each job's first token, and the API's peak memory. Jobs come on time, however slow the last."""

    async def one():
        began, took = time.perf_counter(), None
        async for event in events(http, await submit(http, script(1), model="chat")):
            if took is None and (tokens_in(event) or event["data"].get("result")):
                took = time.perf_counter() - began
        return 1000 * took

    async with session(url) as http:
        http.headers.update(bearer(key))
        jobs, peak = [], 0
        for _ in range(int(seconds * JOBS_PER_SECOND)):
            jobs.append(asyncio.create_task(one()))
            peak = max(peak, api.memory_info().rss)
            await asyncio.sleep(1 / JOBS_PER_SECOND)
        return await asyncio.gather(*jobs), peak


def beside(kind, url, key, measure):
    pipe, other_end = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=noise.make, args=(kind, url, key, other_end))
    process.start()
    other_end.close()
    try:
        pipe.recv()
        measured = measure()
        pipe.send("stop")
        return *measured, pipe.recv()
    finally:
        process.kill()
        process.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Some of: refusals, {', '.join(noise.KINDS)}. The default is all.")
    parser.add_argument("--seconds", type=float, default=30, help="For each kind of noise.")
    parser.add_argument("--ended-jobs", type=int, default=100_000)
    arguments = parser.parse_args()
    parts = arguments.parts or ["refusals", *noise.KINDS]
    raise_file_limit()
    models = {"chat": scripted_model(), "bulk": scripted_model()}
    tenants = {"noisy": noise.LIMITS | {"webhook_secret": _SECRET}}
    with deployment(models=models, tenants=tenants, webhook_networks=["127.0.0.1/32"]) as cluster:
        noisy, quiet = cluster.new_key("noisy"), cluster.new_key("quiet")
        cluster.start(workers=models)
        api = psutil.Process(cluster.apis[0].process.pid)
        print(f"The noisy tenant's limits: {noise.LIMITS}")
        if "refusals" in parts:
            refusal_costs(cluster, api, noisy)
        if not (kinds := [part for part in parts if part != "refusals"]):
            return
        add_ended_jobs(cluster, noisy, arguments.ended_jobs)

        def measure(seconds=arguments.seconds):
            api = cluster.apis[-1]
            return uvloop.run(first_tokens(api.url, quiet, psutil.Process(api.process.pid), seconds))

        measure(1)
        took, peak = measure()
        usual = percentile(took, 0.99)
        print(f"Quiet: median {median(took):.0f} ms, p99 {usual:.0f} ms, {peak / 1e6:.0f} MB")
        for kind in kinds:
            # A new API process, so that what the last noise left waiting is not taken for this one's doing.
            kill(cluster.apis[-1])
            url = cluster.start_api().url
            httpx.post(f"{url}/v1/jobs/cancel", json={"all": True}, headers=bearer(noisy), timeout=60)
            measure(0.5)
            took, peak, answers = beside(kind, url, noisy, measure)
            p99 = percentile(took, 0.99)
            figure = f"median {median(took):.0f} ms, p99 {p99:.0f} ms ({p99 / usual:.1f} times), {peak / 1e6:.0f} MB"
            verdict(f"Beside {kind} {answers}", figure, "3 times, 400 MB", p99 <= 3 * usual and peak < 400e6)


if __name__ == "__main__":
    main()
