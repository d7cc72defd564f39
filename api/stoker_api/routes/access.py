"""Browser tokens and usage."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import Body, Query

from stoker_api.auth.dependencies import KeyHolder
from stoker_api.http.bodies import JsonRoute
from stoker_api.http.errors import documented
from stoker_api.routes.dependencies import CatalogsDep, FilesDep, JobsDep, KeysDep, QueriesDep
from stoker_api.routes.router import Router
from stoker_schemas.access import BrowserToken, TokenRequest, UsageList
from stoker_schemas.base import quoted
from stoker_schemas.errors import Code, refused
from stoker_schemas.requests import UsageQuery

router = Router(prefix="/v1", tags=["access"], route_class=JsonRoute)


@router.post("/tokens", responses=documented(404, 413))
async def create_token(
    caller: KeyHolder,
    jobs: JobsDep,
    keys: KeysDep,
    files: FilesDep,
    catalogs: CatalogsDep,
    request: Annotated[TokenRequest, Body(examples=[{"scopes": ["upload"]}])],
) -> BrowserToken:
    """A short-lived token that a web page may hold. It ends early if the key that made it is revoked."""
    for job_id in request.job_ids:
        await jobs.find(caller.tenant, job_id)
    for index, file_id in enumerate(request.file_ids):
        await files.find(caller.tenant, file_id, f"file_ids.{index}")
    catalog = catalogs.of(caller.tenant)
    for index, model in enumerate(request.models):
        if not catalog.has(catalog.canonical(model)):
            place = f"models.{index}"
            raise refused(place, f"There is no model {quoted(model)}.", Code.MODEL_NOT_FOUND)
    token, expires = keys.issue_token(caller.key, request)
    return BrowserToken(token=token, expires_at=datetime.fromtimestamp(expires, UTC))


@router.get("/me", include_in_schema=False)
async def get_caller(caller: KeyHolder) -> dict[str, str]:
    """Whose key this is, for the console."""
    return {"tenant": caller.tenant, "role": caller.key.role}


@router.get("/usage", responses=documented())
async def get_usage(
    caller: KeyHolder,
    queries: QueriesDep,
    query: Annotated[UsageQuery, Query()],
) -> UsageList:
    """The tenant's work by day and model, newest first. It stays after the jobs have gone."""
    if query.all_tenants and not caller.admin:
        raise refused("all_tenants", "Needs a key with role admin.", Code.FORBIDDEN)
    return UsageList(data=await queries.usage(None if query.all_tenants else caller.tenant, query.days))
