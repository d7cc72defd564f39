"""Text Generation Inference's routes: at the root for the default text model, and under `/tgi/{model}` for any."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response

from stoker_api import build
from stoker_api.auth.dependencies import KeyHolder
from stoker_api.dialects.identity import DialectRoute
from stoker_api.dialects.openai.chat import Chat
from stoker_api.dialects.tgi import Generate
from stoker_api.http.bodies import json_response
from stoker_api.http.errors import documented_for_tgi
from stoker_api.models.tokenize import tokenized
from stoker_api.routes.dependencies import CatalogsDep, FleetViewDep, RespondDep, SettingsDep
from stoker_api.routes.router import Router
from stoker_schemas import __version__
from stoker_schemas.errors import Code, Failure, validated
from stoker_schemas.generation import KIND, MAX_SEQUENCES
from stoker_schemas.openai import ChatRequest
from stoker_schemas.text import MAX_STOPS
from stoker_schemas.tgi import TgiInfo, TgiRequest
from stoker_schemas.tokenize import TokenizeRequest

_ANSWER = {"description": "TGI's answer.", "content": {"application/json": {}, "text/event-stream": {}}}

_routes = APIRouter(route_class=DialectRoute, responses={200: _ANSWER, **documented_for_tgi()})


async def _named_model(request: Request) -> str | None:
    return request.path_params.get("model")


ModelName = Annotated[str | None, Depends(_named_model)]


@_routes.post("/")
async def tgi_either(caller: KeyHolder, respond: RespondDep, model: ModelName, request: TgiRequest) -> Response:
    """As `/generate_stream` if `stream` is true, and otherwise as `/generate`, in a list of one."""
    return respond(caller, Generate(request, model, request.stream, in_list=True))


@_routes.post("/generate")
async def tgi_generate(caller: KeyHolder, respond: RespondDep, model: ModelName, request: TgiRequest) -> Response:
    """A `generation` job."""
    return respond(caller, Generate(request, model, stream=False))


@_routes.post("/generate_stream")
async def tgi_generate_stream(
    caller: KeyHolder, respond: RespondDep, model: ModelName, request: TgiRequest
) -> Response:
    """A `generation` job, with one event for each token."""
    return respond(caller, Generate(request, model, stream=True))


@_routes.post("/tokenize")
async def tgi_tokenize(caller: KeyHolder, catalogs: CatalogsDep, model: ModelName, request: TgiRequest) -> Response:
    """The tokens of `inputs`, each with its place in characters."""
    if not request.inputs:
        return json_response([])
    catalog = catalogs.of(caller.tenant)
    native = validated(TokenizeRequest, {"model": catalog.resolve(KIND.name, model), "prompt": request.inputs})
    tokens = (await tokenized(catalog, native))["tokens"][-max(0, request.parameters.truncate or 0) :]
    return json_response([{name: token[name] for name in ("id", "text", "start", "stop")} for token in tokens])


@_routes.get("/info")
async def tgi_info(caller: KeyHolder, catalogs: CatalogsDep, settings: SettingsDep, model: ModelName) -> TgiInfo:
    """The model and its limits, once a worker has loaded it."""
    catalog = catalogs.of(caller.tenant)
    name = catalog.resolve(KIND.name, model)
    config = settings.models[name]
    known, limits = await catalog.loaded(name)
    longest_input = limits.context_length and limits.context_length - 1
    return TgiInfo(
        model_id=known.source,
        model_sha=known.revision,
        model_dtype=limits.dtype,
        model_device_type=limits.device,
        model_pipeline_tag="image-text-to-text" if limits.max_images else "text-generation",
        max_best_of=MAX_SEQUENCES,
        max_concurrent_requests=config.slots * max(1, config.max_workers),
        max_input_length=longest_input,
        max_input_tokens=longest_input,
        max_total_tokens=limits.context_length,
        max_batch_total_tokens=limits.kv_cache_tokens,
        max_stop_sequences=MAX_STOPS,
        version=__version__,
        sha=await asyncio.to_thread(build.commit),
        docker_label=build.docker_label(),
    )


@_routes.get("/health", response_class=Response, responses={200: {"description": "Healthy. There is no body."}})
async def tgi_health(fleet_view: FleetViewDep, settings: SettingsDep, model: ModelName) -> Response:
    """200 if the model has a warm worker, or is meant to have none until a job comes."""
    await fleet_view.refresh()
    # This route needs no key, so it does not list the models as a refusal would.
    texts = {name: config for name, config in settings.models.items() if config.task == KIND.task}
    name = next((name for name, config in texts.items() if model in (None, name, *config.aliases)), None)
    if name is None:
        raise Failure(Code.MODEL_NOT_FOUND, "There is no such text model.")
    state = fleet_view.state(name)
    if state in ("ready", "busy", "waiting_for_memory") or (state == "stopped" and not texts[name].min_workers):
        return Response()
    raise Failure(Code.MODEL_UNAVAILABLE, f"The model's pool is {state}.")


async def _describe_model(model: str) -> None:
    """Only so that OpenAPI lists the path's parameter."""


router = Router(tags=["TGI"], route_class=DialectRoute)
router.include_router(_routes)
router.include_router(
    _routes,
    prefix="/tgi/{model}",
    dependencies=[Depends(_describe_model)],
    generate_unique_id_function=lambda route: f"{route.name}_by_model",
)
# Clients post to their base URL as it is, and not all of them follow a redirect.
router.add_api_route("/tgi/{model}", tgi_either, methods=["POST"], include_in_schema=False)


@router.post("/tgi/{model}/v1/chat/completions", include_in_schema=False)
async def tgi_chat(caller: KeyHolder, respond: RespondDep, model: str, request: ChatRequest) -> Response:
    call = Chat(request)
    call.requests[0].model = model
    return respond(caller, call)
