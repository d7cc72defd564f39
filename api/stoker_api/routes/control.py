"""Changes of models and tenants at run time. Each reaches every replica and worker within two seconds."""

from typing import Annotated, Any, Literal

from fastapi import Body, Header

from stoker_api.auth.dependencies import Admin
from stoker_api.http.bodies import JsonRoute
from stoker_api.http.errors import documented
from stoker_api.models.fleet_view import FleetView
from stoker_api.models.tenant_catalogs import TenantCatalogs
from stoker_api.routes.dependencies import CatalogsDep, ControlDep, FleetViewDep, KeysDep, SettingsDep
from stoker_api.routes.router import Router
from stoker_schemas.access import Tenant, TenantList
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_schemas.fleet import Model, RemovedModel

# A name is matched as a path, so that one with a slash, such as a model's source, is told what is wrong with it.
router = Router(prefix="/v1", tags=["control"], route_class=JsonRoute, responses=documented(404, 413))

_MODEL = {"source": "HuggingFaceTB/SmolLM2-360M-Instruct", "min_workers": 0, "engine": {"max_model_len": 4096}}
ModelTable = Annotated[dict[str, Any], Body(examples=[_MODEL])]
ModelPatch = Annotated[dict[str, Any], Body(examples=[{"max_workers": 2, "adapters": {"old": None}}])]
OnlyIfNew = Annotated[Literal["*"] | None, Header(description="Refuse to replace a model that has this name.")]
TenantPatch = Annotated[dict[str, Any], Body(examples=[{"max_running": 8, "max_queued": None}])]


@router.put("/models/{name:path}", responses=documented(412))
async def put_model(
    caller: Admin,
    control: ControlDep,
    catalogs: CatalogsDep,
    name: str,
    table: ModelTable,
    if_none_match: OnlyIfNew = None,
) -> Model:
    """Add a model, or replace its settings. The body is its table of the config file, as JSON.

    An alias that another model has moves to this one. Settings that load code stay as the file has them.
    """
    await control.put_model(name, table, only_if_new=bool(if_none_match))
    return _model(catalogs, name)


@router.patch("/models/{name:path}")
async def patch_model(caller: Admin, control: ControlDep, catalogs: CatalogsDep, name: str, patch: ModelPatch) -> Model:
    """Change some of a model's settings. Null unsets one. `engine` and `adapters` change key by key."""
    await control.patch_model(name, patch)
    return _model(catalogs, name)


@router.delete("/models/{name:path}")
async def remove_model(caller: Admin, control: ControlDep, name: str) -> RemovedModel:
    """It takes no new jobs. Its workers finish those that it has."""
    await control.remove_model(name)
    return RemovedModel(id=name)


@router.post("/models/{name:path}/reset")
async def reset_model(caller: Admin, control: ControlDep, catalogs: CatalogsDep, name: str) -> Model:
    """Undo every change of a model that is in the config file, its removal too."""
    await control.reset_model(name)
    return _model(catalogs, name)


@router.get("/tenants")
async def list_tenants(caller: Admin, keys: KeysDep, fleet_view: FleetViewDep, settings: SettingsDep) -> TenantList:
    """Those that have a key, a setting or unfinished jobs, with their limits."""
    await keys.refresh()
    await fleet_view.refresh()
    names = sorted(keys.tenants() | settings.tenants.keys() | fleet_view.tenants())
    return TenantList(data=[_tenant(name, settings, fleet_view) for name in names])


@router.put("/tenants/{name:path}")
async def put_tenant(
    caller: Admin, control: ControlDep, fleet_view: FleetViewDep, settings: SettingsDep, name: str, table: TenantPatch
) -> Tenant:
    """Set a tenant's limits, in place of any earlier change. Null lifts one, and the rest follow the config file."""
    await control.change_tenant(name, table, keep_earlier=False)
    return _tenant(name, settings, fleet_view)


@router.patch("/tenants/{name:path}")
async def patch_tenant(
    caller: Admin, control: ControlDep, fleet_view: FleetViewDep, settings: SettingsDep, name: str, patch: TenantPatch
) -> Tenant:
    """As `PUT`, but earlier changes of its other limits stay."""
    await control.change_tenant(name, patch, keep_earlier=True)
    return _tenant(name, settings, fleet_view)


def _model(catalogs: TenantCatalogs, name: str) -> Model:
    if not (catalog := catalogs.of(None)).has(name):
        raise Failure(Code.MODEL_NOT_FOUND, f"Model {name!r} was removed by another request meanwhile.")
    return catalog.describe_one(name, for_admin=True)


def _tenant(name: str, settings: Settings, fleet_view: FleetView) -> Tenant:
    config = settings.tenant(name)
    return Tenant(
        name=name,
        **config.model_dump(include=set(Tenant.model_fields)),
        has_webhook_secret=config.webhook_secret is not None,
        changed=list(fleet_view.config.changes.tenants.get(name, ())),
        queued=fleet_view.queued_by(name),
        running=fleet_view.running_by(name),
    )
