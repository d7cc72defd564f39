"""Puts the routes together."""

import contextlib
import warnings
from collections.abc import AsyncIterator

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from pydantic.warnings import UnsupportedFieldAttributeWarning

from stoker_api.auth.middleware import PUBLIC, AuthMiddleware
from stoker_api.http import errors
from stoker_api.http.metering import MeteringMiddleware
from stoker_api.http.prefix import PrefixMiddleware
from stoker_api.openapi import complete_document
from stoker_api.routes import (
    access,
    anthropic,
    batches,
    client,
    console,
    control,
    files,
    fleet,
    history,
    jobs,
    kinds,
    openai,
    responses,
    sockets,
    sse,
    tgi,
    tokenize,
    transcripts,
    workflows,
)
from stoker_api.state import AppState
from stoker_schemas import __version__
from stoker_schemas.config import Settings
from stoker_store.postgres.database import DatabaseUnavailable

_DESCRIPTION = """Submit an inference job, then poll it, follow its events or cancel it.

Every error is `{"error": {"code", "message", "param", "type"}}`. 429 and 503 carry `Retry-After`."""


def create_app(settings: Settings) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        state = app.state.stoker = AppState(settings)
        # For `auth` and `http`, which know nothing of the rest.
        app.state.authenticator = state.authenticator
        app.state.limits = settings.limits
        app.state.tenant_config = settings.tenant
        app.state.memory = state.memory
        # The first request must see what was changed at run time.
        with contextlib.suppress(DatabaseUnavailable):
            await state.fleet_view.refresh()
        state.start()
        yield
        await state.stop()

    # FastAPI hides this while it builds validators, but ours are built later, on first use.
    warnings.simplefilter("ignore", UnsupportedFieldAttributeWarning)
    app = FastAPI(
        title="Stoker",
        version=__version__,
        description=_DESCRIPTION,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
    )
    for module in (
        jobs,
        sse,
        sockets,
        files,
        transcripts,
        tokenize,
        access,
        fleet,
        history,
        control,
        kinds,
        batches,
        workflows,
        openai,
        responses,
        anthropic,
        tgi,
        console,
        client,
    ):
        # `include_router` would build each route a second time, which takes 0.3 s in all.
        app.router.routes += module.router.routes
    errors.install(app)
    app.add_middleware(MeteringMiddleware)
    app.add_middleware(AuthMiddleware)
    if settings.cors_origins:
        exposed = ["Location", "Retry-After", "X-Job-Id"]
        app.add_middleware(
            CORSMiddleware, settings.cors_origins, allow_methods=["*"], allow_headers=["*"], expose_headers=exposed
        )
    complete_document(app, public_paths=PUBLIC, path_prefix=settings.path_prefix)
    app.add_middleware(PrefixMiddleware, settings.path_prefix, [getattr(route, "path", "") for route in app.routes])
    return app
