"""Builds the parts of one API process, gives each what it uses, and starts their background work."""

from functools import partial

from stoker_api.auth.authenticator import Authenticator
from stoker_api.auth.keys import KeyCache
from stoker_api.auth.signed_urls import UrlSigner
from stoker_api.batches.parse import LineParser
from stoker_api.batches.results import ResultWriter
from stoker_api.batches.scheduler import BatchScheduler
from stoker_api.batches.steps import BatchSteps
from stoker_api.batches.submit import LineSubmitter
from stoker_api.dialects.lookups import Lookups
from stoker_api.dialects.response import DialectResponse, ResponseFactory
from stoker_api.dialects.responses.service import ResponseService
from stoker_api.dialects.retries import Retries
from stoker_api.http.memory import MemoryBudget
from stoker_api.jobs.admission import Admission
from stoker_api.jobs.prepare import Preparer
from stoker_api.jobs.queue_position import QueuePositions
from stoker_api.jobs.service import JobService
from stoker_api.jobs.submit import Submitter
from stoker_api.keeper.thread import KeeperThread
from stoker_api.models.control import Control
from stoker_api.models.fleet_view import FleetView
from stoker_api.models.health import HealthCheck
from stoker_api.models.metrics import Metrics
from stoker_api.models.tenant_catalogs import TenantCatalogs
from stoker_api.streaming.follower import Follower, FollowerFactory
from stoker_api.streaming.hub import Hub
from stoker_api.streaming.large_entries import LargeEntries
from stoker_api.streaming.long_poll import LongPoll
from stoker_api.streaming.sockets import OpenSockets
from stoker_api.streaming.status_feed import StatusFeed
from stoker_api.streaming.websocket import SessionFactory, SocketSession
from stoker_api.workflows.accept import Acceptor
from stoker_api.workflows.dependencies import Services
from stoker_api.workflows.other_replicas import OtherReplicas
from stoker_api.workflows.release import Releaser
from stoker_api.workflows.scheduler import WorkflowScheduler
from stoker_api.workflows.service import WorkflowService
from stoker_schemas.config import Settings
from stoker_store.redis.throttle import Throttle
from stoker_store.replicas import Survey
from stoker_store.runtime.loops import Tasks, every
from stoker_store.store import Store

PING_SECONDS = 10
# Only for the calls that a replica parked before it stopped.
_ABANDONED_CALLS_SECONDS = 10


