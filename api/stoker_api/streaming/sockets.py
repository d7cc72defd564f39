"""The WebSockets and SSE streams that this process holds: admits them, and closes those whose key is revoked."""

import contextlib
from collections.abc import Iterator

from stoker_api.auth.keys import KeyCache
from stoker_api.streaming.hub import Budget, Hub
from stoker_schemas.config import Limits
from stoker_schemas.errors import Code, Failure
from stoker_store.keys import KeyRow


class OpenSockets:
    def __init__(self, hub: Hub, keys: KeyCache, limits: Limits) -> None:
        self._hub = hub
        self._keys = keys
        self._limits = limits
        self._open: dict[Budget, KeyRow] = {}

    def __len__(self) -> int:
        return len(self._open)

    @contextlib.contextmanager
    def admit(self, key: KeyRow) -> Iterator[Budget]:
        if len(self._open) >= self._limits.max_sockets:
            message = f"This API process already holds {self._limits.max_sockets} streams (limits.max_sockets)."
            raise Failure(Code.TOO_MANY_SOCKETS, message)
        budget = Budget(self._limits.max_buffer_bytes)
        self._open[budget] = key
        try:
            yield budget
        finally:
            del self._open[budget]

    def close_revoked(self) -> None:
        revoked = {budget for budget, key in self._open.items() if not self._keys.is_valid(key)}
        for budget in revoked:
            if budget.disconnect:
                budget.disconnect()
        if revoked:
            self._hub.close(revoked)
