"""What a socket's `watch` op sends: each change of status of a tenant's jobs, and of the state of its pools."""

from collections.abc import Awaitable, Callable

from stoker_api.auth.caller import Caller
from stoker_api.models.fleet_view import FleetView
from stoker_api.streaming.hub import Budget, Hub
from stoker_schemas.codec import Json


class StatusFeed:
    def __init__(self, hub: Hub, fleet_view: FleetView) -> None:
        self._hub = hub
        self._fleet_view = fleet_view

    async def run(self, caller: Caller, budget: Budget, send: Callable[[Json], Awaitable[None]]) -> None:
        view, tenant = self._fleet_view, caller.tenant
        watch = self._hub.watch_tenant(tenant, budget)
        unsent = {name: view.pool(name, caller.admin) for name in view.pool_names(tenant)}

        def pool_changed(name: str) -> None:
            if name in view.pool_names(tenant):
                unsent[name] = view.pool(name, caller.admin)
                watch.wake()

        view.on_change.add(pool_changed)
        try:
            while not watch.closed:
                while unsent:
                    await send({"type": "pool", "data": unsent.pop(next(iter(unsent))).model_dump(mode="json")})
                for entry in await watch.take():
                    data = {"status": entry.status}
                    await send({"job_id": entry.job_id, "seq": entry.seq, "type": "status", "data": data})
                if watch.stale:
                    watch.stale = False
                    await send({"type": "resync", "data": {}})
        finally:
            view.on_change.remove(pool_changed)
            self._hub.forget(watch)
