"""What the workflow routes do."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable

from stoker_api.jobs.submit import Sender
from stoker_api.streaming.hub import Budget, Hub
from stoker_api.workflows.accept import Acceptor
from stoker_schemas.codec import Json
from stoker_schemas.errors import Code, Failure
from stoker_schemas.workflows import WorkflowRequest
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.workflows import WorkflowRow, Workflows

# A follower reads when one of its tenant's jobs changes, within these bounds, and for at most a tenth of its time.
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 1.0
_READING_SHARE = 0.1


class WorkflowService:
    def __init__(self, workflows: Workflows, acceptor: Acceptor, hub: Hub, wake: Callable[[], None]) -> None:
        self._workflows = workflows
        self._acceptor = acceptor
        self._hub = hub
        self._wake = wake

    async def submit(self, sender: Sender, request: WorkflowRequest, key: str | None) -> WorkflowRow:
        workflow = await self._acceptor.submit(sender, request, key)
        self._wake()
        return workflow

    async def retry(self, sender: Sender, workflow_id: str, key: str | None) -> WorkflowRow:
        workflow = await self._acceptor.retry(sender, await self.find(sender.tenant, workflow_id), key)
        self._wake()
        return workflow

    async def find(self, tenant: str, workflow_id: str) -> WorkflowRow:
        return await self._workflows.find(tenant, workflow_id)

    async def page(self, tenant: str, after: str | None, limit: int) -> Json:
        rows = await self._workflows.newest(tenant, after, limit + 1)
        data = [await self._workflows.to_json(row, with_jobs=False) for row in rows[:limit]]
        return {"data": data, "has_more": len(rows) > limit}

    async def cancel(self, tenant: str, workflow_id: str) -> WorkflowRow:
        await self._workflows.request_cancel(tenant, (await self.find(tenant, workflow_id)).id)
        self._wake()
        return await self.find(tenant, workflow_id)

    async def delete(self, tenant: str, workflow_id: str) -> None:
        if not (workflow := await self.find(tenant, workflow_id)).ending:
            raise Failure(Code.NOT_ENDED, f"Workflow {workflow_id} can be deleted once it has ended.")
        await self._workflows.delete(workflow)

    async def to_json(self, workflow: WorkflowRow) -> Json:
        return await self._workflows.to_json(workflow)

    async def states(self, workflow: WorkflowRow, budget: Budget) -> AsyncGenerator[Json | None, None]:
        """Each new state up to its end, which alone lists the jobs. None means that all is quiet."""
        watch, last = self._hub.watch_tenant(workflow.tenant, budget), None
        last_read_seconds = 0.0
        try:
            while not watch.closed:
                began, state = time.monotonic(), last
                with contextlib.suppress(DatabaseUnavailable):
                    workflow = await self.find(workflow.tenant, workflow.id)
                    state = await self._workflows.to_json(workflow, with_jobs=bool(workflow.ending))
                read_seconds = time.monotonic() - began
                # One read that stalls says nothing of what the next will cost.
                pause = max(_SHORTEST_PAUSE_SECONDS, min(read_seconds, last_read_seconds) / _READING_SHARE)
                last_read_seconds = read_seconds
                yield None if state == last else state
                if state and state["finished_at"]:
                    return
                # A step, and the workflow, end a moment after their last job, and no event tells of that.
                if state == last:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(_LONGEST_PAUSE_SECONDS):
                            await watch.take()
                last = state
                await asyncio.sleep(pause)
                watch.drain()
                watch.stale = False
        finally:
            self._hub.forget(watch)
