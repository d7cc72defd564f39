"""Checks a whole workflow, and stores it or says where it is wrong."""

import contextlib
from collections.abc import Iterator

from stoker_api.http.turns import offload
from stoker_api.jobs.prepare import Preparer, check_may_have_webhook
from stoker_api.jobs.submit import Sender, adopt, fingerprint, key_reused
from stoker_schemas.codec import Json, dumps
from stoker_schemas.config import Settings
from stoker_schemas.custom import file_ids_in
from stoker_schemas.errors import Code, Failure, validated
from stoker_schemas.jobs import Status
from stoker_schemas.kinds import KINDS
from stoker_schemas.requests import job_request
from stoker_schemas.workflows import MAX_JOBS, MAX_UNFINISHED, Step, WorkflowRequest, check_order, is_job
from stoker_store.jobs.deliveries import pending_webhook
from stoker_store.jobs.rows import new_id
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.store import Store
from stoker_store.workflows import NewWorkflow, WorkflowRow


class Acceptor:
    """Its methods return the new workflow, or else the one that already has the idempotency key."""

    def __init__(self, store: Store, settings: Settings, preparer: Preparer) -> None:
        self._store = store
        self._settings = settings
        self._preparer = preparer

    async def submit(self, sender: Sender, request: WorkflowRequest, key: str | None) -> WorkflowRow:
        digest = await offload(lambda: fingerprint(request.model_dump(exclude_unset=True))) if key else None
        return await self._accept(sender, request, key, digest, old=None)

    async def retry(self, sender: Sender, old: WorkflowRow, key: str | None) -> WorkflowRow:
        if not old.ending:
            raise Failure(Code.NOT_ENDED, f"Workflow {old.id} can be retried once it has ended.")
        if old.ending == Status.SUCCEEDED:
            raise Failure(Code.NOTHING_TO_RETRY, f"Every step of workflow {old.id} has succeeded.")
        body = {
            "steps": await self._store.workflows.definition(old),
            "metadata": old.metadata,
            "retention_seconds": min(old.retention_seconds, self._settings.retention_seconds),
            "webhook": old.webhook and {"url": old.webhook["url"]},
        }
        request = await offload(validated, WorkflowRequest, body)
        return await self._accept(sender, request, key, fingerprint({"retry_of": old.id}) if key else None, old)

    async def _accept(
        self, sender: Sender, request: WorkflowRequest, key: str | None, digest: str | None, old: WorkflowRow | None
    ) -> WorkflowRow:
        # It goes round again if the workflow that had the key was deleted a moment ago.
        while True:
            if key and (first := await self._store.workflows.by_key(sender.tenant, key)):
                if first.fingerprint != digest:
                    raise key_reused(key, first.id)
                return first
            new = await self._checked(sender, request, old)
            new.idempotency_key, new.fingerprint = key, digest
            if created := await self._store.workflows.create(new):
                return created

    async def _checked(self, sender: Sender, request: WorkflowRequest, old: WorkflowRow | None) -> NewWorkflow:
        tenant, steps = sender.tenant, request.steps
        self._preparer.check_retention(request.retention_seconds)
        if request.webhook:
            check_may_have_webhook(self._settings, tenant)
        await self._check_room(tenant)
        states = {name: old.steps[name] if old and _has_succeeded(old.steps[name]) else {} for name in steps}
        parents: dict[str, dict[str, str]] = {}
        for name, step in steps.items():
            with _in_step(name):
                parents[name] = await offload(step.parents)
        check_order(parents)
        outside: dict[str, str] = {}
        needs: set[str] = set()
        for name, step in steps.items():
            if not states[name]:
                with _in_step(name):
                    needs.update(await self._check_step(sender, step))
                outside |= {
                    parent: f"steps.{name}.{place}" for parent, place in parents[name].items() if is_job(parent)
                }
        await adopt(self._store, tenant, outside)
        for name in steps:
            states[name] = states[name] | {"after": [parent for parent in parents[name] if not is_job(parent)]}
        definition = {name: step.model_dump(exclude_unset=True) for name, step in steps.items()}
        files = await self._store.files.owned(tenant, await offload(file_ids_in, definition, MAX_JOBS))
        return NewWorkflow(
            id=new_id("workflow"),
            tenant=tenant,
            definition=await offload(dumps, definition),
            needs=sorted(needs),
            metadata=dumps(request.metadata),
            retry_of=old.id if old else None,
            steps=dumps(states),
            traceparent=sender.traceparent,
            webhook=pending_webhook(request.webhook.url) if request.webhook else None,
            retention_seconds=request.retention_seconds or self._settings.retention_seconds,
            start_at=request.start_at,
            outside_jobs=list(outside),
            files=[file.id for file in files],
        )

    async def _check_room(self, tenant: str) -> None:
        own_limit = self._settings.tenant(tenant).max_queued or MAX_UNFINISHED
        most = min(own_limit, MAX_UNFINISHED)
        if await self._store.workflows.count_unfinished(tenant, most) >= most:
            setting = f" (tenants.{tenant}.max_queued)" if own_limit < MAX_UNFINISHED else ""
            raise Failure(Code.QUEUE_FULL, f"This tenant has {most:,} workflows that have not ended{setting}.")

    async def _check_step(self, sender: Sender, step: Step) -> list[str]:
        """Also gives it its model's own name. Returns what a replica must understand to run it."""
        await offload(step.check_items)
        job = await offload(job_request, step.job_body(step.input), True)
        step.model = await self._preparer.check_input(sender.tenant, job.kind, job.model, job.input)
        self._preparer.check_options(sender.tenant, sender.admin, job)
        await self._preparer.named_files(sender.tenant, job.input)
        return await offload(KINDS[job.kind].needs, step.input)


def _has_succeeded(state: Json) -> bool:
    return bool(state.get("ending") == Status.SUCCEEDED)


@contextlib.contextmanager
def _in_step(name: str) -> Iterator[None]:
    """A refusal names its place in the workflow."""
    try:
        yield
    except DatabaseUnavailable:
        raise
    except Failure as failure:
        names_its_place = failure.param and failure.message.startswith(failure.param)
        message = f"steps.{name}{'.' if names_its_place else ': '}{failure.message}"
        raise Failure(failure.code, message, ".".join(filter(None, ["steps", name, failure.param]))) from None
