"""The sockets, streams and long polls that this process holds: admits them, and closes those of a revoked key."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator

from stoker_api.auth.keys import KeyCache
from stoker_api.streaming.hub import Budget, Hub
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_store.keys import KeyRow

# Of the places that other tenants leave. The rest is for the next tenant that comes.
_DEFAULT_SHARE = 0.9


class OpenSockets:
    def __init__(self, hub: Hub, keys: KeyCache, settings: Settings) -> None:
        self._hub = hub
        self._keys = keys
        self._settings = settings
        self._limits = settings.limits
        self._places: Counter[str] = Counter()
        self._taken = 0
        self._open: dict[Budget, KeyRow] = {}

    def __len__(self) -> int:
        return len(self._open)

    @contextlib.contextmanager
    def admit(self, key: KeyRow) -> Iterator[Budget]:
        with self.place(key.tenant):
            budget = Budget(self._limits.max_buffer_bytes)
            self._open[budget] = key
            try:
                yield budget
            finally:
                del self._open[budget]

    @contextlib.contextmanager
    def place(self, tenant: str) -> Iterator[None]:
        """Enough for a long poll, which ends by itself."""
        if refusal := self.refusal(tenant):
            raise refusal
        self._places[tenant] += 1
        self._taken += 1
        try:
            yield
        finally:
            self._places[tenant] -= 1
            self._taken -= 1

    def refusal(self, tenant: str) -> Failure | None:
        """Why the tenant can have no more places, if so."""
        most, held = self._limits.max_sockets, self._places[tenant]
        if self._taken >= most:
            message = f"This API process already holds {most} streams (limits.max_sockets)."
            return Failure(Code.TOO_MANY_SOCKETS, message)
        left_by_others = most - (self._taken - held)
        if held >= (self._settings.tenant(tenant).max_sockets or math.ceil(_DEFAULT_SHARE * left_by_others)):
            message = f"This tenant already holds {held} streams and long polls (tenants.{tenant}.max_sockets)."
            return Failure(Code.TOO_MANY_SOCKETS, message)
        return None

    def close_revoked(self) -> None:
        revoked = {budget for budget, key in self._open.items() if not self._keys.is_valid(key)}
        for budget in revoked:
            if budget.disconnect:
                budget.disconnect()
        if revoked:
            self._hub.close(revoked)
