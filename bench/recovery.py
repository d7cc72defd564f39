"""How long a job pauses when its worker is killed, frozen or cut off, at the default lease."""

import contextlib
import random
import signal
import sys
import time

from bench.common import deployment, verdict
from tests.support.cluster import family, frozen, kill, send
from tests.support.faults import Cable, Subscriber, long_script
from tests.support.waiting import until

ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 3
# In seconds. Only a killed worker's connection closes, so the others wait for the lease.
TARGETS = {"killed": 1.5, "frozen": 10, "cut off": 10}


def pause(cluster, fault):
    cables = {name: Cable(getattr(cluster.settings, name)) for name in ("database_url", "redis_url")}
    victim = cluster.start_worker(**{name: cable.url for name, cable in cables.items()})
    subscriber = Subscriber(cluster.client, job := cluster.client.submit("generation", long_script(100_000)))
    subscriber.await_more()
    spare = cluster.start_worker()
    time.sleep(random.random())
    began = time.perf_counter()
    with frozen(victim) if fault == "frozen" else contextlib.nullcontext():
        if fault == "killed":
            # Its reaper first, as when a container is killed.
            send(family(victim)[::-1], signal.SIGKILL)
        for cable in cables.values() if fault == "cut off" else ():
            cable.whole.clear()
        until(lambda: "@1 " not in subscriber.text[-12:], 60)
        took = time.perf_counter() - began
    cluster.client.cancel(job)
    subscriber.finish()
    kill(victim)
    kill(spare)
    return took


if __name__ == "__main__":
    with deployment() as cluster:
        cluster.start(workers=[])
        for fault, target in TARGETS.items():
            worst = max(pause(cluster, fault) for _ in range(ROUNDS))
            verdict(f"Worker {fault}", f"text goes on after at most {worst:.2f} s", f"{target} s", worst <= target)
