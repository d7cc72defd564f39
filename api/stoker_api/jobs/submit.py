"""Turns a request into a stored job, or says why not."""

import hashlib
import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple, Self

from pydantic import ValidationError

from stoker_api.auth.caller import Caller
from stoker_api.http.memory import current_hold
from stoker_api.http.turns import in_turn, offload
from stoker_api.jobs import token_limits
from stoker_api.jobs.admission import BATCH_SHARE, Admission
from stoker_api.jobs.prepare import Preparer, addresses_in
from stoker_api.models.tenant_catalogs import TenantCatalogs
from stoker_schemas.access import SubmitGrant
from stoker_schemas.base import quoted
from stoker_schemas.codec import Json, dumps
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure, describe, refused
from stoker_schemas.inputs import JobInput
from stoker_schemas.kinds import KINDS
from stoker_schemas.references import check_has_no_item, has_references, sources_in
from stoker_schemas.requests import JobOptions, JobRequest, Webhook
from stoker_schemas.unresolved import UnresolvedInput
from stoker_store.jobs.deliveries import pending_webhook
from stoker_store.jobs.rows import WAITING, JobRow, is_id, new_id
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
    step: tuple[str, str, int] | None = None
    """A workflow's id, the name of its step, and the number of the item."""
    grant: SubmitGrant | None = None
    """Set if it is a browser token."""

    @classmethod
    def of(cls, caller: Caller) -> Self:
        return cls(tenant=caller.tenant, admin=caller.admin, traceparent=caller.traceparent, grant=caller.submit_grant)


class Submitter:
    """Its methods return the new job, or else the one that already has the idempotency key."""

    def __init__(
        self, *, store: Store, settings: Settings, catalogs: TenantCatalogs, admission: Admission, tasks: Tasks
    ) -> None:
        self._store = store
        self._preparer = Preparer(store, settings, catalogs)
        self._catalogs = catalogs
        self._admission = admission
        self._tasks = tasks
        self._insert = Grouper(self._insert_all, lambda job: len(job.input))
        self.on_waiting: Callable[[], None] = lambda: None
        """Called when a job has been stored that may be released at once."""

    async def submit(self, sender: Sender, request: JobRequest, key: str | None = None, job_id: str = "") -> JobRow:
        if sender.grant:
            token_limits.check_options(request)
        job = new_job(sender, request.kind, request, token_limits.own_key(sender.grant, key), job_id)
        job.fingerprint = await offload(lambda: fingerprint(request.given())) if key else None
        job.retention_seconds = request.retention_seconds
        return await self._enqueue(sender, job, request, request.input, old_input={})

    async def retry(self, sender: Sender, old: JobRow, key: str | None, job_id: str) -> JobRow:
        if old.waiting and (workflow_id := await self._store.workflows.having(old.id)):
            # Only its workflow knows the steps that it waited for, and what its references mean.
            raise Failure(Code.JOB_IN_USE, f"Job {old.id} never became due. Retry its workflow, {workflow_id}.")
        options = JobOptions.model_construct(
            model=old.model,
            priority=old.priority,
            deadline_seconds=(old.deadline_at - old.created_at).total_seconds() if old.deadline_at else None,
            group=old.group_name,
            metadata=old.metadata,
            webhook=Webhook.model_construct(url=old.webhook["url"]) if old.webhook else None,
            # One that was released has read all that it needs of them.
            after=(old.parents or []) if old.waiting else [],
        )
        job = new_job(sender, old.kind, options, key, job_id)
        job.retry_of, job.retention_seconds = old.id, old.retention_seconds
        job.fingerprint = fingerprint({"retry_of": old.id}) if key else None
        return await self._enqueue(sender, job, options, await in_turn(_input_to_retry, old), old_input=old.input)

    async def _enqueue(
        self, sender: Sender, job: NewJob, options: JobOptions, job_input: JobInput, old_input: Json
    ) -> JobRow:
        # It goes round again if the job that had the key was deleted a moment ago.
        while True:
            try:
                await self._validate(sender, job, options, job_input)
                queue = WAITING + job.model if job.waits else job.model
                share = BATCH_SHARE if job.batch_id or job.workflow_id else 1
                async with self._admission.admit(queue, job.tenant, share):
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

    async def _validate(self, sender: Sender, job: NewJob, options: JobOptions, job_input: JobInput) -> None:
        """Also sets the job's model, and what it waits for."""
        parents = {parent: f"after.{index}" for index, parent in enumerate(options.after)}
        if isinstance(job_input, UnresolvedInput):
            parents = await offload(_parents_in, job_input) | parents
        if sender.grant:
            job.model = await self._check_for_token(sender.grant, job, options.model, job_input)
        else:
            job.model = await self._preparer.check_input(job.tenant, job.kind, options.model, job_input)
        self._preparer.check_options(job.tenant, sender.admin, options)
        if not job.retry_of:
            self._preparer.check_retention(job.retention_seconds)
        await adopt(self._store, job.tenant, parents)
        job.parents = list(parents) or None
        job.fetches = bool(addresses_in(job_input))
        job.unresolved = isinstance(job_input, UnresolvedInput) or job.fetches
        job.waits = bool(job.unresolved or parents or (options.start_at and options.start_at > datetime.now(UTC)))

    async def _check_for_token(self, grant: SubmitGrant, job: NewJob, model: str | None, job_input: JobInput) -> str:
        """Returns the name of the model."""
        model = token_limits.allowed_model(grant, self._catalogs.of(job.tenant), job.kind, model)
        await token_limits.check_has_jobs_left(grant, self._store.tokens)
        model = await self._preparer.check_input(job.tenant, job.kind, model, job_input)
        # Last, since the model's schema may say which values are files.
        await token_limits.check_files(grant, self._store.tokens, job_input)
        return model

    async def _store_job(self, sender: Sender, job: NewJob, job_input: JobInput, old_input: Json) -> JobRow | None:
        """None if its idempotency key is taken."""
        async with self._preparer.filled(job, job_input, old_input) as stored:
            with self._store.tracer.span("submit", sender.traceparent, kind="producer") as span:
                span.note_request(job.kind, job.model, {} if job.unresolved else stored)
                span.note(job_id=job.id, tenant=job.tenant, model=job.model)
                job.traceparent = span.traceparent
                row = await (self._insert_counted(job, sender.grant) if sender.grant else self._insert(job))
            job.is_stored = row is not None
        if row and row.input_omitted:
            row.input, row.input_omitted = stored, False
        if row and (job.unresolved or job.parents):
            self.on_waiting()
        return row

    async def _insert_all(self, jobs: list[NewJob]) -> list[JobRow | None]:
        rows = await self._store.transitions.submit(jobs)
        self._announce([row for row in rows if row])
        return rows

    async def _insert_counted(self, job: NewJob, grant: SubmitGrant) -> JobRow | None:
        """By itself, since a token that has run out fails the whole statement."""
        row = await self._store.transitions.submit_counted(job, grant)
        self._announce([row] if row else [])
        return row

    def _announce(self, stored: list[JobRow]) -> None:
        for row in stored:
            if not row.waiting:
                self._store.tickets.send(row.model)
        self._tasks.start(self._store.announce(stored))


