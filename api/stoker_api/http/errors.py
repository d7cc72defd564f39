"""Turns every exception into the one error format, or on a dialect's route, into that dialect's."""

import re
from typing import Any

from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from stoker_api.http.bodies import json_response
from stoker_schemas.anthropic import AnthropicErrorResponse
from stoker_schemas.base import quoted
from stoker_schemas.codec import Json
from stoker_schemas.errors import Code, ErrorResponse, Failure, describe
from stoker_schemas.kinds import KINDS
from stoker_schemas.requests import unknown_kind
from stoker_schemas.tgi import TgiError

Responses = dict[int | str, dict[str, Any]]

_TGI = re.compile(r"(/tgi/[^/]+)?/?(generate|generate_stream|tokenize|info|health)?")
_OPENAI = re.compile(r"(/tgi/[^/]+)?/v1/(chat|completions|responses|embeddings|rerank|audio|images|batches)\b.*")
_ANTHROPIC = re.compile(r"/v1/messages\b.*")
_ANTHROPIC_TYPES = {413: "request_too_large", 500: "api_error", 503: "overloaded_error"}
_ON_ANY_ROUTE = (401, 403, 422, 429, 503)
_ON_TGI_ROUTES = (*_ON_ANY_ROUTE, 404, 408, 413, 424)
_TGI_TYPES = {413: "validation", 422: "validation", 424: "generation", 429: "overloaded", 503: "overloaded"}


def error_response(failure: Failure, path: str, headers: dict[str, str] | None = None) -> Response:
    status, headers = failure.code.status, dict(headers or {})
    if status in (429, 503) and not failure.lasting:
        headers["Retry-After"] = str(failure.retry_after)
    else:
        # OpenAI's SDK would send a 409 or a 5xx again, and each try would be a job.
        headers["X-Should-Retry"] = "false"
    if status == 408:
        headers["Connection"] = "close"
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if _TGI.fullmatch(path):
        status = _status_for_tgi(failure)
    elif _OPENAI.fullmatch(path) or _ANTHROPIC.fullmatch(path):
        status = status_for_openai(failure)
    return json_response(error_body(failure, path), status, headers)


def error_body(failure: Failure, path: str) -> Json:
    if _ANTHROPIC.fullmatch(path):
        return error_for_anthropic(failure)
    if not _TGI.fullmatch(path):
        return {"error": failure.to_json()}
    cut_short = failure.code in (Code.STOPPED, Code.TAKEN_BACK, Code.STOPPING)
    kind = "incomplete_generation" if cut_short else _TGI_TYPES.get(_status_for_tgi(failure))
    # With no type, its clients go by the status.
    return {"error": failure.message} | ({"error_type": kind} if kind else {})


def error_for_anthropic(failure: Failure) -> Json:
    kind = _ANTHROPIC_TYPES.get(failure.code.status, failure.code.type)
    # The SDK's tool runner asks for a thread, and does without one when it is told this.
    details = {"details": {"error_code": "thread_unsupported_request"}} if failure.param == "thread" else {}
    return {"type": "error", "error": failure.to_json() | {"type": kind} | details}


def status_for_openai(failure: Failure) -> int:
    return 400 if failure.code.status == 422 else failure.code.status


def _status_for_tgi(failure: Failure) -> int:
    status = failure.code.status
    return 424 if status in (409, 500) or (status == 503 and failure.lasting) else status


def documented(*statuses: int) -> Responses:
    """OpenAPI's `responses` for these errors and those that any route can give."""
    if 413 in statuses:
        # Any route that takes a body.
        statuses = (*statuses, 408)
    return {
        status: {
            "model": ErrorResponse,
            "description": "\n".join(f"- `{code}`: {code.meaning}" for code in Code if code.status == status),
        }
        for status in sorted({*_ON_ANY_ROUTE, *statuses})
    }


def documented_for_openai() -> Responses:
    responses = documented(404, 409, 413, 500)
    return {400: responses.pop(422), **responses, "4XX": {"description": "No other status is used."}}


def documented_for_anthropic() -> Responses:
    return {status: error | {"model": AnthropicErrorResponse} for status, error in documented_for_openai().items()}


def documented_for_tgi() -> Responses:
    return {status: {"model": TgiError, "description": "TGI's error."} for status in _ON_TGI_ROUTES}


def install(app: FastAPI) -> None:
    for kind in (Failure, RequestValidationError, WebSocketRequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _handle)


async def _handle(connection: HTTPConnection, error: Exception) -> Response:
    path = connection.scope["path"]
    if isinstance(error, Failure):
        return error_response(error, path)
    if isinstance(error, RequestValidationError | WebSocketRequestValidationError):
        return error_response(_invalid(error.errors()[0], path), path)
    if isinstance(error, HTTPException):
        route = f"{connection.scope.get('method', 'WS')} {quoted(path)}"
        code = {404: Code.NOT_FOUND, 405: Code.METHOD_NOT_ALLOWED}.get(error.status_code)
        failure = Failure(code, f"There is no route {route}.") if code else Failure(Code.INVALID_INPUT, error.detail)
        return error_response(failure, path, dict(error.headers or {}))
    return error_response(Failure(Code.INTERNAL, "Something went wrong in the server. Its log has the details."), path)


def _invalid(error: Any, path: str) -> Failure:
    if error["type"].startswith("union_tag_"):
        return unknown_kind(error["input"].get("kind") if isinstance(error["input"], dict) else None)
    # The path starts with where the value came from, and for a job, with its kind.
    where = error["loc"]
    field, message = describe(error, skip=2 if path == "/v1/jobs" and where[1:] and where[1] in KINDS else 1)
    return Failure(Code.INVALID_INPUT, message, field or None)
