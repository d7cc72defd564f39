"""Each tenant's request rate, counted in Redis so that replicas share it, and in this process while Redis is away."""

import math
import time
from typing import Literal

from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_store.redis.connection import RedisConnection, RedisDown

Allowance = Literal["requests", "bulk cancels", "cancels", "subscriptions", "downloads", "fleet reads"]
"""Each is counted by itself, so using one up leaves the others."""

# A program makes several of these for each job that it submits, and many at once when it reconnects or opens a page.
_FREQUENT = ("cancels", "subscriptions", "downloads")
_FREQUENT_FACTOR, FREQUENT_BURST = 10, 1024
# Reads a second: enough for a few open consoles.
_LEAST_FLEET_READS = 5

# The key holds the time by which the requests so far are paid off. ARGV: microseconds for each, and for a burst.
_WAIT = """
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local owed = math.max(0, (redis.call('GET', KEYS[1]) or 0) - now) + ARGV[1]
if owed > tonumber(ARGV[2]) then return owed - ARGV[2] end
redis.call('SET', KEYS[1], string.format('%d', now + owed), 'PX', math.ceil(owed / 1000))
return 0
"""


class Throttle:
    def __init__(self, connection: RedisConnection, settings: Settings) -> None:
        self._connection = connection
        self._settings = settings
        self._wait = connection.redis.register_script(_WAIT)
        self._paid_off_at: dict[str, float] = {}

    async def admit(self, tenant: str, allowance: Allowance = "requests") -> None:
        if (rate := self._settings.tenant(tenant).requests_per_second) is None:
            return
        if allowance in _FREQUENT:
            rate, at_once = rate * _FREQUENT_FACTOR, FREQUENT_BURST
        elif allowance == "fleet reads":
            rate, at_once = max(rate, _LEAST_FLEET_READS), 2 * _LEAST_FLEET_READS
        else:
            at_once = 1
        each, burst = 1 / rate, max(1, at_once / rate)
        key = f"{self._connection.prefix}:rate:{tenant}" + ("" if allowance == "requests" else f":{allowance}")
        spans = [math.ceil(1e6 * each), math.ceil(1e6 * burst)]
        try:
            wait = await self._connection.write(lambda: self._wait([key], spans)) / 1e6
        except RedisDown:
            now = time.monotonic()
            owed = max(0, self._paid_off_at.get(key, 0) - now) + each
            if (wait := owed - burst) <= 0:
                self._paid_off_at[key] = now + owed
        if wait > 0:
            message = f"This tenant may make {rate:g} {allowance} a second (tenants.{tenant}.requests_per_second)."
            raise Failure(Code.RATE_LIMITED, message, retry_after=math.ceil(wait))