class AppState:
    """No part is given this. Routes get single parts of it, from `routes.dependencies`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = store = Store(settings)
        self._tasks = Tasks()
        self.memory = MemoryBudget(settings.limits.max_memory_bytes)

        self.signer = UrlSigner(store.files, settings)
        self.keys = KeyCache(store.keys, store.files, settings)
        throttle = Throttle(store.redis, settings)
        self.authenticator = Authenticator(self.keys, self.signer, throttle, store.tokens, settings)

        self.fleet_view = FleetView(store, settings)
        self.catalogs = TenantCatalogs(settings, self.fleet_view, store.fleet)
        self.control = Control(store.config_changes, store.fleet, self.fleet_view)

        positions = QueuePositions(store.queries, self.fleet_view, settings)
        self.jobs = JobService(store=store, positions=positions, signer=self.signer, tasks=self._tasks)
        self._admission = Admission(self.fleet_view, settings)
        self._submitter = Submitter(
            store=store, settings=settings, catalogs=self.catalogs, admission=self._admission, tasks=self._tasks
        )

        self._hub = Hub(store.events, store.queries)
        self.sockets = OpenSockets(self._hub, self.keys, settings)
        self.long_poll = LongPoll(
            jobs=self.jobs,
            submitter=self._submitter,
            hub=self._hub,
            sockets=self.sockets,
            signer=self.signer,
            limits=settings.limits,
        )
        self.follow: FollowerFactory = partial(
            Follower,
            hub=self._hub,
            outlines=store.outlines,
            large_entries=LargeEntries(store, self.signer),
            events=store.events,
            positions=positions,
            signer=self.signer,
        )
        self.new_session: SessionFactory = partial(
            SocketSession,
            authenticator=self.authenticator,
            jobs=self.jobs,
            follow=self.follow,
            status_feed=StatusFeed(self._hub, self.fleet_view),
            limits=settings.limits,
        )

        preparer = Preparer(store, settings, self.catalogs)
        services = Services(
            store=store,
            jobs=self.jobs,
            submitter=self._submitter,
            memory=self.memory,
            other_replicas=OtherReplicas(store, settings),
            settings=settings,
        )
        self._workflow_scheduler = scheduler = WorkflowScheduler(services, Releaser(services, preparer, self._tasks))
        self._submitter.on_waiting = scheduler.wake
        self.workflows = WorkflowService(
            store.workflows, Acceptor(store, settings, preparer), self._hub, scheduler.wake
        )

        self._lookups = Lookups(store.files.blobs, self.fleet_view)
        self._retries = Retries(
            parked=store.parked_calls, jobs=self.jobs, grace_seconds=settings.retry_grace_seconds, tasks=self._tasks
        )
        self.respond: ResponseFactory = partial(
            DialectResponse,
            authenticator=self.authenticator,
            submitter=self._submitter,
            jobs=self.jobs,
            sockets=self.sockets,
            follow=self.follow,
            lookups=self._lookups,
            retries=self._retries,
            keepalive_seconds=settings.keepalive_seconds,
        )
        self.responses = ResponseService(
            submitter=self._submitter, jobs=self.jobs, follow=self.follow, sockets=self.sockets, limits=settings.limits
        )

        self._keeper = KeeperThread(settings)
        self.health = HealthCheck(
            keeper=self._keeper.status, fleet_view=self.fleet_view, redis=store.redis, settings=settings
        )
        self.metrics = Metrics(
            health=self.health,
            fleet_view=self.fleet_view,
            fleet=store.fleet,
            files=store.files,
            redis=store.redis,
            sockets=self.sockets,
        )

    def start(self) -> None:
        tick = self.settings.tick_seconds
        self._tasks.start(self._hub.listen())
        self._tasks.start(every(PING_SECONDS, self._hub.ping))
        self._tasks.start(every(tick, self._hub.check_postgres))
        self._tasks.start(every(tick, self.fleet_view.refresh))
        self._tasks.start(every(tick, self.fleet_view.count_long_backlog))
        self._tasks.start(every(tick, self._check_keys))
        self._tasks.start(every(_ABANDONED_CALLS_SECONDS, self._retries.cancel_abandoned))
        self._tasks.start(every(tick, self.health.log_changes))
        batch_scheduler = self._batch_scheduler()
        self._tasks.start(batch_scheduler.run())
        self._tasks.start(self._workflow_scheduler.run())

        def wake_schedulers(survey: Survey) -> None:
            if survey.batches_due:
                batch_scheduler.wake()
            if survey.waits_due:
                self._workflow_scheduler.wake()

        self._keeper.start(on_due=wake_schedulers)

    def close_streams(self) -> None:
        self._hub.close()

    async def stop(self) -> None:
        await self._keeper.stop()
        await self.jobs.finish_background_cancels()
        await self._tasks.stop()
        await self.store.close()

    async def _check_keys(self) -> None:
        await self.keys.refresh()
        self.sockets.close_revoked()

    def _batch_scheduler(self) -> BatchScheduler:
        batches, files, settings = self.store.batches, self.store.files, self.settings
        parser = LineParser(files, files.blobs, settings.limits)
        results = ResultWriter(
            batches=batches,
            parser=parser,
            files=files,
            signer=self.signer,
            lookups=self._lookups,
            retention_seconds=settings.retention_seconds,
        )
        steps = BatchSteps(
            batches=batches,
            parser=parser,
            submitter=LineSubmitter(
                batches=batches, parser=parser, submitter=self._submitter, admission=self._admission
            ),
            results=results,
            blobs=files.blobs,
            jobs=self.jobs,
            tick_seconds=settings.tick_seconds,
        )
        return BatchScheduler(batches=batches, steps=steps, files=files, tick_seconds=settings.tick_seconds)
