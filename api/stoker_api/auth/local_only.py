"""Keeps a service that has no keys to this machine's own programs.

A web page can make a browser call loopback. `Origin` reveals such a call, and `Host` reveals DNS rebinding.
"""

import ipaddress
import re
from functools import lru_cache

from stoker_schemas.base import quoted
from stoker_schemas.errors import Code, Failure

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:/@]+))(?::\d+)?")


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_local(host: str, origin: str | None, trusted_origins: list[str]) -> None:
    if not ((parts := _AUTHORITY.fullmatch(host.lower())) and is_loopback(parts[1] or parts[2])):
        raise Failure(Code.FORBIDDEN_HOST, f"Host must name a loopback address (got {quoted(host)}).", "Host")
    if origin is not None and origin.lower() != f"http://{host.lower()}" and origin not in trusted_origins:
        raise Failure(Code.FORBIDDEN_ORIGIN, f"Pages from {quoted(origin)} may not use this API.", "Origin")
