"""Releases waiting jobs into their queues, with their references filled in and their files fetched, or fails them."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

from stoker_api.http.turns import offload
from stoker_api.jobs.prepare import Preparer, addresses_in
from stoker_api.workflows.dependencies import Services
from stoker_api.workflows.fetch import Fetcher
from stoker_api.workflows.parts import checked_request, dependency_failed, is_passing, pause_before_retry, read_parts
from stoker_schemas.codec import Json
from stoker_schemas.errors import Code, Failure
from stoker_schemas.inputs import JobInput
from stoker_schemas.places import put
from stoker_schemas.references import Resolver, sources_in
from stoker_store.jobs.rows import JobRow
from stoker_store.jobs.transitions import NewJob
from stoker_store.jobs.waits import Wait
from stoker_store.postgres.grouping import Grouper
from stoker_store.runtime.loops import Tasks

log = logging.getLogger(__name__)

_FOR_ONE_LINE, _IN_ONE_STATEMENT = 128, 2048
_FETCHES_FOR_ONE_TENANT = 4


class Releaser:
    def __init__(self, services: Services, preparer: Preparer, tasks: Tasks) -> None:
        self._store = services.store
        self._limits = services.settings.limits
        self._jobs = services.jobs
        self._memory = services.memory
        self._other_replicas = services.other_replicas
        self._preparer = preparer
        self._tasks = tasks
        self._tick = services.settings.tick_seconds
        self._fetcher = Fetcher(services.store.files, services.settings)
        self._under_way: dict[str, str] = {}
        """The line of each job that is being resolved."""
        self._fetching: defaultdict[str, asyncio.Semaphore] = defaultdict(
            partial(asyncio.Semaphore, _FETCHES_FOR_ONE_TENANT)
        )
        self._release = Grouper(self._release_resolved, lambda job: job.size)
        self._refuse = Grouper(self._refuse_all)

    async def take_due(self, wake: Callable[[], None]) -> None:
        """`wake` is called when more may be due."""
        room = {line: _FOR_ONE_LINE - count for line, count in Counter(self._under_way.values()).items()}
        taken = await self._store.waits.take(room, _FOR_ONE_LINE, _IN_ONE_STATEMENT)
        as_they_are, failures = [], []
        for wait in taken:
            if not wait.is_due or wait.job_id in self._under_way:
                continue
            if wait.failed_parent:
                parent, status = wait.failed_parent.split()
                failures.append((wait.job_id, dependency_failed(f"Job {parent}", status)))
            elif wait.unresolved:
                self._under_way[wait.job_id] = wait.line
                self._tasks.start(self._resolve(wait, wake))
            else:
                as_they_are.append(wait.job_id)
        if as_they_are:
            self._send_tickets(await self._store.transitions.release(as_they_are))
        if failures:
            await self._refuse_all(failures)
        if taken:
            wake()

    async def renew_leases(self) -> None:
        if self._under_way:
            await self._store.waits.renew(self._under_way)

    async def _resolve(self, wait: Wait, wake: Callable[[], None]) -> None:
        """After an outage, the job is due again when its lease ends."""
        try:
            if failure := await self._why_not_released(wait):
                if is_passing(failure):
                    log.warning("Job %s is waiting: %s", wait.job_id, failure, extra={"job_id": wait.job_id})
                    if failure.code is Code.MODEL_UNAVAILABLE:
                        await self._store.waits.renew([wait.job_id], pause_before_retry(self._tick))
                else:
                    await self._refuse((wait.job_id, failure))
        finally:
            del self._under_way[wait.job_id]
            wake()

    async def _why_not_released(self, wait: Wait) -> Failure | None:
        try:
            with self._memory.serving(wait.tenant):
                await self._fill_in(await self._jobs.load(await self._jobs.find(wait.tenant, wait.job_id)))
        except Failure as failure:
            return failure
        except Exception:
            log.exception("Job %s could not be released", wait.job_id)
            return Failure(Code.INTERNAL, "The job could not be released. The server's log has the details.")
        return None

    async def _fill_in(self, row: JobRow) -> None:
        if not row.waiting or row.ended:
            return
        sources, most = await offload(sources_in, row.input, "input"), self._limits.max_body_bytes
        ids = {source.parent: source.parent for source in sources}
        parts = await read_parts(self._jobs, row.tenant, sources, ids, most)
        values = await offload(Resolver(parts, most).resolve, row.input, "input")
        model, job_input = await self._checked(row, values)
        if addresses := addresses_in(job_input):
            await self._fetch_all(row, values, job_input, addresses)
            model, job_input = await self._checked(row, values)
        job = NewJob(row.id, row.tenant, row.kind, model, retention_seconds=row.retention_seconds)
        async with self._preparer.filled(job, job_input):
            job.is_stored = await self._release(job)

    async def _checked(self, row: JobRow, values: Json) -> tuple[str, JobInput]:
        request = await checked_request({"kind": row.kind, "input": values}, self._limits)
        try:
            return await self._preparer.check_input(row.tenant, row.kind, row.model, request.input), request.input
        except Failure as failure:
            if failure.code is Code.MODEL_NOT_FOUND:
                await self._other_replicas.leave_if_they_have(row.tenant, row.model)
            raise

    async def _fetch_all(self, row: JobRow, values: Json, job_input: JobInput, addresses: dict[str, str]) -> None:
        """Puts each file's id in `values`."""
        file_ids: dict[str, str] = {}
        for option, address in addresses.items():
            if address not in file_ids:
                async with self._fetching[row.tenant]:
                    # It may have been cancelled while it waited here.
                    if (await self._jobs.find(row.tenant, row.id)).ended:
                        raise Failure(Code.STOPPED, "The job has ended.")
                    file_ids[address] = await self._fetcher.fetch(row, option, address)
            put(values, tuple(job_input.place_of_file(option)), file_ids[address])

    async def _release_resolved(self, jobs: list[NewJob]) -> list[bool]:
        self._send_tickets(released := await self._store.transitions.release_resolved(jobs))
        return [job.id in released for job in jobs]

    async def _refuse_all(self, failures: list[tuple[str, Failure]]) -> list[None]:
        await self._store.announce(await self._store.transitions.refuse(dict(failures)))
        return [None] * len(failures)

    def _send_tickets(self, models: dict[str, str]) -> None:
        for model, count in Counter(models.values()).items():
            self._store.tickets.send(model, count)
