"""The console's static files. They need no key, and all that they show comes from the public API."""

from pathlib import Path

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles

from stoker_api.routes.router import Router

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "media-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}

router = Router(include_in_schema=False)
_files = StaticFiles(directory=Path(__file__).parents[1] / "console")


@router.get("/")
async def root() -> Response:
    return RedirectResponse("console")


@router.get("/console")
async def console_page(request: Request) -> Response:
    return await _served(request, "index.html")


@router.get("/console/{path:path}")
async def console_file(request: Request, path: str) -> Response:
    # The page's links are relative, and lead right only from its own address.
    return RedirectResponse("../console") if path in ("", "index.html") else await _served(request, path)


async def _served(request: Request, path: str) -> Response:
    response = await _files.get_response(path, request.scope)
    response.headers.update(_HEADERS)
    return response
