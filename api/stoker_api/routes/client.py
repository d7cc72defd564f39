"""The JavaScript client's modules. They hold no secret, so any page may import them with no key."""

from pathlib import Path

from fastapi import Request, Response
from fastapi.staticfiles import StaticFiles

from stoker_api.routes.router import Router

_HEADERS = {
    "Access-Control-Allow-Origin": "*",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}

router = Router(include_in_schema=False)
_files = StaticFiles(directory=Path(__file__).parents[1] / "client")


@router.get("/v1/client/{name}.js")
async def client_module(request: Request, name: str) -> Response:
    response = await _files.get_response(f"{name}.js", request.scope)
    response.headers.update(_HEADERS)
    return response
