"""How soon a child follows its parent, what a fan-out costs, and a claim beside a million scheduled jobs."""

import asyncio
import time
from itertools import pairwise
from statistics import median

import uvloop

from bench.common import deployment, percentile, session, submit, verdict
from stoker import item, result_of
from stoker_store.jobs.rows import WAITING
from stoker_store.jobs.transitions import Partial, Reason
from stoker_store.store import Store
from tests.support.cluster import scripted_model
from tests.support.scripted import script
from tests.support.tables import fill_waiting
from tests.support.waiting import until

CHAIN, FAN_OUT, SCHEDULED, ROUNDS, CLIENTS = 100, 10_000, 1_000_000, 3, 64

_SCHEDULE = f"""
    WITH made AS (
        INSERT INTO jobs (id, tenant, kind, model, input, needs, metadata, priority, start_at)
        SELECT 'job_' || lpad(to_hex(n), 28, '0'), 'tenant-0', 'generation', '{WAITING}scripted', '{{"prompt": "a"}}',
            '{{generation}}', '{{}}', 0, now() + interval '1 day' + n * interval '1 ms'
        FROM generate_series(1, {SCHEDULED}) AS n RETURNING id, tenant, start_at
    )
    INSERT INTO waits SELECT id, tenant, false, start_at FROM made
"""


def child_of(parent):
    return {"prompt": result_of(parent, "/outputs/0/text"), "max_new_tokens": 1}


def report_gaps(name, client, ids):
    jobs = [client.get(job_id) for job_id in ids]
    gaps = [1000 * (child.started_at - parent.finished_at).total_seconds() for parent, child in pairwise(jobs)]
    verdict(name, f"median {median(gaps):.0f} ms, p99 {percentile(gaps, 0.99):.0f} ms", "50 ms", median(gaps) <= 50)


def chains(cluster):
    client, gate = cluster.client, cluster.folder / "go"
    ids = [client.submit("generation", script(after=str(gate))).id]
    while len(ids) < CHAIN:
        ids.append(client.submit("generation", child_of(ids[-1])).id)
    gate.touch()
    client.wait(ids[-1])
    report_gaps("A job's end to its child's start", client, ids)
    steps = {
        str(number): {"kind": "generation", "input": child_of(str(number - 1)) if number else script()}
        for number in range(CHAIN)
    }
    flow = client.run_workflow(steps)
    report_gaps("A step's end to its child's start", client, [step.jobs[0] for step in flow.steps.values()])


async def plain_jobs(cluster):
    left = iter(range(FAN_OUT))

    async def client():
        for number in left:
            await submit(http, {"prompt": str(number), "max_new_tokens": 1})

    async with session(cluster.url) as http:
        await asyncio.gather(*(client() for _ in range(CLIENTS)))
    until(lambda: not cluster.sql("SELECT FROM jobs WHERE status IN ('queued', 'running') LIMIT 1"), 300)


def fan_out(cluster):
    step = {"kind": "generation", "input": {"prompt": item(), "max_new_tokens": 1}}
    step["for_each"] = list(map(str, range(FAN_OUT)))
    assert cluster.client.run_workflow({"each": step}).steps["each"].counts["succeeded"] == FAN_OUT


def seconds_of(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def fan_outs(cluster):
    sides = (lambda: uvloop.run(plain_jobs(cluster)), lambda: fan_out(cluster))
    rounds = [[seconds_of(side) for side in sides] for _ in range(ROUNDS)]
    plain, fanned = map(median, zip(*rounds, strict=True))
    figure = f"{fanned:.1f} s, and as plain jobs {plain:.1f} s, ratio {fanned / plain:.2f}"
    verdict(f"A fan-out of {FAN_OUT:,}", figure, "at most 1.5", fanned / plain <= 1.5)


async def claims(clusters):
    stores, times = [Store(cluster.settings) for cluster in clusters], [[] for _ in clusters]
    for _ in range(500):
        for store, found in zip(stores, times, strict=True):
            began = time.perf_counter()
            (claim,) = await store.transitions.claim("scripted", "bench", "r1", 1)
            found.append(1000 * (time.perf_counter() - began))
            await store.transitions.settle([Partial.of(claim.row, Reason.CANCELLED)])
    for store in stores:
        await store.close()
    usual, beside = map(median, times)
    figure = f"{beside:.2f} ms, and with none {usual:.2f} ms, ratio {beside / usual:.2f}"
    verdict(f"A claim with {SCHEDULED:,} jobs scheduled", figure, "at most 1.5", beside / usual <= 1.5)


def main():
    with deployment(models={"scripted": scripted_model(slots=128)}) as cluster:
        chains(cluster.start())
        fan_outs(cluster)
    with deployment() as usual, deployment() as scheduled:
        scheduled.sql(_SCHEDULE)
        for cluster in (usual, scheduled):
            fill_waiting(cluster.settings.database_url, 1000, tenants=1)
            for settle in ("VACUUM ANALYZE", "CHECKPOINT"):
                cluster.sql(settle)
            cluster.start(workers=[])
        uvloop.run(claims([usual, scheduled]))


if __name__ == "__main__":
    main()
