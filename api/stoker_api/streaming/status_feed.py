"""What a socket's `watch` op sends: each change of status of a tenant's jobs, and of the state of its pools."""

from collections.abc import Awaitable, Callable

from stoker_api.models.fleet_view import FleetView
from stoker_api.streaming.hub import Budget, Hub
from stoker_schemas.codec import Json
from stoker_schemas.fleet import Pool


class StatusFeed:
    def __init__(self, hub: Hub, fleet_view: FleetView) -> None:
        self._hub = hub
        self._fleet_view = fleet_view

    async def run(self, tenant: str, budget: Budget, send: Callable[[Json], Awaitable[None]]) -> None:
        watch = self._hub.watch_tenant(tenant, budget)
        unsent = {name: self._fleet_view.pool(name) for name in self._fleet_view.pool_names(tenant)}

        def pool_changed(pool: Pool) -> None:
            if pool.model in self._fleet_view.pool_names(tenant):
                unsent[pool.model] = pool
                watch.wake()

        self._fleet_view.on_change.add(pool_changed)
        try:
            while not watch.closed:
                while unsent:
                    await send({"type": "pool", "data": unsent.pop(next(iter(unsent))).model_dump()})
                for entry in await watch.take():
                    data = {"status": entry.status}
                    await send({"job_id": entry.job_id, "seq": entry.seq, "type": "status", "data": data})
                if watch.stale:
                    watch.stale = False
                    await send({"type": "resync", "data": {}})
        finally:
            self._fleet_view.on_change.remove(pool_changed)
            self._hub.forget(watch)
