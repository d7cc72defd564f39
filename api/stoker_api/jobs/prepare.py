"""Checks a job against its model and its tenant, and works out what is stored beside its input."""

import contextlib
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from stoker_api.http.turns import offload
from stoker_api.models.tenant_catalogs import TenantCatalogs
from stoker_schemas.addresses import is_address, is_within
from stoker_schemas.base import quoted
from stoker_schemas.codec import Json, dumps
from stoker_schemas.config import Settings
from stoker_schemas.custom import file_ids_in
from stoker_schemas.errors import Code, Failure, refused
from stoker_schemas.inputs import JobInput
from stoker_schemas.kinds import KINDS
from stoker_schemas.requests import JobOptions
from stoker_schemas.unresolved import UnresolvedInput, is_stand_in
from stoker_store.files.records import FileRow
from stoker_store.jobs.transitions import NewJob
from stoker_store.store import Store


class Preparer:
    """Each method raises `Failure` for a job that cannot run."""

    def __init__(self, store: Store, settings: Settings, catalogs: TenantCatalogs) -> None:
        self._store = store
        self._settings = settings
        self._catalogs = catalogs

    def check_options(self, tenant: str, is_admin: bool, options: JobOptions) -> None:
        limits = self._settings.tenant(tenant)
        highest = (10 if is_admin else 0) if limits.max_priority is None else limits.max_priority
        if options.priority > highest:
            message = f"priority: May be at most {highest} (tenants.{tenant}.max_priority; got {options.priority})."
            raise Failure(Code.FORBIDDEN, message, "priority")
        if options.webhook:
            check_may_have_webhook(self._settings, tenant)
        wait = (options.start_at - datetime.now(UTC)).total_seconds() if options.start_at else 0
        if options.deadline_seconds and options.deadline_seconds <= wait:
            raise refused("deadline_seconds", f"Counts from the submit, and start_at is {wait:.0f} s away.")

    def check_retention(self, seconds: float | None) -> None:
        if seconds and seconds > (most := self._settings.retention_seconds):
            raise refused("retention_seconds", f"May be at most {most:g}, the server's own (got {seconds:g}).")

    async def check_input(self, tenant: str, kind: str, model: str | None, job_input: JobInput) -> str:
        """Returns the name of the model."""
        catalog = self._catalogs.of(tenant)
        name = catalog.resolve(kind, model)
        if not isinstance(job_input, UnresolvedInput):
            await catalog.check(name, kind, job_input)
            self._check_addresses(tenant, job_input)
        elif stand_in := await offload(job_input.stand_in, KINDS[kind].input):
            try:
                await catalog.check(name, kind, stand_in)
            except Failure as failure:
                if not job_input.may_mend(failure):
                    raise
            self._check_addresses(tenant, stand_in)
            await self.named_files(tenant, stand_in)
        return name

    @contextlib.asynccontextmanager
    async def filled(self, job: NewJob, job_input: JobInput, stored: Json | None = None) -> AsyncIterator[Json]:
        """Fills the job in, and yields its stored input. Unless the block sets `job.is_stored`, no file is left."""
        files, copies = self._store.files, []
        model = self._settings.models.get(job.model)
        if model and model.reorder_seconds:
            # Before pictures get ids, which differ for every job.
            job.prefix_hashes = await offload(job_input.prefix_hashes, job.tenant, job.model) or None
            job.reorder_seconds = model.reorder_seconds
        try:
            for option, (content, media_type) in (await offload(job_input.inline_files)).items():
                draft = await files.write(job.tenant, content)
                copies.append(draft.id)
                await files.publish(draft, option, media_type, "vision", retention_seconds=job.retention_seconds)
                job_input.use_file(option, draft.id)
            named = await self.named_files(job.tenant, job_input)
            job.files = [file.id for file in named]
            job.cost = max(1, job_input.cost(sum(file.bytes for file in named)))
            stored = stored or await offload(job_input.stored)
            job.input = await offload(dumps, stored)
            job.needs = await offload(KINDS[job.kind].needs, stored)
            yield stored
        finally:
            if not job.is_stored:
                await files.discard(copies)

    async def named_files(self, tenant: str, job_input: JobInput) -> list[FileRow]:
        named = [
            await self._store.files.find(tenant, file_id, f"input.{option}")
            for option, file_id in job_input.files().items()
            if not (is_address(file_id) or is_stand_in(file_id))
        ]
        is_unresolved = isinstance(job_input, UnresolvedInput)
        possible = await (
            offload(file_ids_in, job_input.stored()) if is_unresolved else offload(job_input.possible_files)
        )
        return named + await self._store.files.owned(tenant, possible)

    def _check_addresses(self, tenant: str, job_input: JobInput) -> None:
        prefixes = self._settings.tenant(tenant).input_prefixes
        for option, address in addresses_in(job_input).items():
            if not is_within(address, prefixes):
                reason = f"The address is not within tenants.{tenant}.input_prefixes (got {quoted(address)})."
                raise refused(f"input.{option}", reason, Code.FORBIDDEN)


def addresses_in(job_input: JobInput) -> dict[str, str]:
    return {option: value for option, value in job_input.files().items() if is_address(value)}


def check_may_have_webhook(settings: Settings, tenant: str) -> None:
    if not settings.tenant(tenant).webhook_secret:
        raise refused("webhook", f"Needs tenants.{tenant}.webhook_secret in the config.", Code.UNSUPPORTED)
