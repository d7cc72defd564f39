"""What the noisy tenant does. It runs in a process of its own, and repeats each thing until it is stopped."""

import asyncio
import contextlib
import itertools
import json
from collections import Counter

import aiohttp
import uvloop
from yarl import URL

from bench.neighbour import bodies
from tests.support.scripted import script

LIMITS = {"requests_per_second": 50, "max_running": 4, "max_queued": 1000, "max_sockets": 500}
_CLIENTS = 16


class Noise:
    def __init__(self, http, url, key):
        self._http, self._url, self._key = http, URL(url), key
        self.statuses = Counter()

    async def bad_bodies(self):
        await self._post_all([body for _, body in bodies.bad()])

    async def heavy_bodies(self):
        await self._post_all(list(bodies.heavy()))

    async def stalled_bodies(self):
        size = 20 * 10**6
        await self._hold_open(50, "POST /v1/jobs", f"Content-Length: {size}\r\n", b" " * (size - 1))

    async def unread_streams(self):
        job_id = await self._submit({"prompt": "a" * 5 * 10**6})
        await self._hold_open(100, f"GET /v1/jobs/{job_id}/events")

    async def large_reads(self):
        job_id = await self._submit({"prompt": "a" * 5 * 10**6})
        await self._repeat(lambda: self._call("GET", f"/v1/jobs/{job_id}"))

    async def large_results(self):
        await self._repeat(lambda: self._submit(script(1, text="a" * 5 * 10**6)))

    async def pages(self):
        paths = itertools.cycle(["/v1/jobs?limit=1000", "/v1/jobs?limit=1000&brief=true", "/v1/jobs?status=failed"])
        await self._repeat(lambda: self._call("GET", next(paths)))

    async def bulk_cancels(self):
        await self._repeat(lambda: self._call("POST", "/v1/jobs/cancel", b'{"group":"none"}'))

    async def sockets(self):
        opened = []

        async def connect():
            try:
                opened.append(await self._http.ws_connect("/v1/ws"))
                self.statuses[101] += 1
            except aiohttp.WSServerHandshakeError as refusal:
                self.statuses[refusal.status] += 1
                await asyncio.sleep(_CLIENTS / LIMITS["requests_per_second"])

        await self._repeat(connect)

    async def hanging_webhooks(self):
        held = []
        receiver = await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.1", 0)
        webhook = {"url": f"http://127.0.0.1:{receiver.sockets[0].getsockname()[1]}/"}
        await self._repeat(lambda: self._submit(script(1), webhook=webhook))

    async def deletes(self):
        async def run_and_delete():
            await self._call("DELETE", f"/v1/jobs/{await self._submit(script(1))}")

        await self._repeat(run_and_delete)

    async def _submit(self, job_input, **more):
        body = json.dumps({"kind": "generation", "model": "bulk", "input": job_input, **more}).encode()
        while not (location := await self._call("POST", "/v1/jobs", body, {"Prefer": "wait=30"})):
            pass
        return location.rpartition("/")[2]

    async def _post_all(self, requests):
        requests = itertools.cycle(requests)
        await self._repeat(lambda: self._call("POST", *next(requests)))

    async def _call(self, method, path, body=None, headers=None):
        """Returns the answer's `Location`."""
        with contextlib.suppress(aiohttp.ClientError):
            async with self._http.request(
                method, path, data=body and _pieces(body), headers=_sized(body, headers)
            ) as answer:
                async for _ in answer.content.iter_any():
                    pass
            self.statuses[answer.status] += 1
            if answer.status == 429:
                await asyncio.sleep(_CLIENTS / LIMITS["requests_per_second"])
            return answer.headers.get("Location")
        self.statuses["dropped"] += 1
        return None

    async def _repeat(self, act):
        async def client():
            while True:
                await act()

        await asyncio.gather(*(client() for _ in range(_CLIENTS)))

    async def _hold_open(self, count, request_line, headers="", body=b""):
        head = f"{request_line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {self._key}\r\n{headers}\r\n"
        writers = []
        for _ in range(count):
            _, writer = await asyncio.open_connection(self._url.host, self._url.port)
            writer.transport.pause_reading()
            writer.write(head.encode())
            writer.write(body)
            writers.append(writer)
            self.statuses["held"] += 1
            await asyncio.sleep(1 / LIMITS["requests_per_second"])
        await asyncio.Event().wait()


KINDS = [name for name in vars(Noise) if not name.startswith("_")]


async def _pieces(body):
    for start in range(0, len(body), 2**18):
        yield body[start : start + 2**18]


def _sized(body, headers):
    return (headers or {}) | ({"Content-Length": str(len(body))} if body else {})


def make(kind, url, key, pipe):
    """Says on the pipe when it is under way. When told to stop, it sends how its requests were answered."""

    async def run():
        headers, connector = {"Authorization": f"Bearer {key}"}, aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(url, headers=headers, connector=connector) as http:
            noise = Noise(http, url, key)
            acting = asyncio.create_task(getattr(noise, kind)())
            await asyncio.sleep(0)
            pipe.send("started")
            await asyncio.to_thread(pipe.recv)
            if acting.done():
                acting.result()
            pipe.send(dict(noise.statuses))
            acting.cancel()

    uvloop.run(run())
