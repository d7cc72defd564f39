"""Takes one workflow as far as its jobs allow. All of it can be repeated, since each job has an idempotency key."""

import asyncio
import logging
import time
from collections import deque
from functools import cached_property
from typing import Any

from stoker_api.http.memory import current_hold
from stoker_api.http.turns import offload
from stoker_api.jobs.submit import Sender, new_job
from stoker_api.workflows.dependencies import Services
from stoker_api.workflows.parts import checked_request, dependency_failed, is_passing, read_parts, resolve_next
from stoker_schemas.codec import Json, dumps
from stoker_schemas.errors import Code, Failure, refused
from stoker_schemas.jobs import Status
from stoker_schemas.references import Part, Resolver, Source, described
from stoker_schemas.workflows import MAX_JOBS, Step, check_fan_out, is_job
from stoker_store.workflows import WorkflowRow

log = logging.getLogger(__name__)

# Of a step's input, into each of its items that fails. Otherwise one request could fill the disk.
_MOST_COPIED_BYTES = 4096
_CANCELS_AT_ONCE = 1000
# A long fan-out stops after this, so that workflows take turns.
_TURN_SECONDS = 5


class Advance:
    """It leaves what it did on the row, for its caller to store."""

    def __init__(self, services: Services, workflow: WorkflowRow, steps: dict[str, Step]) -> None:
        self._services = services
        self._workflows = services.store.workflows
        self._workflow = workflow
        self._states = workflow.steps
        self._steps = steps
        self._outside: dict[str, str] = {}
        """The status of each job outside the workflow that it waits for and that has ended."""
        self._until = time.monotonic() + _TURN_SECONDS

    async def run(self) -> bool:
        """False if it stopped with more to do. Raises `Failure` in an outage, or while a queue is full."""
        if self._workflow.cancel_requested:
            await self._cancel()
        await self._note_endings()
        while ready := [name for name in self._steps if self._is_ready(name)]:
            for name in ready:
                if not await self._start(name):
                    return False
            # A job that was stored as failed, and a step with no items, wake nobody.
            await self._note_endings()
        endings = {state.get("ending") for state in self._states.values()}
        if endings == {Status.SUCCEEDED}:
            self._workflow.ending = Status.SUCCEEDED.value
        elif None not in endings:
            was_cancelled = self._workflow.cancel_requested and Status.CANCELLED in endings
            self._workflow.ending = (Status.CANCELLED if was_cancelled else Status.FAILED).value
        return True

    @cached_property
    def _parents(self) -> dict[str, list[str]]:
        return {name: list(step.parents()) for name, step in self._steps.items() if not self._is_submitted(name)}

    def _is_submitted(self, name: str) -> bool:
        return bool(self._states[name].get("submitted"))

    def _ending_of(self, parent: str) -> str | None:
        return self._outside.get(parent) if is_job(parent) else self._states[parent].get("ending")

    def _failed_parent(self, name: str) -> str | None:
        return next((one for one in self._parents[name] if self._ending_of(one) not in (None, Status.SUCCEEDED)), None)

    def _is_ready(self, name: str) -> bool:
        if self._is_submitted(name):
            return False
        return bool(self._failed_parent(name)) or all(map(self._ending_of, self._parents[name]))

    async def _cancel(self) -> None:
        for name, state in self._states.items():
            if not self._is_submitted(name):
                state.update(submitted=True, cut_short=True)
        while ids := await self._workflows.cancellable(self._workflow, _CANCELS_AT_ONCE):
            await self._services.jobs.cancel_all(ids)

    async def _note_endings(self) -> None:
        names = [name for name in self._steps if self._is_submitted(name) and not self._ending_of(name)]
        outside = {one for parents in self._parents.values() for one in parents if is_job(one)} - self._outside.keys()
        if not (names or outside):
            return
        for name, status in await self._workflows.ended_steps(self._workflow, [*names, *outside]):
            if is_job(name):
                self._outside[name] = status or Status.SUCCEEDED
            elif self._states[name].get("cut_short") or (
                status == Status.CANCELLED and self._workflow.cancel_requested
            ):
                self._states[name]["ending"] = Status.CANCELLED.value
            else:
                self._states[name]["ending"] = (Status.FAILED if status else Status.SUCCEEDED).value

    async def _start(self, name: str) -> bool:
        """Gives the step its jobs. False if it has more to get in another turn."""
        step, state = self._steps[name], self._states[name]
        try:
            parts = await self._read_parts(name)
            items = [None] if step.for_each is None else await self._items(name, parts)
        except Failure as failure:
            if is_passing(failure):
                raise
            await self._store_failures(name, {0: failure})
            state.update(total=1, submitted=True)
            return True
        state["total"] = len(items)
        may_have_jobs = step.for_each is not None or self._workflow.retry_of
        has_job = await self._workflows.jobs(self._workflow, name) if may_have_jobs else {}
        remaining = deque(numbered for numbered in enumerate(items) if numbered[0] not in has_job)
        while remaining:
            if self._workflow.cancel_requested:
                return False
            await self._submit_all(name, resolve_next(step, parts, remaining, self._services.settings.limits))
            if remaining and time.monotonic() > self._until:
                return False
        state["submitted"] = True
        return True

    async def _read_parts(self, name: str) -> dict[Source, Part]:
        if parent := self._failed_parent(name):
            raise dependency_failed(
                f"Job {parent}" if is_job(parent) else f"Step {parent!r}", self._ending_of(parent) or ""
            )
        sources = await offload(self._steps[name].sources)
        ids: dict[str, str | list[str]] = {}
        for parent in {source.parent for source in sources}:
            jobs = list((await self._workflows.jobs(self._workflow, parent)).values())
            ids[parent] = jobs[0] if is_job(parent) or self._steps[parent].for_each is None else jobs
        services = self._services
        parts = await read_parts(
            services.jobs, self._workflow.tenant, sources, ids, services.settings.limits.max_body_bytes
        )
        # Each job reserves its own from here on, and would otherwise wait for this hold's turn to end.
        current_hold().release()
        return parts

    async def _items(self, name: str, parts: dict[Source, Part]) -> list[Any]:
        resolver = Resolver(parts, self._services.settings.limits.max_body_bytes)
        items = await offload(resolver.resolve, self._steps[name].for_each, "for_each")
        if not isinstance(items, list):
            raise refused("for_each", f"Must give a list (got {described(items)}).")
        check_fan_out(len(items))
        others = sum(state.get("total", 0) for other, state in self._states.items() if other != name)
        if others + len(items) > MAX_JOBS:
            raise refused(
                "for_each", f"A workflow may have {MAX_JOBS:,} jobs, and this gives it {others + len(items):,}."
            )
        return items

    async def _submit_all(self, name: str, inputs: dict[int, Json | Failure]) -> None:
        outcomes = await asyncio.gather(*(self._submit(name, *numbered) for numbered in inputs.items()))
        failures = {number: failure for number, failure in zip(inputs, outcomes, strict=True) if failure}
        if any(failure.code is Code.MODEL_NOT_FOUND for failure in failures.values()):
            await self._services.other_replicas.leave_if_they_have(self._workflow.tenant, self._steps[name].model or "")
        await self._store_failures(name, {number: one for number, one in failures.items() if not is_passing(one)})
        for failure in filter(is_passing, failures.values()):
            raise failure

    async def _submit(self, name: str, number: int, values: Json | Failure) -> Failure | None:
        if isinstance(values, Failure):
            return values
        workflow, settings = self._workflow, self._services.settings
        try:
            with self._services.memory.serving(workflow.tenant):
                body = {"group": workflow.id} | self._steps[name].job_body(values)
                request = await checked_request(body, settings.limits)
                request.retention_seconds = min(workflow.retention_seconds, settings.retention_seconds)
                await self._services.submitter.submit(self._sender(name, number), request, self._key(name, number))
        except Failure as failure:
            # An earlier turn stored this job as failed.
            return None if failure.code is Code.KEY_REUSED else failure
        except Exception:
            log.exception("Step %s of workflow %s could not be submitted", name, workflow.id)
            return Failure(Code.INTERNAL, "The job could not be submitted. The server's log has the details.")
        return None

    async def _store_failures(self, name: str, failures: dict[int, Failure]) -> None:
        if not failures:
            return
        step, store, jobs = self._steps[name], self._services.store, []
        written = dumps(step.input)
        if step.for_each is not None and len(written) > _MOST_COPIED_BYTES:
            written = "{}"
        for number, failure in failures.items():
            job = new_job(self._sender(name, number), step.kind, step, self._key(name, number))
            job.model, job.group_name = step.model or "", step.group or self._workflow.id
            job.input, job.error = written, failure.to_json()
            job.retention_seconds = self._workflow.retention_seconds
            jobs.append(job)
        await store.announce(await store.transitions.submit_failed(jobs))

    def _sender(self, name: str, number: int) -> Sender:
        # Its priority was checked against the key that submitted the workflow.
        workflow = self._workflow
        return Sender(workflow.tenant, admin=True, traceparent=workflow.traceparent, step=(workflow.id, name, number))

    def _key(self, name: str, number: int) -> str:
        """A client's key cannot hold a tab."""
        return f"{self._workflow.id}\t{name}\t{number}"
