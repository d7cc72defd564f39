"""Keeps a service that has no keys to this machine's own programs.

A web page can make a browser call loopback. `Origin` reveals such a call, and `Host` reveals DNS rebinding.
A proxy on this machine makes anybody's call come from loopback, and most proxies leave a sign of themselves.
"""

import ipaddress
import re
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from stoker_schemas.base import quoted
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:/@]+))(?::\d+)?")
_PROXY_HEADER = re.compile(
    r"""forwarded(-for)? | via | cdn-loop | x-forwarded(-.+)? | x-original-.+ | x-scheme
    | (.+-)?(real|client|connecting)-?ip
    | cf-(ray|visitor) | x-envoy-.+ | x-varnish | x-azure-(ref|socketip) | x-arr-(log-id|ssl) | x-amz-cf-id
    | tailscale-.+ | ngrok-.+""",
    re.VERBOSE,
)


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_local(request: HTTPConnection, settings: Settings) -> None:
    if not settings.allow_keyless_proxy and (sign := _sign_of_proxy(request)):
        raise Failure(
            Code.FORBIDDEN_PROXY,
            f"This request came through a proxy ({sign}), and Stoker has no keys, so every visitor would be an admin. "
            "Set STOKER_ADMIN_KEY, or make a key with `stoker keys create`. "
            "If the proxy itself lets in only people whom you trust, set allow_keyless_proxy = true.",
        )
    # The proxy's own name and pages are no attack, once the proxy is allowed.
    public = urlsplit(settings.public_url.lower()) if settings.allow_keyless_proxy and settings.public_url else None
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    parts = _AUTHORITY.fullmatch(host.lower())
    name = parts[1] or parts[2] if parts else ""
    if not (is_loopback(name) or (public and name == public.hostname)):
        allowed = "a loopback address" + (" or the host of public_url" if settings.allow_keyless_proxy else "")
        raise Failure(Code.FORBIDDEN_HOST, f"Host must name {allowed} (got {quoted(host)}).", "Host")
    own_origins = [f"http://{host.lower()}", *([f"{public.scheme}://{public.netloc}"] if public else [])]
    if origin is not None and origin.lower() not in own_origins and origin not in settings.cors_origins:
        raise Failure(Code.FORBIDDEN_ORIGIN, f"Pages from {quoted(origin)} may not use this API.", "Origin")


def _sign_of_proxy(request: HTTPConnection) -> str | None:
    # nginx adds no header unless it is told to, but before 1.29.7 it spoke HTTP/1.0 by default.
    if request.scope.get("http_version") == "1.0":
        return "it is in HTTP/1.0"
    name = next(filter(_PROXY_HEADER.fullmatch, request.headers), None)
    return name and f"it has the header {quoted(name)}"
