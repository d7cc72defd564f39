"""In each full pool, takes slots from the lowest running jobs for more urgent ones."""

from datetime import datetime

from stoker_store.jobs.rows import attempt_id
from stoker_store.replicas import Replicas
from stoker_store.store import Store


class Preemption:
    def __init__(self, store: Store, replicas: Replicas) -> None:
        self._store = store
        self._replicas = replicas

    async def run(self, models: set[str], cutoff: datetime) -> int:
        """`models` have both queued and running jobs."""
        configured = self._replicas.own_models
        if not models <= configured.keys():
            configured = await self._replicas.models(alive_since=cutoff)
        lowest: dict[str, int] = {}
        for load in await self._store.queries.running():
            lowest[load.model] = min(load.lowest_priority, lowest.get(load.model, load.lowest_priority))
        count = 0
        for model in models & lowest.keys() & configured.keys():
            if not configured[model].preemptible:
                continue
            if preempted := await self._store.transitions.preempt(model, lowest[model]):
                await self._store.events.nudge([attempt_id(*attempt) for attempt in preempted])
                count += len(preempted)
        return count
