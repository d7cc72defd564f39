"""In each full pool, takes slots from the lowest running jobs for more urgent ones."""

from stoker_schemas.config import Settings
from stoker_schemas.kinds import TASKS
from stoker_store.jobs.rows import attempt_id
from stoker_store.store import Store


class Preemption:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings

    async def run(self) -> int:
        lowest: dict[str, int] = {}
        for load in await self._store.queries.running():
            lowest[load.model] = min(load.lowest_priority, lowest.get(load.model, load.lowest_priority))
        count = 0
        for model, config in self._settings.models.items():
            if model not in lowest or not TASKS[config.task].resumes(config.engine):
                continue
            if preempted := await self._store.transitions.preempt(model, lowest[model]):
                await self._store.events.nudge([attempt_id(*attempt) for attempt in preempted])
                count += len(preempted)
        return count
