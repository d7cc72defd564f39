"""Every change of a job's state. The rows that come back may lack their large values."""

import contextlib
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from psycopg.errors import CheckViolation, ForeignKeyViolation
from sqlalchemy import exc

from stoker_schemas.access import SubmitGrant
from stoker_schemas.codec import Json, dumps
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_schemas.kinds import KINDS
from stoker_store.jobs.large_values import LargeValues
from stoker_store.jobs.rows import JobRow, understood_needs
from stoker_store.jobs.transitions import statements
from stoker_store.jobs.transitions.values import Cache, Claim, NewJob, Partial, Reason, RecentJob
from stoker_store.postgres.database import Database

__all__ = ["Cache", "Claim", "NewJob", "Partial", "Reason", "RecentJob", "Transitions"]

# A job that was left to a worker which did not take it is anyone's at this age.
ROUTING_SECONDS = 0.5


class Transitions:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._fetch = database.fetch
        self._settings = settings
        self.large_values = LargeValues(database)
        self._understood = understood_needs()

    async def submit(self, jobs: list[NewJob]) -> list[JobRow | None]:
        """Each job's row, or None where its idempotency key is taken."""
        with _pinning():
            stored = {row.id: row for row in _rows(await self.large_values.write(statements.SUBMIT, "jobs", jobs))}
        return [stored.get(job.id) for job in jobs]

    async def submit_counted(self, job: NewJob, grant: SubmitGrant) -> JobRow | None:
        """The same for a browser token's job. Raises `Failure` if the token has none left."""
        job.token_id = grant.token_id
        try:
            with _pinning():
                found = await self.large_values.write(
                    statements.SUBMIT_COUNTED, "jobs", [job], max_jobs=grant.max_jobs, expires=grant.expires
                )
        except exc.IntegrityError as error:
            if isinstance(error.orig, CheckViolation) and error.orig.diag.constraint_name == "within_max_jobs":
                raise grant.spent() from None
            raise
        return JobRow(*found[0]) if found else None

    async def submit_failed(self, jobs: list[NewJob]) -> list[JobRow]:
        """Store jobs that have failed before they could run. Returns those whose idempotency key was free."""
        retention = self._settings.retention_seconds
        return _rows(await self.large_values.write(statements.SUBMIT_FAILED, "jobs", jobs, retention=retention))

    async def adopt(self, tenant: str, ids: list[str]) -> set[str]:
        """Note that these jobs are about to be waited for. Returns those that the tenant has."""
        return {row.id for row in await self._fetch(statements.ADOPT, tenant=tenant, ids=ids)}

    async def release(self, ids: list[str]) -> dict[str, str]:
        """Put waiting jobs in their queues as they are. Returns the model of each that was still waiting."""
        return {row.id: row.model for row in await self._fetch(statements.RELEASE, ids=ids)}

    async def release_resolved(self, jobs: list[NewJob]) -> dict[str, str]:
        """The same, each with a new input and what follows from that."""
        with _pinning():
            return {
                row.id: row.model for row in await self.large_values.write(statements.RELEASE_RESOLVED, "jobs", jobs)
            }

    async def refuse(self, failures: dict[str, Failure]) -> list[JobRow]:
        """Fail jobs that are waiting."""
        errors = dumps([{"id": job_id, "error": failure.to_json()} for job_id, failure in failures.items()])
        return _rows(await self._fetch(statements.REFUSE, errors=errors, retention=self._settings.retention_seconds))

    async def claim(
        self, model: str, worker: str, revision: str, count: int, suspects: int = 1, cache: Cache | None = None
    ) -> list[Claim]:
        """Take the pool's best `count` jobs, of which at most `suspects` are suspects."""
        found = await self._fetch(
            statements.CLAIM,
            model=model,
            worker=worker,
            revision=revision,
            count=count,
            suspects=suspects,
            **self._claimable(),
            lease=self._settings.lease_seconds,
            recent=dumps(cache.recent) if cache else None,
            reorder=cache.reorder_seconds if cache else 0,
            routing=ROUTING_SECONDS if cache and cache.leave_to else 0,
        )
        claims = []
        for row in found:
            if row.id is not None:
                claims.append(Claim(JobRow(*row[:-3]), *row[-3:]))
            elif cache and cache.leave_to:
                cache.leave_to(row.worker)
        return sorted(claims, key=lambda claim: (-claim.row.priority, claim.row.created_at, claim.row.id))

    async def renew(self, held: Sequence[tuple[str, int]]) -> dict[tuple[str, int], Reason | None]:
        """Extend these (id, epoch) leases. Says which are still held, and why each must stop, if it must."""
        jobs = dumps([{"id": job_id, "epoch": epoch} for job_id, epoch in held])
        found = await self._fetch(statements.RENEW, jobs=jobs, lease=self._settings.lease_seconds)
        return {(job_id, epoch): stop and Reason(stop) for job_id, epoch, stop in found}

    async def checkpoint(self, partials: list[Partial]) -> list[bool]:
        stored = {row.id for row in await self.large_values.write(statements.CHECKPOINT, "partials", partials)}
        return [partial.id in stored for partial in partials]

    async def settle(self, partials: list[Partial]) -> list[JobRow | None]:
        """End each attempt for its `reason`. None where the epoch has moved on."""
        found = await self.large_values.write(
            statements.SETTLE,
            "partials",
            partials,
            max_losses=self._settings.max_losses,
            max_crashes=self._settings.max_crashes,
            retention=self._settings.retention_seconds,
        )
        settled = {(row.id, row.epoch - 1): row for row in _rows(found)}
        return [settled.get((partial.id, partial.epoch)) for partial in partials]

    async def clear_suspect(self, job_id: str, epoch: int) -> None:
        await self._fetch(statements.CLEAR, id=job_id, epoch=epoch)

    async def preempt(self, model: str, lowest: int) -> list[tuple[str, int]]:
        """Flag running jobs to make way for claimable ones whose priority is above `lowest`. Gives (id, epoch)."""
        resumable = [kind.name for kind in KINDS.values() if kind.resumable]
        found = await self._fetch(
            statements.PREEMPT, model=model, lowest=lowest, resumable=resumable, **self._claimable()
        )
        return [(row.id, row.epoch) for row in found]

    async def forfeit(self, presences: list[str]) -> list[str]:
        """End the leases of the workers that still claim these presences, for `revoke` to find. Gives their ids."""
        return [row.id for row in await self._fetch(statements.FORFEIT, presences=presences)]

    async def reassign(self, old: str, new: str, *, kinds: list[str], barred_tenants: list[str], limit: int) -> int:
        """Move queued jobs of these kinds to another pool. Returns how many."""
        moved = await self._fetch(
            statements.REASSIGN, old=old, new=new, kinds=kinds, barred_tenants=barred_tenants, limit=limit
        )
        return len(moved)

    async def revoke(self, before: datetime, limit: int) -> list[JobRow]:
        """Take over jobs whose lease had lapsed by `before`. The caller holds them until it settles them."""
        return _rows(
            await self._fetch(statements.REVOKE, before=before, limit=limit, lease=self._settings.lease_seconds)
        )

    async def cancel(self, ids: list[str]) -> list[JobRow]:
        """End the queued jobs and flag the running ones. Returns those that this call changed."""
        return _rows(await self._fetch(statements.CANCEL, ids=ids, retention=self._settings.retention_seconds))

    async def expire(self, limit: int) -> list[JobRow]:
        return _rows(await self._fetch(statements.EXPIRE, limit=limit, retention=self._settings.retention_seconds))

    async def abandon(self, model: str, before: datetime, error: Failure, limit: int) -> list[JobRow]:
        """Fail the pool's queued jobs that were submitted before a time."""
        found = await self._fetch(
            statements.ABANDON,
            model=model,
            before=before,
            error=dumps(error.to_json()),
            limit=limit,
            retention=self._settings.retention_seconds,
        )
        return _rows(found)

    async def delete(self, job_id: str) -> bool:
        return bool(await self._fetch(statements.DELETE, id=job_id))

    async def is_in_use(self, job_id: str) -> bool:
        """By a workflow, or by a child that has yet to read it."""
        return any(row[0] for row in await self._fetch(statements.IS_IN_USE, id=job_id))

    async def purge(self, limit: int) -> list[str]:
        return [row.id for row in await self._fetch(statements.PURGE, limit=limit)]

    def _claimable(self) -> Json:
        return {"understood": self._understood, "max_running": dumps(self._settings.max_running)}


@contextlib.contextmanager
def _pinning() -> Iterator[None]:
    try:
        yield
    except exc.IntegrityError as error:
        if isinstance(error.orig, ForeignKeyViolation):
            raise Failure(Code.FILE_NOT_FOUND, "A file that the job names has just been deleted.") from None
        raise


def _rows(found: Sequence[Any]) -> list[JobRow]:
    return [JobRow(*row) for row in found]
