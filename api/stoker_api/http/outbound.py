"""Requests to addresses that tenants choose. They reach no private network that the operator has not allowed."""

import asyncio
import contextlib
import ipaddress
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx

from stoker_schemas import __version__

Resolver = Callable[[str, int], Awaitable[list[str]]]
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_CONNECT_SECONDS = 5
# These carry an IPv4 address inside, which may be a private one.
_TUNNELS = [ipaddress.ip_network(network) for network in ("64:ff9b::/96", "2002::/16", "::/96")]
# The loop's own pool has a few threads, which names that are slow to resolve would all take. These start on demand.
_LOOKUPS = ThreadPoolExecutor(max_workers=1024, thread_name_prefix="outbound-dns")


class PrivateAddress(Exception):
    pass


async def system_resolver(host: str, port: int) -> list[str]:
    look_up = partial(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
    found = await asyncio.get_running_loop().run_in_executor(_LOOKUPS, look_up)
    return list(dict.fromkeys(str(address[4][0]) for address in found))


class GuardedClient:
    def __init__(self, allowed_networks: Sequence[Network], resolve: Resolver = system_resolver) -> None:
        self._allowed_networks = allowed_networks
        self._resolve = resolve

    def allows(self, address: str) -> bool:
        ip = ipaddress.ip_address(address)
        ip = getattr(ip, "ipv4_mapped", None) or ip
        public = ip.is_global and not ip.is_multicast and not any(ip in network for network in _TUNNELS)
        return public or any(ip in network for network in self._allowed_networks)

    @contextlib.asynccontextmanager
    async def stream(
        self,
        method: str,
        url: httpx.URL,
        headers: dict[str, str],
        body: Callable[[], AsyncIterator[bytes]] | None = None,
    ) -> AsyncIterator[httpx.Response]:
        """The answer, with its body unread. It follows no redirect, and the caller sets the time limit."""
        host = url.raw_host.decode()
        addresses = await self._resolve(host, url.port or (443 if url.scheme == "https" else 80))
        if not all(map(self.allows, addresses)):
            raise PrivateAddress
        while True:
            # To the address that was checked: a second lookup could give another.
            request = self._http.build_request(
                method,
                url.copy_with(host=addresses.pop(0)),
                content=body() if body else None,
                headers=headers | {"Host": url.netloc.decode()},
                extensions={"sni_hostname": host},
            )
            try:
                answer = await self._http.send(request, stream=True)
                break
            except (httpx.ConnectError, httpx.ConnectTimeout):
                if not addresses:
                    raise
        async with contextlib.aclosing(answer):
            yield answer

    @cached_property
    def _http(self) -> httpx.AsyncClient:
        # No connection is reused, since two names at one address must each be verified.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        return httpx.AsyncClient(
            transport=httpx.AsyncHTTPTransport(limits=limits),
            # Two tenants' servers can be at one address, and must not get each other's cookies.
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            headers={"User-Agent": f"stoker/{__version__}"},
        )
