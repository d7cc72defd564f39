"""Models, pools, workers, and the process's own health."""

from dataclasses import asdict, replace

from fastapi.responses import PlainTextResponse

from stoker_api.auth.dependencies import Admin, AnyKey, KeyHolder, MetricsReader
from stoker_api.http.errors import documented
from stoker_api.models.fleet_view import FleetView
from stoker_api.models.tenant_catalogs import TenantCatalogs
from stoker_api.routes.dependencies import (
    CatalogsDep,
    FleetDep,
    FleetViewDep,
    HealthDep,
    MetricsDep,
    QueriesDep,
    TicketsDep,
)
from stoker_api.routes.router import Router
from stoker_schemas.base import quoted
from stoker_schemas.errors import Code, Failure
from stoker_schemas.fleet import Health, Model, ModelList, Pool, PoolList, Worker, WorkerList
from stoker_store.fleet import Fleet, WorkerRow
from stoker_store.postgres.tables import SCHEMA_REVISION

router = Router(tags=["fleet"], responses=documented())


@router.get("/v1/models")
async def list_models(caller: KeyHolder, catalogs: CatalogsDep, fleet_view: FleetViewDep) -> ModelList:
    """The configured models, in OpenAI's shape, with each one's task and limits."""
    await fleet_view.refresh()
    return ModelList(data=catalogs.of(caller.tenant).describe(for_admin=caller.admin))


@router.get("/v1/models/{name:path}", responses=documented(404))
async def get_model(caller: KeyHolder, catalogs: CatalogsDep, fleet_view: FleetViewDep, name: str) -> Model:
    """One model, by its name, an alias or its source."""
    for model in (await list_models(caller, catalogs, fleet_view)).data:
        if model.id == catalogs.of(caller.tenant).canonical(name):
            return model
    raise Failure(Code.MODEL_NOT_FOUND, f"There is no model {quoted(name)}.")


@router.get("/v1/pools")
async def list_pools(caller: AnyKey, fleet_view: FleetViewDep) -> PoolList:
    """Each model's queue and workers. Past 5,000 queued jobs, `queued` may be some seconds old."""
    await fleet_view.refresh()
    return PoolList(data=[fleet_view.pool(model, caller.admin) for model in fleet_view.pool_names(caller.tenant)])


@router.get("/v1/workers")
async def list_workers(caller: Admin, fleet_view: FleetViewDep) -> WorkerList:
    """Workers that have reported within one lease."""
    await fleet_view.refresh()
    return WorkerList(data=[_described(worker) for worker in fleet_view.workers])


@router.post("/v1/pools/{name:path}/pause", responses=documented(404))
async def pause_pool(
    caller: Admin, catalogs: CatalogsDep, fleet: FleetDep, fleet_view: FleetViewDep, name: str
) -> Pool:
    """None of its jobs starts until it is resumed. Running jobs finish, and submits are still accepted."""
    return await _set_paused(name, True, catalogs, fleet, fleet_view)


@router.post("/v1/pools/{name:path}/resume", responses=documented(404))
async def resume_pool(
    caller: Admin, catalogs: CatalogsDep, fleet: FleetDep, fleet_view: FleetViewDep, tickets: TicketsDep, name: str
) -> Pool:
    """Its jobs start again."""
    pool = await _set_paused(name, False, catalogs, fleet, fleet_view)
    tickets.send(pool.model, fleet_view.startable(pool.model))
    return pool


@router.post("/v1/workers/{worker_id}/drain", responses=documented(404))
async def drain_worker(caller: Admin, fleet: FleetDep, worker_id: str) -> Worker:
    """The worker claims no more, hands over what outlasts `drain_seconds`, and stays parked until it is resumed."""
    worker = await _find_worker(fleet, worker_id)
    await fleet.request_drain(worker.id)
    return _described(replace(worker, drain_requested=True))


@router.post("/v1/workers/{worker_id}/resume", responses=documented(404))
async def resume_worker(caller: Admin, fleet: FleetDep, worker_id: str) -> Worker:
    """A worker that was drained loads its model again, and serves under the same id."""
    worker = await _find_worker(fleet, worker_id)
    await fleet.withdraw_drain(worker.id)
    return _described(replace(worker, drain_requested=False))


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(caller: MetricsReader, metrics: MetricsDep) -> PlainTextResponse:
    """For Prometheus. Every replica reports the whole fleet."""
    return PlainTextResponse(await metrics.render(), media_type="text/plain; version=0.0.4")


@router.get("/healthz")
async def alive() -> Health:
    """The process is running."""
    return Health(status="ok")


@router.get("/readyz")
async def ready(queries: QueriesDep, health: HealthDep) -> Health:
    """Postgres takes writes, and its schema is at least as new as this release's.

    Trouble with Redis or the keeper makes the status `degraded`. That is still a 200, since jobs are still taken.
    """
    if (revision := await queries.schema_revision()) < SCHEMA_REVISION:
        message = f"The schema is at revision {revision}, and this release needs {SCHEMA_REVISION}."
        raise Failure(Code.SCHEMA_OUTDATED, f"{message} Run `stoker migrate`.")
    if problem := health.postgres_problem():
        raise Failure(Code.DATABASE_UNAVAILABLE, problem)
    problems = health.lesser_problems()
    return Health(status="degraded" if problems else "ok", problems=problems)


async def _set_paused(name: str, paused: bool, catalogs: TenantCatalogs, fleet: Fleet, fleet_view: FleetView) -> Pool:
    await fleet_view.refresh()
    if (model := catalogs.of(None).pool_name(name)) not in fleet_view.pool_names():
        raise Failure(Code.MODEL_NOT_FOUND, f"There is no pool {quoted(name)}.")
    await fleet.set_paused(model, paused)
    await fleet_view.refresh()
    return fleet_view.pool(model)


async def _find_worker(fleet: Fleet, worker_id: str) -> WorkerRow:
    for worker in await fleet.workers():
        if worker.id == worker_id:
            return worker
    raise Failure(Code.WORKER_NOT_FOUND, f"There is no worker {quoted(worker_id)}.")


def _described(worker: WorkerRow) -> Worker:
    fields = {name: value for name, value in asdict(worker).items() if name in Worker.model_fields}
    if worker.state == "sleeping" or (worker.drain_requested and not worker.running):
        fields["memory"] = []
    return Worker(**fields, parked=worker.drain_requested)
