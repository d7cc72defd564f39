"""One signed request to a webhook's receiver, to the Standard Webhooks specification."""

import asyncio
import base64
import hmac
import ipaddress
import socket
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx

from stoker_schemas import __version__

Resolver = Callable[[str, int], Awaitable[list[str]]]
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_CHUNK_BYTES = 2**16
_CONNECT_SECONDS = 5
# These carry an IPv4 address inside, which may be a private one.
_TUNNELS = [ipaddress.ip_network(network) for network in ("64:ff9b::/96", "2002::/16", "::/96")]
# The loop's own pool has a few threads, which names that are slow to resolve would all take. These start on demand.
_LOOKUPS = ThreadPoolExecutor(max_workers=1024, thread_name_prefix="webhook-dns")


class Undeliverable(Exception):
    """Trying again cannot help."""


class SignedBody:
    """An event and its headers. All but a small one waits on disk, since its receiver may be slow to read it."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_CHUNK_BYTES)  # noqa: SIM115
        self.size = 0
        self.headers: dict[str, str] = {}

    def write(self, job_id: str, event: bytes, keys: Sequence[bytes]) -> None:
        now = str(int(time.time()))
        signatures = []
        for key in keys:
            signature = hmac.new(key, f"{job_id}.{now}.".encode(), "sha256")
            signature.update(event)
            signatures.append(f"v1,{base64.b64encode(signature.digest()).decode()}")
        if len(event) > _CHUNK_BYTES:
            self._file.rollover()
        self.size = self._file.write(event)
        self.headers = {
            "webhook-id": job_id,
            "webhook-timestamp": now,
            "webhook-signature": " ".join(signatures),
            "Content-Type": "application/json",
            "Content-Length": str(self.size),
        }

    async def chunks(self) -> AsyncIterator[bytes]:
        self._file.seek(0)
        while chunk := self._file.read(_CHUNK_BYTES):
            yield chunk

    def close(self) -> None:
        self._file.close()


async def system_resolver(host: str, port: int) -> list[str]:
    look_up = partial(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
    found = await asyncio.get_running_loop().run_in_executor(_LOOKUPS, look_up)
    return list(dict.fromkeys(str(address[4][0]) for address in found))


class WebhookClient:
    def __init__(self, allowed_networks: Sequence[Network], resolve: Resolver = system_resolver) -> None:
        self._allowed_networks = allowed_networks
        self._resolve = resolve

    def allows(self, address: str) -> bool:
        ip = ipaddress.ip_address(address)
        ip = getattr(ip, "ipv4_mapped", None) or ip
        public = ip.is_global and not ip.is_multicast and not any(ip in network for network in _TUNNELS)
        return public or any(ip in network for network in self._allowed_networks)

    async def post(self, url: httpx.URL, body: SignedBody) -> int:
        """The receiver's status. The caller sets the time limit."""
        host = url.raw_host.decode()
        addresses = await self._resolve(host, url.port or (443 if url.scheme == "https" else 80))
        if not all(map(self.allows, addresses)):
            raise Undeliverable("The URL leads to a private address, and webhook_networks does not allow it.")
        headers = body.headers | {"Host": url.netloc.decode()}
        while True:
            # To the address that was checked: a second lookup could give another. The answer's body is not read.
            pinned = url.copy_with(host=addresses.pop(0))
            try:
                async with self._http.stream(
                    "POST", pinned, content=body.chunks(), headers=headers, extensions={"sni_hostname": host}
                ) as answer:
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
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            headers={"User-Agent": f"stoker/{__version__}"},
        )
