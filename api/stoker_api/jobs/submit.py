"""Turns a request into a stored job, or says why not."""

import hashlib
import json
from typing import NamedTuple, Self

from pydantic import ValidationError

from stoker_api.auth.caller import Caller
from stoker_api.http.memory import current_hold
from stoker_api.http.turns import in_turn, offload
from stoker_api.jobs.admission import BATCH_SHARE, Admission
from stoker_api.models.tenant_catalogs import TenantCatalogs
from stoker_schemas.base import quoted
from stoker_schemas.codec import Json, dumps
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure, describe
from stoker_schemas.inputs import JobInput
from stoker_schemas.kinds import KINDS
from stoker_schemas.requests import JobRequest
from stoker_store.files.records import FileRow
from stoker_store.jobs.rows import JobRow, new_id
from stoker_store.jobs.transitions import NewJob
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.postgres.grouping import Grouper
from stoker_store.runtime.loops import Tasks
from stoker_store.store import Store


class Sender(NamedTuple):
    tenant: str
    admin: bool = False
    traceparent: str | None = None
    batch_id: str | None = None

    @classmethod
    def of(cls, caller: Caller) -> Self:
        return cls(tenant=caller.tenant, admin=caller.admin, traceparent=caller.traceparent)


class Submitter:
    """Its methods return the new job, or else the one that already has the idempotency key."""

    def __init__(
        self, *, store: Store, settings: Settings, catalogs: TenantCatalogs, admission: Admission, tasks: Tasks
    ) -> None:
        self._store = store
        self._settings = settings
        self._catalogs = catalogs
        self._admission = admission
        self._tasks = tasks
        self._insert = Grouper(self._insert_all, lambda job: len(job.input))

    async def submit(self, sender: Sender, request: JobRequest, key: str | None = None, job_id: str = "") -> JobRow:
        fingerprint = await offload(lambda: _fingerprint(request.model_dump(exclude_unset=True))) if key else None
        job = NewJob(
            id=job_id or new_id("job"),
            tenant=sender.tenant,
            kind=request.kind,
            metadata=dumps(request.metadata),
            priority=request.priority,
            group_name=request.group,
            deadline_seconds=request.deadline_seconds,
            idempotency_key=key,
            fingerprint=fingerprint,
            webhook=_pending_webhook(request.webhook.url) if request.webhook else None,
            batch_id=sender.batch_id,
        )
        return await self._enqueue(sender, job, request.model, request.input, old_input={})

    async def retry(self, sender: Sender, old: JobRow, key: str | None, job_id: str) -> JobRow:
        deadline = (old.deadline_at - old.created_at).total_seconds() if old.deadline_at else None
        job = NewJob(
            id=job_id,
            tenant=old.tenant,
            kind=old.kind,
            metadata=dumps(old.metadata),
            priority=old.priority,
            group_name=old.group_name,
            deadline_seconds=deadline,
            retry_of=old.id,
            idempotency_key=key,
            fingerprint=_fingerprint({"retry_of": old.id}) if key else None,
            webhook=_pending_webhook(old.webhook["url"]) if old.webhook else None,
        )
        job_input = await in_turn(_input_to_retry, old)
        return await self._enqueue(sender, job, old.model, job_input, old_input=old.input)

    async def _enqueue(
        self, sender: Sender, job: NewJob, model: str | None, job_input: JobInput, old_input: Json
    ) -> JobRow:
        # It goes round again if the job that had the key was deleted a moment ago.
        while True:
            try:
                job.model = await self._validate(sender, job, model, job_input)
                async with self._admission.admit(job.model, job.tenant, share=BATCH_SHARE if job.batch_id else 1):
                    row = await self._store_job(sender, job, job_input, old_input)
                row = row or await self._job_with_same_key(job)
            except DatabaseUnavailable:
                raise
            except Failure:
                # A repeat is answered with the first job, whatever would stop a new one.
                if not (row := await self._job_with_same_key(job)):
                    raise
            if row:
                # The caller may now wait a long time for the job, and the tenant's next request must not.
                current_hold().release()
                return row

    async def _job_with_same_key(self, job: NewJob) -> JobRow | None:
        key = job.idempotency_key
        first = await self._store.queries.by_key(job.tenant, key) if key else None
        if first and first.fingerprint != job.fingerprint:
            raise key_reused(key, first.id)
        return first

    async def _validate(self, sender: Sender, job: NewJob, model: str | None, job_input: JobInput) -> str:
        """Returns the name of the model."""
        tenant = job.tenant
        catalog = self._catalogs.of(tenant)
        name = catalog.resolve(job.kind, model)
        await catalog.check(name, job.kind, job_input)
        limits = self._settings.tenant(tenant)
        highest = (10 if sender.admin else 0) if limits.max_priority is None else limits.max_priority
        if job.priority > highest:
            message = f"priority: May be at most {highest} (tenants.{tenant}.max_priority; got {job.priority})."
            raise Failure(Code.FORBIDDEN, message, "priority")
        if job.webhook and not limits.webhook_secret:
            raise Failure(Code.UNSUPPORTED, f"webhook: Needs tenants.{tenant}.webhook_secret in the config.", "webhook")
        return name

    async def _store_job(self, sender: Sender, job: NewJob, job_input: JobInput, old_input: Json) -> JobRow | None:
        """None if its idempotency key is taken."""
        files = self._store.files
        copies = []
        row = None
        model = self._settings.models.get(job.model)
        if model and model.reorder_seconds:
            # Before pictures get ids, which differ for every job.
            job.prefix_hashes = await offload(job_input.prefix_hashes, job.tenant, job.model) or None
            job.reorder_seconds = model.reorder_seconds
        try:
            for option, (content, media_type) in (await offload(job_input.inline_files)).items():
                draft = await files.write(job.tenant, content)
                copies.append(draft.id)
                job_input.use_file(option, (await files.publish(draft, option, media_type, "vision")).id)
            named = await self._named_files(job.tenant, job_input)
            job.files = [file.id for file in named]
            job.cost = max(1, job_input.cost(sum(file.bytes for file in named)))
            stored = old_input or await offload(job_input.stored)
            job.input = await offload(dumps, stored)
            job.needs = await offload(KINDS[job.kind].needs, stored)
            with self._store.tracer.span("submit", sender.traceparent, kind="producer") as span:
                span.note_request(job.kind, job.model, stored)
                span.note(job_id=job.id, tenant=job.tenant, model=job.model)
                job.traceparent = span.traceparent
                row = await self._insert(job)
            if row and row.input_omitted:
                row.input, row.input_omitted = stored, False
            return row
        finally:
            if row is None:
                await files.discard(copies)

    async def _named_files(self, tenant: str, job_input: JobInput) -> list[FileRow]:
        files = self._store.files
        named = [await files.find(tenant, file_id, f"input.{option}") for option, file_id in job_input.files().items()]
        for file_id in await offload(job_input.possible_files):
            try:
                named.append(await files.find(tenant, file_id))
            except Failure as failure:
                # It may only look like a file's id. But in an outage, a real file must not be left unpinned.
                if failure.code is not Code.FILE_NOT_FOUND:
                    raise
        return named

    async def _insert_all(self, jobs: list[NewJob]) -> list[JobRow | None]:
        rows = await self._store.transitions.submit(jobs)
        stored = [row for row in rows if row]
        for row in stored:
            self._store.tickets.send(row.model)
        self._tasks.start(self._store.announce(stored))
        return rows


def key_reused(key: str | None, first_id: str) -> Failure:
    message = f"Idempotency-Key {quoted(key)} was used for {first_id}, with a different request."
    return Failure(Code.KEY_REUSED, message, "Idempotency-Key")


def _input_to_retry(old: JobRow) -> JobInput:
    newer = "Retry it on an API replica of the release that took it"
    if old.kind not in KINDS:
        raise Failure(Code.UNSUPPORTED, f"kind: This release has no kind {quoted(old.kind)}. {newer}.", "kind")
    try:
        return KINDS[old.kind].input.from_stored(old.input)
    except ValidationError as error:
        field, reason = describe(error.errors()[0])
        message = f"This release does not understand the job's input ({reason.rstrip('.')}). {newer}."
        raise Failure(Code.UNSUPPORTED, message, f"input.{field}" if field else "input") from None


def _pending_webhook(url: str) -> Json:
    return {"url": url, "status": "pending", "attempts": 0, "error": None}


def _fingerprint(request: Json) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
