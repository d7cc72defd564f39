"""The parts that a route can ask for, by the types of its parameters. `auth.dependencies` has the callers.

FastAPI resolves each one on every request, so the busiest routes take as few as they can.
"""

from collections.abc import Callable
from typing import Annotated

from fastapi import params
from starlette.requests import HTTPConnection

from stoker_api.auth.keys import KeyCache
from stoker_api.auth.signed_urls import UrlSigner
from stoker_api.dialects.response import ResponseFactory
from stoker_api.dialects.responses.service import ResponseService
from stoker_api.jobs.service import JobService
from stoker_api.models.control import Control
from stoker_api.models.fleet_view import FleetView
from stoker_api.models.health import HealthCheck
from stoker_api.models.metrics import Metrics
from stoker_api.models.tenant_catalogs import TenantCatalogs
from stoker_api.state import AppState
from stoker_api.streaming.follower import FollowerFactory
from stoker_api.streaming.long_poll import LongPoll
from stoker_api.streaming.sockets import OpenSockets
from stoker_api.streaming.websocket import SessionFactory
from stoker_api.workflows.service import WorkflowService
from stoker_schemas.config import Limits, Settings
from stoker_store.batches import Batches
from stoker_store.files.blobs import Blobs
from stoker_store.files.records import Files
from stoker_store.fleet import Fleet
from stoker_store.history import QueueHistory
from stoker_store.jobs.queries import Queries
from stoker_store.redis.tickets import Tickets
from stoker_store.tokens import Tokens
from stoker_store.worker_events import WorkerEvents


def _part(select: Callable[[AppState], object]) -> params.Depends:
    # Async, or FastAPI would run it in a thread.
    async def provide(connection: HTTPConnection) -> object:
        return select(connection.app.state.stoker)

    return params.Depends(provide)


SettingsDep = Annotated[Settings, _part(lambda state: state.settings)]
LimitsDep = Annotated[Limits, _part(lambda state: state.settings.limits)]
KeysDep = Annotated[KeyCache, _part(lambda state: state.keys)]
SignerDep = Annotated[UrlSigner, _part(lambda state: state.signer)]
FleetViewDep = Annotated[FleetView, _part(lambda state: state.fleet_view)]
CatalogsDep = Annotated[TenantCatalogs, _part(lambda state: state.catalogs)]
ControlDep = Annotated[Control, _part(lambda state: state.control)]
HealthDep = Annotated[HealthCheck, _part(lambda state: state.health)]
MetricsDep = Annotated[Metrics, _part(lambda state: state.metrics)]
JobsDep = Annotated[JobService, _part(lambda state: state.jobs)]
LongPollDep = Annotated[LongPoll, _part(lambda state: state.long_poll)]
SocketsDep = Annotated[OpenSockets, _part(lambda state: state.sockets)]
FollowDep = Annotated[FollowerFactory, _part(lambda state: state.follow)]
SessionDep = Annotated[SessionFactory, _part(lambda state: state.new_session)]
RespondDep = Annotated[ResponseFactory, _part(lambda state: state.respond)]
ResponsesDep = Annotated[ResponseService, _part(lambda state: state.responses)]
QueriesDep = Annotated[Queries, _part(lambda state: state.store.queries)]
BatchesDep = Annotated[Batches, _part(lambda state: state.store.batches)]
FilesDep = Annotated[Files, _part(lambda state: state.store.files)]
BlobsDep = Annotated[Blobs, _part(lambda state: state.store.files.blobs)]
TicketsDep = Annotated[Tickets, _part(lambda state: state.store.tickets)]
TokensDep = Annotated[Tokens, _part(lambda state: state.store.tokens)]
FleetDep = Annotated[Fleet, _part(lambda state: state.store.fleet)]
HistoryDep = Annotated[QueueHistory, _part(lambda state: state.store.history)]
WorkerEventsDep = Annotated[WorkerEvents, _part(lambda state: state.store.worker_events)]
WorkflowsDep = Annotated[WorkflowService, _part(lambda state: state.workflows)]
