"""Turns a request into a stored job, or says why not."""

import contextlib
import hashlib
import json
from typing import NamedTuple

from stoker_api.models.catalog import Catalog
from stoker_api.models.fleet_view import FleetView
from stoker_schemas.base import quoted
from stoker_schemas.codec import Json, dumps
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_schemas.inputs import JobInput
from stoker_schemas.kinds import KINDS
from stoker_schemas.requests import JobRequest
from stoker_store.jobs.rows import JobRow, new_id
from stoker_store.jobs.transitions import NewJob
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.postgres.grouping import Grouper
from stoker_store.runtime.loops import Tasks
from stoker_store.store import Store

# Batches leave the rest of each queue to callers who are waiting for an answer.
BATCH_SHARE = 0.5


class Sender(NamedTuple):
    tenant: str
    admin: bool = False
    traceparent: str | None = None
    batch_id: str | None = None


class Intake:
    """Its methods return the new job, or else the one that already has the idempotency key."""

    def __init__(self, store: Store, settings: Settings, fleet_view: FleetView, tasks: Tasks) -> None:
        self._store, self._settings, self._fleet_view, self._tasks = store, settings, fleet_view, tasks
        self._catalogs: dict[tuple[str, ...], Catalog] = {}
        self._insert = Grouper(self._insert_all, lambda job: len(job.input))

    def catalog_of(self, tenant: str) -> Catalog:
        """To a tenant, the models that it may not use do not exist."""
        if (names := tuple(self._settings.models_of(tenant))) not in self._catalogs:
            its = self._settings.model_copy(update={"models": {name: self._settings.models[name] for name in names}})
            self._catalogs[names] = Catalog(its, self._fleet_view, self._store.fleet)
        return self._catalogs[names]

    async def submit(self, sender: Sender, request: JobRequest, key: str | None = None, job_id: str = "") -> JobRow:
        fingerprint = _fingerprint(request.model_dump(exclude_unset=True)) if key else None
        job = NewJob(
            *(job_id or new_id("job"), sender.tenant, request.kind, "", "", []),
            *(dumps(request.metadata), request.priority, request.group, request.deadline_seconds),
            idempotency_key=key,
            fingerprint=fingerprint,
            webhook=_pending(request.webhook.url) if request.webhook else None,
            batch_id=sender.batch_id,
        )
        return await self._enqueue(sender, job, request.model, request.input, {})

    async def retry(self, sender: Sender, old: JobRow, key: str | None, job_id: str) -> JobRow:
        deadline = (old.deadline_at - old.created_at).total_seconds() if old.deadline_at else None
        job = NewJob(
            *(job_id, old.tenant, old.kind, "", "", []),
            *(dumps(old.metadata), old.priority, old.group_name, deadline),
            retry_of=old.id,
            idempotency_key=key,
            fingerprint=_fingerprint({"retry_of": old.id}) if key else None,
            webhook=_pending(old.webhook["url"]) if old.webhook else None,
        )
        # Options of a newer release go along unread.
        known = {name: value for name, value in old.input.items() if name in KINDS[old.kind].input.model_fields}
        return await self._enqueue(sender, job, old.model, KINDS[old.kind].input.model_validate(known), old.input)

    async def _enqueue(self, sender: Sender, job: NewJob, model: str | None, given: JobInput, earlier: Json) -> JobRow:
        # It goes round again if the key's holder was deleted a moment ago.
        while True:
            try:
                job.model = await self._judge(sender, job, model, given)
                async with self._fleet_view.admitting(job.model, job.tenant, share=BATCH_SHARE if job.batch_id else 1):
                    row = await self._store_job(sender, job, given, earlier)
                row = row or await self._holder_of_key(job)
            except DatabaseUnavailable:
                raise
            except Failure:
                # A repeat is answered with the first job, whatever would stop a new one.
                if not (row := await self._holder_of_key(job)):
                    raise
            if row:
                return row

    async def _holder_of_key(self, job: NewJob) -> JobRow | None:
        key = job.idempotency_key
        first = await self._store.queries.by_key(job.tenant, key) if key else None
        if first and first.fingerprint != job.fingerprint:
            raise key_reused(key, first.id)
        return first

    async def _judge(self, sender: Sender, job: NewJob, model: str | None, given: JobInput) -> str:
        """Returns the name of the model."""
        tenant, limits, catalog = job.tenant, self._settings.tenant(job.tenant), self.catalog_of(job.tenant)
        await catalog.check(name := catalog.resolve(job.kind, model), given)
        highest = (10 if sender.admin else 0) if limits.max_priority is None else limits.max_priority
        if job.priority > highest:
            message = f"priority: May be at most {highest} (tenants.{tenant}.max_priority; got {job.priority})."
            raise Failure(Code.FORBIDDEN, message, "priority")
        if job.webhook and not limits.webhook_secret:
            raise Failure(Code.UNSUPPORTED, f"webhook: Needs tenants.{tenant}.webhook_secret in the config.", "webhook")
        return name

    async def _store_job(self, sender: Sender, job: NewJob, given: JobInput, earlier: Json) -> JobRow | None:
        """None if its idempotency key is taken."""
        files, copies, row = self._store.files, [], None
        try:
            for option, (content, media_type) in given.inline_files().items():
                copies.append((draft := await files.write(job.tenant, content)).id)
                given.use_file(option, (await files.publish(draft, option, media_type, "vision")).id)
            named = [await files.find(job.tenant, id_, f"input.{name}") for name, id_ in given.files().items()]
            for file_id in given.possible_files():
                with contextlib.suppress(Failure):
                    named.append(await files.find(job.tenant, file_id))
            job.files, job.cost = [file.id for file in named], max(1, given.cost(sum(file.bytes for file in named)))
            stored = earlier or given.stored()
            job.input, job.needs = dumps(stored), KINDS[job.kind].needs(stored)
            with self._store.tracer.span("submit", sender.traceparent) as span:
                span.note(job_id=job.id, tenant=job.tenant, model=job.model)
                job.traceparent = span.traceparent
                return (row := await self._insert(job))
        finally:
            if row is None:
                await files.discard(copies)

    async def _insert_all(self, jobs: list[NewJob]) -> list[JobRow | None]:
        rows = await self._store.transitions.submit(jobs)
        stored = [row for row in rows if row]
        for row in stored:
            self._store.tickets.send(row.model)
        self._tasks.start(self._store.announce(stored))
        return rows


def key_reused(key: str | None, holder: str) -> Failure:
    message = f"Idempotency-Key {quoted(key)} was used for {holder}, with a different request."
    return Failure(Code.KEY_REUSED, message, "Idempotency-Key")


def _pending(url: str) -> Json:
    return {"url": url, "status": "pending", "attempts": 0, "error": None}


def _fingerprint(request: Json) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