def new_job(sender: Sender, kind: str, options: JobOptions, key: str | None, job_id: str = "") -> NewJob:
    job = NewJob(
        id=job_id or new_id("job"),
        tenant=sender.tenant,
        kind=kind,
        metadata=dumps(options.metadata),
        priority=options.priority,
        group_name=options.group,
        deadline_seconds=options.deadline_seconds,
        start_at=options.start_at.astimezone(UTC).isoformat() if options.start_at else None,
        idempotency_key=key,
        webhook=pending_webhook(options.webhook.url) if options.webhook else None,
        batch_id=sender.batch_id,
    )
    if sender.step:
        job.workflow_id, job.step, job.item = sender.step
    return job


async def adopt(store: Store, tenant: str, parents: dict[str, str]) -> None:
    """Make sure of the jobs that are about to be waited for. Each has the place that names it."""
    ids = [parent for parent in parents if is_id("job", parent)]
    found = await store.transitions.adopt(tenant, ids) if ids else set()
    for parent, place in parents.items():
        if parent not in found:
            raise refused(place, f"There is no job {quoted(parent)}.", Code.JOB_NOT_FOUND)


def _parents_in(job_input: UnresolvedInput) -> dict[str, str]:
    check_has_no_item(job_input.stored(), "input")
    return {source.parent: place for source, place in sources_in(job_input.stored(), "input").items()}


def key_reused(key: str | None, first_id: str) -> Failure:
    sent = token_limits.key_as_sent(key)
    message = f"Idempotency-Key {quoted(sent)} was used for {first_id}, with a different request."
    return Failure(Code.KEY_REUSED, message, "Idempotency-Key")


def _input_to_retry(old: JobRow) -> JobInput:
    newer = "Retry it on an API replica of the release that took it"
    if old.kind not in KINDS:
        raise refused("kind", f"This release has no kind {quoted(old.kind)}. {newer}.", Code.UNSUPPORTED)
    if old.waiting and has_references(old.input):
        return UnresolvedInput.of(old.input)
    try:
        return KINDS[old.kind].input.from_stored(old.input)
    except ValidationError as error:
        field, reason = describe(error.errors()[0])
        message = f"This release does not understand the job's input ({reason.rstrip('.')}). {newer}."
        raise Failure(Code.UNSUPPORTED, message, f"input.{field}" if field else "input") from None


def fingerprint(request: Json) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True, default=str).encode()).hexdigest()
