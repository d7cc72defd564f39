"""Starts each pass when it has work, no more often than its interval, and never beside itself."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from stoker_api.auth.signed_urls import UrlSigner
from stoker_api.keeper.batching import BATCH
from stoker_api.keeper.expiry import Expiry
from stoker_api.keeper.grace import Grace
from stoker_api.keeper.preemption import Preemption
from stoker_api.keeper.rescue import Rescue
from stoker_api.keeper.retention import Retention
from stoker_api.keeper.sampling import SAMPLE_SECONDS, Sampling
from stoker_api.keeper.tickets import TicketTopUp
from stoker_api.keeper.unconfigured import UnconfiguredModels
from stoker_api.keeper.unservable import UnservableJobs
from stoker_api.keeper.webhooks import Webhooks
from stoker_schemas.batches import Batch
from stoker_schemas.codec import Json
from stoker_schemas.config import Settings
from stoker_schemas.workflows import event_of
from stoker_store.jobs.deliveries import Deliveries
from stoker_store.replicas import Replicas, Work
from stoker_store.runtime.loops import Repeated, Tasks
from stoker_store.store import Store

_FINISH_SECONDS = 1.5


@dataclass
class _Pass:
    name: str
    run: Callable[[Work], Awaitable[object]]
    has_work: Callable[[Work], object] = lambda _: True
    interval: float = 0
    interruptible: bool = True

    def __post_init__(self) -> None:
        self.step = Repeated(f"The keeper's {self.name} pass")
        self.task: asyncio.Task[None] | None = None
        self.due_at = 0.0


class Passes:
    def __init__(self, store: Store, settings: Settings, replicas: Replicas, grace: Grace) -> None:
        self._tasks = Tasks()
        self._passes = _passes(store, settings, replicas, grace, self._tasks)

    def start_due(self, work: Work) -> None:
        now = time.monotonic()
        for one in self._passes:
            if one.task and not one.task.done():
                continue
            if not one.has_work(work):
                one.step.reset()
            elif now >= one.due_at:
                one.due_at = now + one.interval
                one.task = self._tasks.start(one.step.run(partial(one.run, work)))

    def cancel(self) -> None:
        """For a replica that does not lead."""
        for one in self._passes:
            one.step.reset()
            if one.task and one.interruptible:
                one.task.cancel()

    async def stop(self) -> None:
        self.cancel()
        if unfinished := [one.task for one in self._passes if one.task]:
            await asyncio.wait(unfinished, timeout=_FINISH_SECONDS)
        await self._tasks.stop()

    def steps(self) -> dict[str, Repeated]:
        return {one.name: one.step for one in self._passes}


def _passes(store: Store, settings: Settings, replicas: Replicas, grace: Grace, tasks: Tasks) -> list[_Pass]:
    # A little short, so that a survey that comes early does not put a pass off until the next.
    tick = 0.9 * settings.tick_seconds
    rescue = Rescue(store, settings)
    preemption = Preemption(store, replicas)
    unconfigured = UnconfiguredModels(store, settings, replicas)
    signer = UrlSigner(store.files, settings)
    webhooks = Webhooks(store.deliveries, settings, signer, tasks)
    retention = Retention(store)
    sampling = Sampling(store)

    async def batch_event(batch_id: str) -> Json:
        batch = Batch.model_validate((await store.batches.find(None, batch_id)).to_json())
        return {"batch_id": batch_id, "type": f"batch.{batch.status}", "data": batch.model_dump()}

    async def workflow_event(workflow_id: str) -> Json:
        return event_of(await store.workflows.to_json(await store.workflows.find(None, workflow_id)))

    def webhooks_of(table: str, event: Callable[[str], Awaitable[Json]]) -> Webhooks:
        deliveries = Deliveries(store.database, store.transitions.large_values, table)
        return Webhooks(deliveries, settings, signer, tasks, event_of=event)

    of_batches = webhooks_of("batches", batch_event)
    of_workflows = webhooks_of("workflows", workflow_event)

    async def forget_the_dead(_: Work) -> None:
        await store.fleet.forget_dead_workers()
        await store.fleet.forget_old_prefixes()
        await store.worker_events.forget_old()
        await store.history.forget_old()
        await replicas.forget_dead()
        while await store.tokens.forget_expired(BATCH) == BATCH:
            await asyncio.sleep(0.02)

    return [
        _Pass(
            name="rescue",
            has_work=lambda work: work.leases_lapsed,
            run=lambda _: rescue.rescue_lapsed(grace.cutoff),
            # Jobs that were revoked and not settled would wait for another lease.
            interruptible=False,
        ),
        _Pass(
            name="dead loaders",
            has_work=lambda work: work.loaders_died,
            run=lambda _: rescue.report_dead_loaders(grace.cutoff),
            interval=tick,
            interruptible=False,
        ),
        _Pass(
            name="lost workers",
            has_work=lambda work: work.workers_lost,
            run=lambda _: store.worker_events.record_losses(grace.cutoff),
            interval=tick,
        ),
        _Pass(
            name="preemption",
            has_work=_contested_models,
            run=lambda work: preemption.run(_contested_models(work), grace.cutoff),
        ),
        _Pass(
            name="expiry",
            has_work=lambda work: work.deadlines_passed,
            run=lambda _: Expiry(store).run(),
        ),
        _Pass(
            name="tickets",
            has_work=lambda work: work.queued_models,
            run=lambda work: TicketTopUp(store).run(work.queued_models),
            interval=tick,
        ),
        _Pass(
            name="unservable jobs",
            has_work=lambda work: set(work.failing_models) & {*work.queued_models, *work.served_models},
            run=lambda _: UnservableJobs(store, settings).run(),
            interval=tick,
        ),
        _Pass(
            name="unconfigured models",
            has_work=lambda work: work.removed_models or work.queued_models - settings.models.keys(),
            run=lambda work: unconfigured.run(work.queued_models, grace.cutoff),
            interval=tick,
        ),
        _Pass(name="webhooks", has_work=lambda work: work.webhooks_due, run=lambda _: webhooks.deliver_due()),
        _Pass(
            name="webhooks of batches",
            has_work=lambda work: work.batch_webhooks_due,
            run=lambda _: of_batches.deliver_due(),
        ),
        _Pass(
            name="webhooks of workflows",
            has_work=lambda work: work.workflow_webhooks_due,
            run=lambda _: of_workflows.deliver_due(),
        ),
        _Pass(
            name="history",
            run=sampling.run,
            interval=SAMPLE_SECONDS * min(1, settings.tick_seconds),
        ),
        _Pass(name="retention", run=lambda _: retention.run(), interval=12 * tick),
        _Pass(name="room in Redis", run=lambda _: store.events.make_room(), interval=5 * tick),
        _Pass(name="forgetting", run=forget_the_dead, interval=60),
    ]


def _contested_models(work: Work) -> set[str]:
    return set(work.queued_models) & set(work.running_models)
