"""Follows the endings of parents, and advances the waiting jobs and workflows that are due. Every replica has one."""

import asyncio
import logging
from collections import Counter

from stoker_api.http.memory import COPIES_WHILE_LOADING
from stoker_api.http.turns import offload
from stoker_api.workflows.advance import Advance
from stoker_api.workflows.dependencies import Services
from stoker_api.workflows.parts import pause_before_retry
from stoker_api.workflows.release import Releaser
from stoker_schemas.codec import Json
from stoker_schemas.errors import Code, Failure, validated
from stoker_schemas.workflows import Step
from stoker_store.runtime.loops import Repeated, Tasks, every
from stoker_store.workflows import WorkflowRow

log = logging.getLogger(__name__)

_AT_ONCE, _FOR_ONE_TENANT = 16, 4
# While many parents end, waiting this long lets them share a round.
_BUSY_PAUSE_SECONDS = 0.02


class WorkflowScheduler:
    def __init__(self, services: Services, releaser: Releaser) -> None:
        self._services = services
        self._releaser = releaser
        self._workflows = services.store.workflows
        self._tick = services.settings.tick_seconds
        self._advancing: Counter[str] = Counter()
        self._due = asyncio.Event()
        self._tasks = Tasks()

    def wake(self) -> None:
        """Say that something may be due. The scheduler does not look by itself, so that it costs nothing while idle."""
        self._due.set()

    async def run(self) -> None:
        rounds = Repeated("The workflow scheduler")
        self._tasks.start(self._services.store.events.listen_for_parents(self.wake))
        self._tasks.start(every(self._tick, self._releaser.renew_leases))
        try:
            while await self._due.wait():
                self._due.clear()
                await rounds.run(self._round)
        finally:
            await self._tasks.stop()

    async def _round(self) -> None:
        followed = await self._services.store.waits.follow_endings()
        await asyncio.gather(self._releaser.take_due(self.wake), self._take_workflows())
        if followed > 2:
            self.wake()
            await asyncio.sleep(_BUSY_PAUSE_SECONDS)

    async def _take_workflows(self) -> None:
        while self._advancing.total() < _AT_ONCE:
            busy = [tenant for tenant, count in self._advancing.items() if count >= _FOR_ONE_TENANT]
            if not (workflow := await self._workflows.take(busy)):
                return
            self._advancing[workflow.tenant] += 1
            self._tasks.start(self._hold(workflow))

    async def _hold(self, workflow: WorkflowRow) -> None:
        """If nothing can be stored, the workflow is due again when its lease ends."""
        advancing = asyncio.ensure_future(self._advance(workflow))
        try:
            while not (await asyncio.wait([advancing], timeout=self._tick))[0]:
                if not await self._workflows.renew(workflow):
                    return
            await self._workflows.release(workflow, advancing.result())
        except Failure as failure:
            log.warning("Workflow %s is waiting: %s", workflow.id, failure)
        finally:
            advancing.cancel()
            self._advancing -= Counter([workflow.tenant])
            self.wake()

    async def _advance(self, workflow: WorkflowRow) -> float | None:
        """Returns the seconds until it is due again, or None if only an ending can take it further."""
        try:
            with self._services.memory.serving(workflow.tenant) as hold:
                await hold.reserve(COPIES_WHILE_LOADING * workflow.definition_bytes)
                steps = await offload(_steps_of, await self._workflows.definition(workflow))
                return None if await Advance(self._services, workflow, steps).run() else 0
        except Failure as failure:
            if failure.code is not Code.QUEUE_FULL:
                log.warning("Workflow %s is waiting: %s", workflow.id, failure)
            return pause_before_retry(self._tick)


def _steps_of(definition: dict[str, Json]) -> dict[str, Step]:
    return {name: validated(Step, step) for name, step in definition.items()}
