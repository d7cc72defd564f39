"""What a large table and many tenants cost: listing, filtering, searching and bulk cancel over HTTP, and the claim."""

import asyncio
import time
from collections import defaultdict
from statistics import median

import uvloop

from bench.common import deployment, session, submit, verdict
from stoker_store.jobs.transitions import Partial, Reason
from stoker_store.store import Store
from tests.support.scripted import script
from tests.support.tables import fill_ended, fill_waiting, locked_by_a_claim

ENDED, TENANTS, WAITING, ROUNDS = (1000, 1_000_000), (1, 1000), 100_000, 100
LISTINGS = {
    "The newest page": "/v1/jobs",
    "In the order of ending": "/v1/jobs?order=finished",
    "A rare status": "/v1/jobs?status=failed",
    "A rare kind": "/v1/jobs?kind=beam",
    "A rare model": "/v1/jobs?model=rare",
    "A large group": "/v1/jobs?group=common",
    "A large group, with a status that it lacks": "/v1/jobs?group=common&status=failed",
    "A large group's counts": "/v1/groups/common",
}

# With many jobs, each stops at its bound and says how far it looked.
SEARCHES = {
    "A text that no job has": "/v1/jobs?q=absent",
    "Metadata that no job has": "/v1/jobs?metadata=run%3Dabsent",
    "The newest page of all tenants": "/v1/jobs?all_tenants=true",
}


async def timed(times, call):
    began = time.perf_counter()
    value = await call
    times.append(1000 * (time.perf_counter() - began))
    return value


def compare(name, small, large, most):
    ratio = median(large) / median(small)
    figure = f"{median(small):.2f} and {median(large):.2f} ms, ratio {ratio:.2f}"
    verdict(name, figure, f"at most {most}", ratio <= most)


async def list_and_cancel(http, times):
    async def call(method, path, body=None):
        async with http.request(method, path, json=body, raise_for_status=True) as answer:
            return await answer.json()

    for name, path in LISTINGS.items():
        await timed(times[name], call("GET", path))
    for count in (0, 10):
        for _ in range(count):
            await submit(http, script())
        answer = await timed(times[f"Bulk cancel of {count} jobs"], call("POST", "/v1/jobs/cancel", {"all": True}))
        assert answer["cancelled"] == count


async def measure_listings(clusters):
    times = [defaultdict(list) for _ in clusters]
    async with session(clusters[0].url) as small, session(clusters[1].url) as large:
        for _ in range(ROUNDS):
            await list_and_cancel(small, times[0])
            await list_and_cancel(large, times[1])
    for name in times[0]:
        compare(name, times[0][name], times[1][name], most=2)


async def measure_searches(cluster):
    async with session(cluster.url) as http:
        for name, path in SEARCHES.items():
            times = []
            for _ in range(10):
                answer = await timed(times, http.get(path, raise_for_status=True))
                page = await answer.json()
            print(f"{name}: {median(times):.0f} ms, {'in part' if page.get('searched_to') else 'in full'}")


async def measure_claims(clusters):
    stores = [Store(cluster.settings) for cluster in clusters]
    for count in (1, 32):
        times = [[] for _ in stores]
        for _ in range(ROUNDS):
            for store, found in zip(stores, times, strict=True):
                claims = await timed(found, store.transitions.claim("scripted", "bench", "r1", count))
                await store.transitions.settle([Partial.of(claim.row, Reason.CANCELLED) for claim in claims])
        compare(f"A claim of {count}", *times, most=5)
        locked = locked_by_a_claim(clusters[1].settings.database_url, count)
        verdict("Jobs that it locks", locked, count, locked == count)
    await asyncio.gather(*(store.close() for store in stores))


def settle(cluster):
    for statement in ("VACUUM ANALYZE", "CHECKPOINT"):
        cluster.sql(statement)


if __name__ == "__main__":
    with deployment() as few, deployment() as many:
        for cluster, tenants in zip((few, many), TENANTS, strict=True):
            fill_waiting(cluster.settings.database_url, WAITING, tenants)
            settle(cluster)
        uvloop.run(measure_claims([few, many]))
    with deployment() as few, deployment() as many:
        for cluster, jobs in zip((few, many), ENDED, strict=True):
            fill_ended(cluster.settings.database_url, jobs)
            settle(cluster)
            cluster.start(workers=[])
        uvloop.run(measure_listings([few, many]))
        uvloop.run(measure_searches(many))
