"""The state of one API process."""

import contextlib
from collections.abc import Iterator

from stoker_api.auth.keys import Keyring
from stoker_api.batches.scheduler import Foreman
from stoker_api.jobs.service import Desk
from stoker_api.keeper.passes import Keeper
from stoker_api.keeper.webhooks import Webhooks
from stoker_api.streaming.hub import Budget
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_store.keys import KeyRow
from stoker_store.redis.throttle import Throttle
from stoker_store.runtime.loops import Tasks, every
from stoker_store.store import Store

PING_SECONDS = 10


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.store, self._tasks = settings, Store(settings), Tasks()
        self.desk = Desk(self.store, settings, self._tasks)
        self.keyring, self.throttle = Keyring(self.store, settings), Throttle(self.store.redis, settings)
        self.sockets: dict[Budget, KeyRow] = {}

    def start(self) -> None:
        tick, desk = self.settings.tick_seconds, self.desk
        self._tasks.start(desk.hub.listen())
        self._tasks.start(every(PING_SECONDS, desk.hub.ping))
        for step in (
            desk.hub.check_postgres,
            desk.fleet_view.refresh,
            desk.fleet_view.count_long_backlog,
            self.check_keys,
        ):
            self._tasks.start(every(tick, step))
        self._tasks.start(Foreman(desk).run())
        Keeper(self.store, self.settings).start(self._tasks)
        self._tasks.start(
            every(tick, Webhooks(self.store.deliveries, self.settings, desk.signer, self._tasks).deliver_due)
        )

    async def check_keys(self) -> None:
        await self.keyring.refresh()
        if revoked := {budget for budget, key in self.sockets.items() if not self.keyring.holds(key)}:
            for hang_up in filter(None, [budget.hang_up for budget in revoked]):
                hang_up()
            self.desk.hub.close(revoked)

    async def stop(self) -> None:
        await self.desk.abandoned()
        await self._tasks.stop()
        await self.store.close()

    @contextlib.contextmanager
    def socket(self, key: KeyRow) -> Iterator[Budget]:
        """Admit one WebSocket or SSE stream."""
        limits = self.settings.limits
        if len(self.sockets) >= limits.max_sockets:
            message = f"This API process already holds {limits.max_sockets} streams (limits.max_sockets)."
            raise Failure(Code.TOO_MANY_SOCKETS, message)
        self.sockets[budget := Budget(limits.max_buffer_bytes)] = key
        try:
            yield budget
        finally:
            del self.sockets[budget]
