"""A job's life in a worker: claim it, run it, settle it."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from typing import Any

from stoker_schemas.codec import Json
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_schemas.events import cut_short
from stoker_schemas.kinds import KINDS
from stoker_store.fleet import WorkerRow
from stoker_store.jobs.rows import TAKEN_BACK, JobRow
from stoker_store.jobs.transitions import Cache, Partial, Reason
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.postgres.grouping import Grouper
from stoker_store.runtime.logs import without_message
from stoker_store.runtime.loops import until_stored
from stoker_store.store import Store
from stoker_workers.core.attempt import Attempt
from stoker_workers.core.config_watch import ConfigWatch
from stoker_workers.core.prefix_cache import PrefixCache
from stoker_workers.core.publisher import Publisher
from stoker_workers.core.stalls import Stalls
from stoker_workers.core.suspects import may_be_cleared, must_run_alone, shown_harmless
from stoker_workers.core.telemetry import Telemetry
from stoker_workers.runner import EngineDead, RestartNeeded, Runner

log = logging.getLogger(__name__)

_REMEMBERED_NUDGES = 4096


class Lifecycle:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        me: WorkerRow,
        runner: Runner,
        attempts: dict[str, Attempt],
        changes: ConfigWatch,
    ) -> None:
        self._changes = changes
        self._store, self._settings, self._me, self._runner = store, settings, me, runner
        self.attempts = attempts
        self.publisher = Publisher(store)
        self.telemetry = Telemetry(me, store.tracer)
        self.crashed = asyncio.Event()
        self.crash_cause = ""
        self.closed = False
        """No more claims."""
        self._handing_back = False
        self._tickets_in_hand = 0
        self._last_job_at: float | None = None
        self._config = settings.models[me.model]
        self._stalls = Stalls(self._config.stall_seconds, settings.tick_seconds)
        capacity = changes.limits.kv_cache_tokens
        self._prefixes = PrefixCache(capacity) if capacity else None
        # Unset while a suspect must run alone.
        self._may_claim = asyncio.Event()
        self._may_claim.set()
        self._claim = Grouper(self._claim_many)
        self._settle = Grouper(store.transitions.settle, lambda partial: partial.size)
        self._announce = Grouper(self._announce_many)
        # A nudge can overtake the answer to the claim that it is about.
        self._nudged: OrderedDict[str, None] = OrderedDict()

    async def serve_ticket(self) -> bool:
        """Claim the pool's best job and see it to its end. Says whether there was one."""
        self._tickets_in_hand += 1
        try:
            if attempt := await self._claim(None):
                try:
                    with self.telemetry.observing(attempt):
                        await self._conclude(attempt, await self._run(attempt))
                finally:
                    attempt.responded.cancel()
                    if self._prefixes:
                        self._prefixes.ended(attempt)
                    self._last_job_at = time.monotonic()
                    if self.attempts.get(attempt.id) is attempt:
                        del self.attempts[attempt.id]
                    if attempt.row.suspect:
                        self._may_claim.set()
            return attempt is not None
        except DatabaseUnavailable:
            # The keeper sends another ticket. Holding this one keeps the slot from spinning meanwhile.
            await asyncio.sleep(self._settings.tick_seconds)
            return False
        finally:
            self._tickets_in_hand -= 1

    def on_nudge(self, ids: list[str]) -> None:
        self._nudged.update(dict.fromkeys(ids))
        for attempt in self.attempts.values():
            if attempt.row.id in self._nudged:
                attempt.stop(Reason.CANCELLED)
            elif attempt.id in self._nudged:
                attempt.stop(Reason.PREEMPTED)
        while len(self._nudged) > _REMEMBERED_NUDGES:
            self._nudged.popitem(last=False)

    def hand_back(self) -> None:
        """Stop every job, for another worker to go on with."""
        self.closed = self._handing_back = True
        for attempt in self.attempts.values():
            attempt.stop(Reason.DRAINED)

    def hand_back_resumable(self, is_due: Callable[[Attempt], bool]) -> None:
        """Only those that would lose no work by it."""
        for attempt in filter(is_due, self.attempts.values()):
            if self._loses_nothing(attempt):
                attempt.stop(Reason.DRAINED)

    @property
    def is_idle(self) -> bool:
        return not self._tickets_in_hand

    @property
    def idle_seconds(self) -> float | None:
        return 0 if self.attempts else self._last_job_at and time.monotonic() - self._last_job_at

    def crash(self, cause: str) -> None:
        """The engine is gone. A suspect that was running is charged, and the other jobs become suspects."""
        if self.crashed.is_set():
            return
        self.crash_cause = cause
        self.crashed.set()
        # A signal to the whole process group stops the engine too, and that is no job's fault.
        if not self.closed:
            for attempt in self.attempts.values():
                if attempt.running and attempt.stop_reason is None:
                    attempt.error = Failure(Code.ENGINE_CRASHED, cause)
                    attempt.stop(Reason.CRASHED if attempt.row.suspect else Reason.SUSPECTED)
        self.hand_back()

    def check_for_stall(self) -> None:
        """Call once a tick."""
        running = [attempt for attempt in self.attempts.values() if attempt.in_runner]
        limit = f"{self._config.stall_seconds:g} s (stall_seconds)"
        for attempt in self._stalls.tick(running, self._me.engine):
            if attempt.stop_reason is None:
                cause = f"The job made no progress for {limit}, while the worker's other jobs did."
                log.error("Job %s hangs, and is being stopped", attempt.row.id, extra={"job_id": attempt.row.id})
                attempt.error = Failure(Code.ENGINE_CRASHED, cause)
                attempt.stop(Reason.CRASHED)
        if self._stalls.engine_hangs:
            self.crash(f"The engine made no progress for {limit}.")

    async def idle(self) -> None:
        while self._tickets_in_hand:
            await asyncio.sleep(0.01)

    async def _claim_many(self, tickets: list[None]) -> list[Attempt | None]:
        # The tickets are held meanwhile. If they were spent in vain, other workers would go without.
        await self._may_claim.wait()
        if self.closed or self._changes.outdated.is_set():
            self._store.tickets.send(self._me.model, len(tickets))
            return [None] * len(tickets)
        me, lease_until = self._me, time.monotonic() + self._settings.lease_seconds
        suspects = 0 if any(attempt.row.suspect for attempt in self.attempts.values()) else 1
        claims = await self._store.transitions.claim(
            me.model, me.id, me.model_revision or "", len(tickets), suspects, self._cache()
        )
        attempts = [Attempt(claim, lease_until, self._store.files, self.publisher.notice) for claim in claims]
        for attempt in attempts:
            if earlier := self.attempts.get(attempt.id):
                # Postgres was restored to a time before that claim.
                earlier.stop(Reason.LOST)
            self.attempts[attempt.id] = attempt
            if self._prefixes:
                self._prefixes.claimed(attempt)
        if claims:
            # A job may have been accepted under settings that this worker has yet to hear of.
            await until_stored(lambda: self._changes.catch_up(claims[0].config_version))
        for attempt in attempts:
            attempt.adapters = self._changes.config.adapters
            if self._changes.outdated.is_set():
                attempt.stop(Reason.DRAINED)
            elif must_run_alone(attempt.row, self._settings):
                self._make_room_for(attempt)
        return [*attempts, *[None] * (len(tickets) - len(claims))]

    def _cache(self) -> Cache | None:
        if self._prefixes is None:
            return None
        leave_to = self._store.tickets.send_to if self._store.redis.up else None
        return Cache(self._prefixes.recent_jobs(), self._changes.config.reorder_seconds, leave_to)

    def _make_room_for(self, suspect: Attempt) -> None:
        self._may_claim.clear()
        for other in self.attempts.values():
            if other is not suspect and self._loses_nothing(other):
                other.stop(Reason.PREEMPTED)

    def _loses_nothing(self, attempt: Attempt) -> bool:
        """If it is stopped now."""
        resumes = self._config.spec.resumes(self._config.engine) and KINDS[attempt.kind].resumable
        adapter = str(attempt.row.input.get("adapter"))
        # No other worker could load an adapter that has been removed or replaced.
        has_its_adapter = attempt.adapters.get(adapter) == self._changes.latest.adapters.get(adapter)
        return (resumes and has_its_adapter) or not attempt.opened

    async def _run(self, attempt: Attempt) -> Reason:
        if attempt.row.id in self._nudged:
            attempt.stop(Reason.CANCELLED)
        elif self._handing_back:
            attempt.stop(Reason.DRAINED)
        if not attempt.row.whole:
            await _unless_stopped(attempt, self._load(attempt))
        if attempt.row.whole:
            await self._open(attempt)
        if must_run_alone(attempt.row, self._settings):
            await _unless_stopped(attempt, self._until_alone(attempt))
        elif attempt.leader:
            await _until_stopped(attempt, attempt.leader)
        if attempt.stop_reason:
            return attempt.stop_reason
        running = attempt.running = asyncio.create_task(self._call_runner(attempt))
        self._stalls.started(attempt)
        if may_be_cleared(attempt.row, self._settings):
            clearing = asyncio.create_task(self._clear_if_harmless(attempt))
            running.add_done_callback(lambda _: clearing.cancel())
        await _until_stopped(attempt, running)
        if not running.done() and not (await asyncio.wait([running], timeout=self._config.stall_seconds))[0]:
            # Only a new process is rid of it. Closing first spares the other jobs any blame.
            self.closed = True
            self.crash(f"Job {attempt.row.id} ran on for {self._config.stall_seconds:g} s after it was stopped.")
            return attempt.stop_reason or Reason.DRAINED
        error = None if running.cancelled() else running.exception()
        if isinstance(error, EngineDead):
            self.crash(str(error))
        elif isinstance(error, RestartNeeded):
            self._changes.outdated.set()
            attempt.stop(Reason.DRAINED)
        elif error and attempt.stop_reason is None:
            attempt.fail(_explain(attempt.row, error))
        elif not (error or running.cancelled() or attempt.error):
            if (result := running.result()) is not None:
                attempt.return_result(result)
            # From here on, a crash of the engine is nothing to this job.
            attempt.running = None
            self._stalls.succeeded(attempt)
            return Reason.SUCCEEDED
        elif attempt.stop_reason is None:
            attempt.fail(Failure(Code.RUNNER_FAILED, "The runner cancelled itself."))
        return attempt.stop_reason or Reason.DRAINED

    async def _load(self, attempt: Attempt) -> None:
        """Fetch what the claim left out. The heartbeat renews the lease meanwhile."""
        stored = await until_stored(lambda: self._store.transitions.large_values.load(attempt.row))
        if stored and stored.epoch == attempt.row.epoch:
            attempt.row.fill_from(stored)
        else:
            attempt.stop(Reason.LOST)

    async def _until_alone(self, suspect: Attempt) -> None:
        while any(other.in_runner for other in self.attempts.values() if other is not suspect):
            await asyncio.sleep(self._settings.tick_seconds / 10)

    async def _clear_if_harmless(self, attempt: Attempt) -> None:
        row = attempt.row
        await shown_harmless(attempt, self._settings.tick_seconds)
        await until_stored(lambda: self._store.transitions.clear_suspect(row.id, row.epoch))
        row.suspect = False
        # A worker has one suspect at a time, so this is the one that ran alone, if any did.
        self._may_claim.set()
        self._store.tickets.send(row.model)

    async def _open(self, attempt: Attempt) -> None:
        row = attempt.row
        if row.stale:
            # Redis was out of reach at the rescue, and may be back with the log.
            await self._store.events.recover(row)
            if row.stale:
                row.warn(TAKEN_BACK)
            row.stale = False
        attempt.open()
        if row.model_revision != self._me.model_revision:
            attempt.start_over(f"The model changed from revision {row.model_revision}, so the job started over.")
            row.model_revision = self._me.model_revision

    async def _call_runner(self, attempt: Attempt) -> Json | None:
        attempt.input = KINDS[attempt.kind].input.model_validate(attempt.row.input)
        return await self._runner.run(attempt)

    async def _conclude(self, attempt: Attempt, reason: Reason) -> None:
        row = attempt.row
        await self.publisher.finish(attempt)
        if reason in (Reason.CANCELLED, Reason.EXPIRED):
            if not attempt.opened:
                attempt.end_unopened()
            elif closing := cut_short(row.result, row.kind):
                attempt.report(closing)
                await self.publisher.finish(attempt)
        if attempt.stop_reason is Reason.LOST:
            return
        if reason is Reason.SUCCEEDED and row.result is None:
            attempt.fail(Failure(Code.RUNNER_FAILED, "The runner made no result."))
        if reason is Reason.SUCCEEDED and attempt.error:
            reason = Reason.FAILED
        partial = Partial.of(row, reason, attempt.error)
        if settled := await until_stored(lambda: self._settle(partial)):
            attempt.outcome = reason
            settled.fill_from(row)
            await self._announce(settled)
        if row.suspect or self._settings.tenant(row.tenant).max_running:
            # Tickets were spent in vain on the jobs that had to wait for this one.
            self._store.tickets.send(row.model)

    async def _announce_many(self, rows: list[JobRow]) -> list[None]:
        await self._store.announce(rows)
        return [None] * len(rows)


async def _until_stopped(attempt: Attempt, task: asyncio.Future[Any]) -> None:
    """Wait until the task is done or the attempt has been stopped, which its deadline does too."""
    waits: list[asyncio.Future[Any]] = [task, attempt.stopped]
    if not (await asyncio.wait(waits, timeout=attempt.seconds_left, return_when=asyncio.FIRST_COMPLETED))[0]:
        attempt.stop(Reason.EXPIRED)


async def _unless_stopped(attempt: Attempt, step: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(step)
    await _until_stopped(attempt, task)
    if not task.cancel():
        task.result()


def _explain(row: JobRow, error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    log.error("Job %s failed with %s", row.id, without_message(error), extra={"job_id": row.id})
    return Failure(Code.RUNNER_FAILED, f"{type(error).__name__}: {error}")
