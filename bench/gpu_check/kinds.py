"""The part `kinds`: every kind of job, with all pools on the card together."""

import time
from concurrent.futures import ThreadPoolExecutor

from bench.gpu_check import doctor, embed_checks, image_checks, memory, models, service, text_checks, whisper_checks
from bench.gpu_check.machine import card

_CHECKS = {"text": text_checks, "whisper": whisper_checks, "image": image_checks, "embed": embed_checks}


def run(results):
    pools = models.default_pools(results)
    # Asked first, since a load corrects the estimates, and with them the budgets of the next start.
    budgets = doctor.report(results.folder, pools)["models"]
    meter = memory.Meter(card().uuid) if card() else None
    began = time.monotonic()
    with service.running(results.folder, pools) as (client, _):
        if meter:
            meter.start(client)
        ready = []
        for task, name in models.POOLS.items():
            title = f"`{name}` loads ({models.display_name(results, task, pools[name])})"
            results.check(title, "Ready", _loads, client, name, began)
            if results.rows[-1].passed:
                ready.append(task)
        for task in ready:
            _CHECKS[task].run(results, client, pools[models.POOLS[task]])
        results.check("All pools at once", "All succeed, with no retry", _all_at_once, results, client, pools, ready)
        if meter:
            meter.stop()
            for row in memory.rows(meter.worker_peaks, meter.card_peak, budgets):
                results.add(row)


def _loads(client, name, began):
    service.await_pool(client, name)
    return f"Ready within {time.monotonic() - began:.0f} s of `stoker up`", True


def _all_at_once(results, client, pools, ready):
    """Each pool's heaviest work, so that the memory peaks mean something."""
    work = [job for task in ready for job in _CHECKS[task].heavy_jobs(results, client, pools[models.POOLS[task]])]
    with ThreadPoolExecutor(16) as threads:
        jobs = list(threads.map(lambda job: client.submit(*job), work))
    for job in jobs:
        service.result_of(client, job)
    return f"{len(jobs)} jobs on {len(ready)} of {len(pools)} pools", len(ready) == len(pools)
