"""What one API process costs: its start, its idle memory, and each open socket."""

import asyncio
import time
from statistics import median

import psutil
import uvloop

from bench.common import deployment, session, submit, verdict
from stoker_store.runtime.process import raise_file_limit
from tests.support.cluster import kill
from tests.support.scripted import script

SOCKETS = 5000


async def hold_sockets(url, api):
    """Each socket follows a job of its own, and must hear of its end."""

    async def connect(job_id):
        socket = await http.ws_connect(f"/v1/jobs/{job_id}/ws")
        assert (await socket.receive_json())["type"] == "queued"
        return socket

    async with session(url) as http:
        ids = [await submit(http, script()) for _ in range(SOCKETS)]
        before, sockets = api.memory_info().rss, []
        for start in range(0, SOCKETS, 100):
            sockets += await asyncio.gather(*map(connect, ids[start : start + 100]))
        api.cpu_percent()
        await asyncio.sleep(10)
        each, cpu = (api.memory_info().rss - before) / SOCKETS / 1000, api.cpu_percent()
        await http.post("/v1/jobs/cancel", json={"all": True})
        assert {(await socket.receive_json())["type"] for socket in sockets} == {"cancel"}
    verdict(f"{SOCKETS:,} WebSockets", f"{each:.0f} KB each, {cpu:.0f}% of a core", "under 100 KB", each < 100)


def main():
    raise_file_limit()
    with deployment() as cluster:
        starts = []
        for _ in range(5):
            began = time.perf_counter()
            kill(cluster.start_api())
            starts.append(time.perf_counter() - began)
        verdict("Start", f"{median(starts):.2f} s", "under 2 s", median(starts) < 2)
        api = psutil.Process((part := cluster.start_api()).process.pid)
        time.sleep(5)
        verdict("Idle", f"{api.memory_info().rss / 1e6:.0f} MB", "under 200 MB", api.memory_info().rss < 200e6)
        uvloop.run(hold_sockets(part.url, api))


if __name__ == "__main__":
    main()
