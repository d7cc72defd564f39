"""Hands the jobs of a call that was cut off to the client's next try, on any replica, or else cancels them."""

import asyncio
import contextlib
import itertools

from stoker_api.auth.caller import Caller
from stoker_api.dialects.identity import CallIdentity
from stoker_api.jobs.service import JobService
from stoker_schemas.errors import Code, Failure
from stoker_store.jobs.parked_calls import ParkedCalls
from stoker_store.jobs.rows import JobRow
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.runtime.loops import Tasks

# A retry can arrive before the other replica has noticed that it lost the client.
_PAUSES_FOR_A_RETRY = (0.1, 0.2, 0.4)
_CALLS_AT_ONCE = 16


class Retries:
    def __init__(self, *, parked: ParkedCalls, jobs: JobService, grace_seconds: float, tasks: Tasks) -> None:
        self._parked = parked
        self._jobs = jobs
        self._grace_seconds = grace_seconds
        self._tasks = tasks
        self._cancelling = asyncio.Lock()

    async def take_over(self, caller: Caller, identity: CallIdentity) -> list[JobRow]:
        """The jobs of an earlier try of this call, if one was cut off."""
        if identity.is_first_try or not self._grace_seconds:
            return []
        digest = identity.digest(caller.key.id)
        ids = await self._parked.take(digest)
        for pause in _PAUSES_FOR_A_RETRY if identity.is_retry else ():
            if not ids:
                await asyncio.sleep(pause)
                ids = await self._parked.take(digest)
        try:
            rows = await asyncio.gather(*(self._jobs.find(caller.tenant, job_id) for job_id in ids))
            return [await self._jobs.load(row) for row in rows]
        except Failure as failure:
            self._jobs.cancel_in_background(ids)
            if failure.code is Code.JOB_NOT_FOUND:
                return []
            raise

    async def park(self, caller: Caller, identity: CallIdentity, job_ids: list[str]) -> bool:
        """Keep these jobs for a retry. If False, they are still the caller's to cancel."""
        if not self._grace_seconds:
            return False
        seconds = self._grace_seconds + identity.upload_seconds
        try:
            await self._parked.park(identity.digest(caller.key.id), job_ids, seconds)
        except DatabaseUnavailable:
            return False
        self._tasks.start(self._cancel_abandoned_after(seconds))
        return True

    async def cancel_abandoned(self) -> None:
        """Cancel the jobs that no retry came for, also those of a replica that has stopped."""
        async with self._cancelling:
            while expired := await self._parked.expire(_CALLS_AT_ONCE):
                await self._jobs.cancel_all(list(itertools.chain(*expired.values())))
                await self._parked.forget(list(expired))

    async def _cancel_abandoned_after(self, seconds: float) -> None:
        # A little late, since the loop's timers may fire early.
        await asyncio.sleep(seconds + 0.05)
        # The periodic pass makes up for an outage.
        with contextlib.suppress(DatabaseUnavailable):
            await self.cancel_abandoned()
