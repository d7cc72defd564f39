"""The tokens of a text."""

from fastapi import Response

from stoker_api.auth.dependencies import KeyHolder
from stoker_api.http.bodies import JsonRoute, json_response
from stoker_api.http.errors import documented
from stoker_api.http.turns import offload
from stoker_api.models.tokenize import tokenized
from stoker_api.routes.dependencies import CatalogsDep
from stoker_api.routes.router import Router
from stoker_schemas.tokenize import Tokenized, TokenizeRequest

router = Router(prefix="/v1", tags=["models"], route_class=JsonRoute)


@router.post("/tokenize", response_model=Tokenized, responses=documented(404, 413))
async def tokenize(caller: KeyHolder, catalogs: CatalogsDep, request: TokenizeRequest) -> Response:
    """The tokens that a job with this prompt would have. Needs no worker, once one has loaded the model."""
    return await offload(json_response, await tokenized(catalogs.of(caller.tenant), request))
