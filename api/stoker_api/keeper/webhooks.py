"""Delivers each job's terminal event to its webhook, to the Standard Webhooks specification."""

import asyncio
import base64
import contextlib
import hmac
import ipaddress
import logging
import random
import socket
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx

from stoker_api.auth.signed_urls import UrlSigner
from stoker_schemas import __version__
from stoker_schemas.config import Settings
from stoker_store.jobs.deliveries import Deliveries
from stoker_store.jobs.rows import JobRow
from stoker_store.redis.entries import status_entry
from stoker_store.runtime.loops import Tasks

log = logging.getLogger(__name__)

Resolver = Callable[[str, int], Awaitable[list[str]]]

_TIMEOUT = 15
_IN_FLIGHT, _BATCH = 256, 32
# These carry an IPv4 address inside, which may be a private one.
_TUNNELS = [ipaddress.ip_network(network) for network in ("64:ff9b::/96", "2002::/16", "::/96")]


class _Undeliverable(Exception):
    """Trying again cannot help."""


async def _system_resolver(host: str, port: int) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[4][0]) for address in found))


class Webhooks:
    def __init__(
        self,
        deliveries: Deliveries,
        settings: Settings,
        signer: UrlSigner,
        tasks: Tasks,
        resolve: Resolver = _system_resolver,
    ) -> None:
        self._deliveries = deliveries
        self._settings = settings
        self._signer = signer
        self._tasks = tasks
        self._resolve = resolve
        self._in_flight: Counter[str] = Counter()
        self._one_ended = asyncio.Event()

    async def deliver_due(self) -> None:
        """Returns once nothing is due or under way."""
        while True:
            self._one_ended.clear()
            # One tenant's dead receiver must not hold up the others'.
            busy = [tenant for tenant, count in self._in_flight.items() if count >= _BATCH]
            rows = (
                await self._deliveries.take(_BATCH, 2 * _TIMEOUT, busy) if self._in_flight.total() < _IN_FLIGHT else []
            )
            for row in rows:
                self._in_flight[row.tenant] += 1
                self._tasks.start(self._deliver(row)).add_done_callback(partial(self._note_end, row.tenant))
            if not self._in_flight.total():
                return
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._one_ended.wait(), 0 if rows else 1)

    def allows(self, address: str) -> bool:
        ip = ipaddress.ip_address(address)
        ip = getattr(ip, "ipv4_mapped", None) or ip
        public = ip.is_global and not ip.is_multicast and not any(ip in network for network in _TUNNELS)
        return public or any(ip in network for network in self._settings.webhook_networks)

    def _note_end(self, tenant: str, _: object) -> None:
        self._in_flight[tenant] -= 1
        self._one_ended.set()

    async def _deliver(self, row: JobRow) -> None:
        assert row.webhook
        pauses, retry = self._settings.webhook_retry_seconds[row.webhook["attempts"] - 1 :], None
        try:
            async with asyncio.timeout(_TIMEOUT):
                status = await self._post(row, httpx.URL(row.webhook["url"]))
            error, lasting = None if 200 <= status < 300 else f"The receiver answered {status}.", status == 410
        except (_Undeliverable, httpx.InvalidURL, UnicodeError) as cause:
            error, lasting = str(cause), True
        except (httpx.HTTPError, OSError) as cause:
            error, lasting = f"The receiver could not be reached: {type(cause).__name__}.", False
        if error:
            retry = pauses[0] * random.uniform(1, 1.1) if pauses and not lasting else None
            log.warning("The webhook of job %s failed. %s", row.id, error, extra={"job_id": row.id})
        await self._deliveries.record(row.id, error, retry)

    async def _post(self, row: JobRow, url: httpx.URL) -> int:
        if not (secret := self._settings.tenant(row.tenant).webhook_secret):
            raise _Undeliverable(f"tenants.{row.tenant}.webhook_secret is not set.")
        host = url.raw_host.decode()
        addresses = await self._resolve(host, url.port or (443 if url.scheme == "https" else 80))
        if not all(map(self.allows, addresses)):
            raise _Undeliverable("The URL leads to a private address, and webhook_networks does not allow it.")
        await self._signer.load()
        body, now = self._signer.entry(status_entry(row)).json, str(int(time.time()))
        key = base64.b64decode(secret.removeprefix("whsec_") + "==")
        signature = base64.b64encode(hmac.digest(key, f"{row.id}.{now}.{body}".encode(), "sha256")).decode()
        headers = {"webhook-id": row.id, "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"}
        headers |= {"Host": url.netloc.decode(), "Content-Type": "application/json"}
        while True:
            # To the address that was checked: a second lookup could give another. The answer's body is not read.
            pinned, tls = url.copy_with(host=addresses.pop(0)), {"sni_hostname": host}
            try:
                async with self._http.stream("POST", pinned, content=body, headers=headers, extensions=tls) as answer:
                    return answer.status_code
            except (httpx.ConnectError, httpx.ConnectTimeout):
                if not addresses:
                    raise

    @cached_property
    def _http(self) -> httpx.AsyncClient:
        # No connection is reused, since two names at one address must each be verified.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        return httpx.AsyncClient(
            transport=httpx.AsyncHTTPTransport(limits=limits),
            # Two tenants' receivers can be at one address, and must not get each other's cookies.
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            timeout=httpx.Timeout(_TIMEOUT, connect=5),
            headers={"User-Agent": f"stoker/{__version__}"},
        )
