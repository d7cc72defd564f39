"""Models, pools, workers, and the process's own health."""

from dataclasses import asdict, replace

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse

from stoker_api.auth.dependencies import Admin, AnyKey, Asking, Observing
from stoker_api.http.errors import documented
from stoker_api.models import metrics
from stoker_api.state import Service
from stoker_schemas.base import quoted
from stoker_schemas.errors import Code, Failure
from stoker_schemas.fleet import Health, Model, ModelList, PoolList, Worker, WorkerList
from stoker_store.fleet import WorkerRow
from stoker_store.postgres.tables import SCHEMA_REVISION

router = APIRouter(tags=["fleet"], responses=documented())


@router.get("/v1/models")
async def list_models(caller: Asking) -> ModelList:
    """The configured models, in OpenAI's shape, with each one's task and limits."""
    await caller.desk.fleet_view.refresh()
    return ModelList(data=caller.catalog.describe())


@router.get("/v1/models/{name:path}", responses=documented(404))
async def get_model(caller: Asking, name: str) -> Model:
    """One model, by its name, an alias or its source."""
    for model in (await list_models(caller)).data:
        if model.id == caller.catalog.canonical(name):
            return model
    raise Failure(Code.MODEL_NOT_FOUND, f"There is no model {quoted(name)}.")


@router.get("/v1/pools")
async def list_pools(caller: AnyKey) -> PoolList:
    """Each model's queue and workers. Past 5,000 queued jobs, `queued` may be some seconds old."""
    await caller.desk.fleet_view.refresh()
    return PoolList(
        data=[caller.desk.fleet_view.pool(model) for model in caller.service.settings.models_of(caller.tenant)]
    )


@router.get("/v1/workers")
async def list_workers(caller: Admin) -> WorkerList:
    """Workers that have reported within one lease."""
    await caller.desk.fleet_view.refresh()
    return WorkerList(data=[_shown(worker) for worker in caller.desk.fleet_view.workers])


@router.post("/v1/workers/{worker_id}/drain", responses=documented(404))
async def drain_worker(caller: Admin, worker_id: str) -> Worker:
    """The worker claims no more, hands over what outlasts `drain_seconds`, and stays parked until it is stopped."""
    fleet = caller.desk.store.fleet
    for worker in await fleet.workers():
        if worker.id == worker_id:
            await fleet.request_drain(worker.id)
            return _shown(replace(worker, drain_requested=True))
    raise Failure(Code.WORKER_NOT_FOUND, f"There is no worker {quoted(worker_id)}.")


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(caller: Observing) -> PlainTextResponse:
    """For Prometheus. Every replica reports the whole fleet."""
    return PlainTextResponse(await metrics.render(caller.service), media_type="text/plain; version=0.0.4")


@router.get("/healthz")
async def alive() -> Health:
    """The process is running."""
    return Health(status="ok")


@router.get("/readyz")
async def ready(request: Request) -> Health:
    """Postgres answers, and its schema is at least as new as this release's. Redis is not needed."""
    service: Service = request.app.state.service
    if (revision := await service.store.queries.schema_revision()) < SCHEMA_REVISION:
        message = f"The schema is at revision {revision}, and this release needs {SCHEMA_REVISION}."
        raise Failure(Code.SCHEMA_OUTDATED, f"{message} Run `stoker migrate`.")
    return Health(status="ok")


def _shown(worker: WorkerRow) -> Worker:
    fields = {name: value for name, value in asdict(worker).items() if name in Worker.model_fields}
    return Worker(**fields, parked=worker.drain_requested)
