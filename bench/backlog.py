"""Submit, claim and poll with 1,000 jobs queued and with 1,000,000, in alternating rounds."""

import asyncio
import time
from collections import defaultdict
from statistics import median

import uvloop

from bench.common import deployment, percentile, session, submit, verdict
from stoker_store.jobs.transitions import Partial, Reason
from stoker_store.store import Store
from tests.support.scripted import script

SIZES, ROUNDS, STEPS = (1000, 1_000_000), 10, 100

_FILL = """
    INSERT INTO jobs (id, tenant, kind, model, input, needs, metadata, priority, created_at)
    SELECT 'job_' || lpad(to_hex(n), 28, '0'), 'default', 'generation', 'scripted', '{"prompt": "{}"}',
           '{generation}', '{}', 0, now() - interval '1 hour' + n * interval '1 ms'
    FROM generate_series(1, %s) AS n
"""


async def one_round(cluster, times):
    """Each step adds a job and takes one, so that the backlog keeps its size."""

    async def timed(name, call):
        began = time.perf_counter()
        value = await call
        times[name].append(1000 * (time.perf_counter() - began))
        return value

    async def poll(job_id):
        async with http.get(f"/v1/jobs/{job_id}") as answer:
            assert (await answer.json())["queue"]["position"]

    store = Store(cluster.settings)
    async with session(cluster.url) as http:
        for _ in range(STEPS):
            await timed("Poll", poll(await timed("Submit", submit(http, script()))))
            (claim,) = await timed("Claim", store.transitions.claim("scripted", "bench", "r1", 1))
            await store.transitions.settle([Partial.of(claim.row, Reason.CANCELLED)])
    await store.close()


async def measure(clusters):
    times = [defaultdict(list) for _ in clusters]
    for _ in range(ROUNDS):
        for cluster, found in zip(clusters, times, strict=True):
            await one_round(cluster, found)
            await asyncio.sleep(0.2)
    for name in ("Submit", "Claim", "Poll"):
        short, long = (median(found[name]) for found in times)
        tails = " and ".join(f"{percentile(found[name], 0.99):.1f}" for found in times)
        figure = f"{short:.2f} ms and {long:.2f} ms (99th percentile {tails}), ratio {long / short:.2f}"
        verdict(name, figure, "at most 1.5", long / short <= 1.5)


if __name__ == "__main__":
    with deployment() as small, deployment() as large:
        for cluster, size in zip((small, large), SIZES, strict=True):
            cluster.sql(_FILL, size)
            for settle in ("VACUUM ANALYZE jobs", "CHECKPOINT"):
                cluster.sql(settle)
            cluster.start(workers=[])
        uvloop.run(measure([small, large]))
