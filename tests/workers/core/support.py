import asyncio

from stoker_schemas.changes import LiveConfig
from stoker_schemas.codec import dumps
from stoker_schemas.facts import ModelLimits
from stoker_store.fleet import WorkerRow
from stoker_store.jobs.rows import new_id
from stoker_store.jobs.transitions import NewJob
from stoker_workers.core.config_watch import ConfigWatch
from stoker_workers.core.lifecycle import Lifecycle
from stoker_workers.runner import Setup
from tests.support.scripted import ScriptedRunner


class InProcessWorker:
    """The test hands it its tickets and its ticks."""

    def __init__(self, store, settings, tasks):
        self.me = WorkerRow("w", "scripted", "host", 1, 8, model_revision="r1")
        self.runner = ScriptedRunner(Setup("scripted", settings.models["scripted"], print))
        changes = ConfigWatch(store, settings, LiveConfig(settings), "scripted")
        changes.follow_with(self.runner, ModelLimits())
        self.lifecycle = Lifecycle(store, settings, self.me, self.runner, {}, changes)
        self._tasks = tasks
        tasks.start(self.lifecycle.publisher.run())

    def ticket(self):
        return self._tasks.start(self.lifecycle.serve_ticket())

    async def start(self, job_id):
        """The job's attempt, once it is in the runner, and the task that ends when it is settled."""
        serving = self.ticket()
        await eventually(lambda: self.attempt_of(job_id) and self.attempt_of(job_id).running)
        return self.attempt_of(job_id), serving

    def attempt_of(self, job_id):
        return next((one for one in self.lifecycle.attempts.values() if one.row.id == job_id), None)

    async def stop(self):
        self.lifecycle.hand_back()
        await self.lifecycle.idle()


async def eventually(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


async def submit(store, job_input, tenant="a"):
    job = NewJob(new_id("job"), tenant, "generation", "scripted", dumps(job_input), ["generation"])
    await store.transitions.submit([job])
    return job.id


async def stored(store, job_id):
    return await store.transitions.large_values.load((await store.queries.get([job_id]))[0])


def endings(row):
    return [attempt["reason"] for attempt in row.attempts]
