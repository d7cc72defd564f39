"""OpenAI's routes. Its `models` and `files` are Stoker's own."""

from typing import Any, TypeVar

from fastapi import Request, Response

from stoker_api.auth.caller import Caller
from stoker_api.auth.dependencies import KeyHolder
from stoker_api.dialects.identity import DialectRoute
from stoker_api.dialects.openai.audio import Audio
from stoker_api.dialects.openai.chat import Chat
from stoker_api.dialects.openai.completions import Completions
from stoker_api.dialects.openai.embeddings import Embeddings
from stoker_api.dialects.openai.images import Images
from stoker_api.dialects.openai.speech import Speech
from stoker_api.dialects.rerank import Rerank
from stoker_api.dialects.response import ResponseFactory
from stoker_api.http.errors import documented_for_openai
from stoker_api.http.json_limits import parse
from stoker_api.http.uploads import Upload, form_body
from stoker_api.routes.dependencies import CatalogsDep, FilesDep, FleetViewDep, LimitsDep, RespondDep
from stoker_api.routes.router import Router
from stoker_schemas import speech
from stoker_schemas.config import Limits
from stoker_schemas.errors import Failure, validated
from stoker_schemas.openai import (
    AudioRequest,
    ChatRequest,
    CompletionRequest,
    EmbeddingRequest,
    ImageRequest,
    OpenAiRequest,
    RerankRequest,
    SpeechRequest,
)
from stoker_schemas.transcripts import MEDIA_TYPES
from stoker_store.files.records import Files

Body = TypeVar("Body", bound=OpenAiRequest)

_TYPES = ("application/json", "text/event-stream", *MEDIA_TYPES.values())
_ANSWER = {"description": "OpenAI's answer. `X-Job-Id` names the job.", "content": {name: {} for name in _TYPES}}
_AUDIO_FORM = form_body("file", model="The default is the first Whisper model.", response_format="As for OpenAI.")
_EDIT_FORM = form_body("image", "mask", prompt="What to draw.", model="The default is the first image model.")
# Other fields that are not text hold JSON: numbers, and true or false.
_TEXTS = ("model", "prompt", "language", "user", "safety_identifier", "adapter")

router = Router(
    prefix="/v1",
    tags=["OpenAI"],
    route_class=DialectRoute,
    default_response_class=Response,
    responses={200: _ANSWER, **documented_for_openai()},
)


@router.post("/chat/completions")
async def create_chat_completion(caller: KeyHolder, respond: RespondDep, request: ChatRequest) -> Response:
    """A `generation` job from messages."""
    return respond(caller, Chat(request))


@router.post("/completions")
async def create_completion(caller: KeyHolder, respond: RespondDep, request: CompletionRequest) -> Response:
    """A `generation` job for each prompt."""
    return respond(caller, Completions(request))


@router.post("/embeddings")
async def create_embeddings(caller: KeyHolder, respond: RespondDep, request: EmbeddingRequest) -> Response:
    """An `embed` job."""
    return respond(caller, Embeddings(request))


@router.post("/rerank")
async def rerank(caller: KeyHolder, respond: RespondDep, request: RerankRequest) -> Response:
    """A `rerank` job, in the shape that Cohere, Jina and vLLM share."""
    return respond(caller, Rerank(request))


@router.post("/audio/speech", responses={200: {"content": {name: {} for name in speech.MEDIA_TYPES.values()}}})
async def create_speech(
    caller: KeyHolder, respond: RespondDep, catalogs: CatalogsDep, fleet_view: FleetViewDep, request: SpeechRequest
) -> Response:
    """A `speech` job, whose sound is sent as it is made."""
    model = fleet_view.models.get(catalogs.of(caller.tenant).resolve("speech", request.model or None))
    voices = list(getattr(model and model.limits, "voices", ()))
    return respond(caller, Speech(request, voices))


@router.post("/images/generations")
async def create_image(caller: KeyHolder, respond: RespondDep, request: ImageRequest) -> Response:
    """An `image` job."""
    return respond(caller, Images(request))


@router.post("/images/edits", openapi_extra=_EDIT_FORM)
async def edit_image(
    caller: KeyHolder, respond: RespondDep, files: FilesDep, limits: LimitsDep, request: Request
) -> Response:
    """An `image` job that repaints where the mask is transparent, or without a mask, the whole picture."""
    upload = Upload(request, ["image", "mask"], files=files, tenant=caller.tenant, max_bytes=limits.max_upload_bytes)
    async with upload:
        body = _from_form(ImageRequest, upload, limits)
        image = await upload.publish("image", "vision")
        mask = await upload.publish("mask", "vision") if "mask" in upload.drafts else None
        return respond(caller, Images(body, image.id, mask.id if mask else None), upload.discard)


@router.post("/audio/transcriptions", openapi_extra=_AUDIO_FORM)
async def create_transcription(
    caller: KeyHolder, respond: RespondDep, files: FilesDep, limits: LimitsDep, request: Request
) -> Response:
    """A `whisper` job."""
    return await _audio_job(caller, request, task="transcribe", respond=respond, files=files, limits=limits)


@router.post("/audio/translations", openapi_extra=_AUDIO_FORM)
async def create_translation(
    caller: KeyHolder, respond: RespondDep, files: FilesDep, limits: LimitsDep, request: Request
) -> Response:
    """A `whisper` job that writes English."""
    return await _audio_job(caller, request, task="translate", respond=respond, files=files, limits=limits)


async def _audio_job(
    caller: Caller, request: Request, *, task: str, respond: ResponseFactory, files: Files, limits: Limits
) -> Response:
    async with Upload(
        request, ["file"], files=files, tenant=caller.tenant, max_bytes=limits.max_upload_bytes
    ) as upload:
        body = _from_form(AudioRequest, upload, limits)
        file = await upload.publish("file", "user_data")
        return respond(caller, Audio(body, file.id, task), upload.discard)


def _from_form(model: type[Body], upload: Upload, limits: Limits) -> Body:
    def value_of(name: str, text: str) -> Any:
        if name in _TEXTS or "prompt" in name:
            return text or None
        try:
            return parse({"True": "true", "False": "false"}.get(text, text), limits)
        except Failure:
            return text or None

    def field_of(name: str, texts: list[str]) -> Any:
        is_list = name in upload.lists and (name not in _TEXTS or len(texts) > 1)
        if name in ("timestamp_granularities", "keywords") or (name == "hotwords" and is_list):
            return texts
        return [value_of(name, text) for text in texts] if is_list else value_of(name, texts[-1])

    return validated(model, {name: field_of(name, texts) for name, texts in upload.fields.items()})
