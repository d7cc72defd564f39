"""One budget for the memory that requests and streams hold, shared fairly among tenants.

A tenant may take more only while it holds less than is free. So one tenant gets half of the budget at most, two get a
third each, and there is always room for the next.
"""

import asyncio
import contextlib
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from stoker_schemas.errors import Code, Failure

SMALL_BYTES = 2**18
"""Up to this size, work takes about a millisecond, and does not wait behind its tenant's large requests."""
COPIES_WHILE_LOADING = 4
"""Of a stored value that is being sent: the bytes from Postgres, the parsed values, and the encoded answer."""

_MAX_WAIT_SECONDS = 30
# Each waiting connection has a read buffer of its own.
_MAX_WAITING = 256
_ACTIVE_SECONDS = 10
# Work on a value takes time in proportion to its memory, and a long stall both meets more requests and delays each of
# them more. So the pause that evens it out grows with the square of the size.
_BYTES_FOR_ONE_SECOND_OF_PAUSE = 24 * 2**20
_MAX_PAUSE_SECONDS = 8

_current: ContextVar["Hold"] = ContextVar("hold")


@dataclass(slots=True)
class _Line:
    """Where a tenant's large requests wait, in order."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    paused_until: float = 0

    def pause_after(self, size: int) -> None:
        pause = min(_MAX_PAUSE_SECONDS, (size / _BYTES_FOR_ONE_SECOND_OF_PAUSE) ** 2)
        self.paused_until = time.monotonic() + pause


@dataclass(slots=True)
class _Share:
    """What one tenant has."""

    used: int = 0
    working: set["Hold"] = field(default_factory=set)
    waiting: int = 0
    upload_line: _Line = field(default_factory=_Line)
    work_line: _Line = field(default_factory=_Line)


class MemoryBudget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self._shares: dict[str, _Share] = {}
        self._last_seen: OrderedDict[str, float] = OrderedDict()
        self._working: set[Hold] = set()
        self._freed = asyncio.Event()

    def hold(self, tenant: str) -> "Hold":
        """An empty one. Its owner calls `release` when done."""
        if tenant not in self._shares:
            self._shares[tenant] = _Share()
        self._last_seen[tenant] = time.monotonic()
        self._last_seen.move_to_end(tenant)
        return Hold(self, tenant, self._shares[tenant])

    @contextlib.contextmanager
    def serving(self, tenant: str) -> Iterator["Hold"]:
        """A hold that lasts for the block, in which it is the `current_hold`."""
        hold = self.hold(tenant)
        token = _current.set(hold)
        try:
            yield hold
        finally:
            hold.release()
            _current.reset(token)

    def _others_are_active(self, tenant: str) -> bool:
        latest = next((at for name, at in reversed(self._last_seen.items()) if name != tenant), None)
        return latest is not None and time.monotonic() < latest + _ACTIVE_SECONDS


class Hold:
    """The bytes that one request or stream has of the budget."""

    __slots__ = ("_budget", "_share", "size", "tenant")

    def __init__(self, budget: MemoryBudget, tenant: str, share: _Share) -> None:
        self._budget = budget
        self._share = share
        self.tenant = tenant
        self.size = 0

    def another(self) -> "Hold":
        """An empty hold of the same tenant, for a value that may outlive this request."""
        return Hold(self._budget, self.tenant, self._share)

    @property
    def has_company(self) -> bool:
        """Whether another tenant has made a request lately."""
        return self._budget._others_are_active(self.tenant)

    def has_room(self, size: int = 0) -> bool:
        """Whether the tenant's share has room for this many more bytes."""
        return self._share.used + size <= self._budget.limit - self._budget.used - size

    def add(self, size: int) -> None:
        """Count bytes that are in memory already."""
        self.size += size
        self._share.used += size
        self._budget.used += size

    def remove(self, size: int) -> None:
        self.add(-min(size, self.size))
        self._budget._freed.set()

    def release(self) -> None:
        """Give everything back. The hold can be used again."""
        self._share.working.discard(self)
        self._budget._working.discard(self)
        self.remove(self.size)

    async def reserve(self, size: int) -> None:
        """Wait for room for values that are about to be read, parsed or encoded. Raises `Failure` after too long.

        While other tenants are active, a tenant's large reservations are also spaced out in time.
        """
        budget, share = self._budget, self._share
        if size <= SMALL_BYTES:
            return self.add(size)

        def may_go() -> bool:
            # One request may overdraw, or uploads that fill the share could never be parsed and so give it back.
            goes_alone = share.working <= {self} and (budget.used + size <= budget.limit or budget._working <= {self})
            return goes_alone or self.has_room(size)

        # A request that has had its turn is not sent to the back of the line, where those ahead wait for its bytes.
        if self not in share.working:
            await self._wait_in(share.work_line, may_go)
        self.add(size)
        share.working.add(self)
        budget._working.add(self)
        share.work_line.pause_after(self.size)
        return None

    async def reserve_upload(self, size: int) -> None:
        """Wait for room for bytes that a client has yet to send. Raises `Failure` after too long."""
        budget, share = self._budget, self._share

        def may_go() -> bool:
            is_first = share.used - self.size <= SMALL_BYTES and budget.used < budget.limit
            return is_first or self.has_room(size)

        if size > SMALL_BYTES or share.used > budget.limit:
            await self._wait_in(share.upload_line, may_go)
            # Even a body that is refused unparsed has been received and measured.
            share.upload_line.pause_after(size)
        self.add(size)

    async def _wait_in(self, line: _Line, may_go: Callable[[], bool]) -> None:
        if self._share.waiting >= _MAX_WAITING:
            raise self._busy()
        self._share.waiting += 1
        try:
            async with asyncio.timeout(_MAX_WAIT_SECONDS), line.lock:
                if (pause := line.paused_until - time.monotonic()) > 0 and self.has_company:
                    await asyncio.sleep(pause)
                while not may_go():
                    self._budget._freed.clear()
                    await self._budget._freed.wait()
        except TimeoutError:
            raise self._busy() from None
        finally:
            self._share.waiting -= 1

    def _busy(self) -> Failure:
        share = f"its share of this API process ({self._budget.limit} bytes in all, limits.max_memory_bytes)"
        return Failure(Code.SHARE_FULL, f"This tenant's large requests fill {share}. Send fewer at once.")


def current_hold() -> Hold:
    """That of the request being served, which is released once its answer is sent. Elsewhere, one with no limit."""
    return _current.get(None) or MemoryBudget(2**62).hold("")
