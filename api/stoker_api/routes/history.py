"""What the queues and the workers have done lately."""

from typing import Annotated

from fastapi import Query

from stoker_api.auth.dependencies import Admin, KeyHolder
from stoker_api.http.errors import documented
from stoker_api.routes.dependencies import CatalogsDep, HistoryDep, WorkerEventsDep
from stoker_api.routes.router import Router
from stoker_schemas.base import Label
from stoker_schemas.errors import Code, refused
from stoker_schemas.history import History, HistoryQuery, WorkerEventList
from stoker_store.worker_events import EVENTS_KEPT

router = Router(prefix="/v1/history", tags=["fleet"], responses=documented())


@router.get("")
async def get_history(
    caller: KeyHolder, history: HistoryDep, catalogs: CatalogsDep, query: Annotated[HistoryQuery, Query()]
) -> History:
    """The tenant's queue depth, waits, throughput, failures and cache hits, for up to a day."""
    tenant = query.tenant or (None if query.all_tenants else caller.tenant)
    if tenant != caller.tenant and not caller.admin:
        place = "tenant" if tenant else "all_tenants"
        raise refused(place, "Needs a key with role admin.", Code.FORBIDDEN)
    model = query.model and catalogs.of(tenant).pool_name(query.model)
    return await history.read(reader=caller.tenant, minutes=query.minutes, tenant=tenant, model=model)


@router.get("/workers")
async def list_worker_events(
    caller: Admin,
    events: WorkerEventsDep,
    catalogs: CatalogsDep,
    model: Label | None = None,
    limit: Annotated[int, Query(ge=1, le=EVENTS_KEPT)] = 100,
) -> WorkerEventList:
    """Workers starting, failing, being evicted and stopping, newest first."""
    return WorkerEventList(data=await events.newest(limit, model and catalogs.of(None).pool_name(model)))
