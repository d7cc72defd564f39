"""The error object, its codes, and the one mapping to HTTP."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ValidationError

from stoker_schemas.base import Answer, quoted
from stoker_schemas.codec import Json, storable
from stoker_schemas.places import dotted

Model = TypeVar("Model", bound=BaseModel)


class Code(StrEnum):
    status: int
    meaning: str

    def __new__(cls, value: str, status: int = 500, meaning: str = "") -> Self:
        code = str.__new__(cls, value)
        code._value_, code.status, code.meaning = value, status, meaning
        return code

    INVALID_JSON = "invalid_json", 422, "The body is not JSON."
    INVALID_INPUT = "invalid_input", 422, "A field is unknown, missing, out of range or at odds with another."
    TOO_DEEP = "json_too_deep", 422, "The body nests deeper than `limits.max_json_depth`."
    CONTEXT_EXCEEDED = "context_length_exceeded", 422, "Prompt and output do not fit the model's context."
    UNSUPPORTED = "unsupported_option", 422, "The model cannot honour this option or kind of job."
    UNREADABLE_FILE = "unreadable_file", 422, "A file is not audio or an image that the job can use."
    FETCH_FAILED = "fetch_failed", 422, "A file that the job names by its address could not be fetched."
    KEY_REUSED = "idempotency_key_reused", 422, "The `Idempotency-Key` belongs to a different request."
    UNAUTHORIZED = "unauthorized", 401, "The key or token is missing, unknown, revoked or expired."
    FORBIDDEN = "forbidden", 403, "The key's role, the tenant's limits or the token's scopes do not allow this."
    TOKEN_SPENT = "token_spent", 403, "The browser token has submitted its `max_jobs`."
    FORBIDDEN_HOST = "forbidden_host", 403, "There are no keys, and `Host` does not name a loopback address."
    FORBIDDEN_ORIGIN = "forbidden_origin", 403, "There are no keys, and the request comes from another origin's page."
    FORBIDDEN_PROXY = "forbidden_proxy", 403, "There are no keys, and the request came through a proxy."
    BAD_SIGNATURE = "bad_signature", 403, "A signed URL has expired or was changed."
    NOT_FOUND = "not_found", 404, "There is no such route."
    JOB_NOT_FOUND = "job_not_found", 404, "There is no such job, or it was deleted."
    FILE_NOT_FOUND = "file_not_found", 404, "There is no such file, or it was deleted."
    MODEL_NOT_FOUND = "model_not_found", 404, "No such model is configured."
    WORKER_NOT_FOUND = "worker_not_found", 404, "No such worker is running."
    BATCH_NOT_FOUND = "batch_not_found", 404, "There is no such batch."
    WORKFLOW_NOT_FOUND = "workflow_not_found", 404, "There is no such workflow, or it was deleted."
    METHOD_NOT_ALLOWED = "method_not_allowed", 405, "The route does not take this method."
    BODY_STALLED = "body_stalled", 408, "The body stopped arriving for `limits.max_stall_seconds`."
    NOT_ENDED = "job_not_ended", 409, "Only what has ended can be retried, deleted or read as a transcript."
    FILE_IN_USE = "file_in_use", 409, "A job, batch or workflow that has not ended needs the file."
    IN_BATCH = "job_in_batch", 409, "The job's batch has not ended, and needs its result."
    JOB_IN_USE = "job_in_use", 409, "A waiting job has yet to read the job's result, or it is part of a workflow."
    DEPENDENCY_FAILED = "dependency_failed", 409, "A job or a step that this one waited for did not succeed."
    NOTHING_TO_RETRY = "nothing_to_retry", 409, "All of the workflow or the batch has succeeded."
    STOPPED = "job_stopped", 409, "The job behind another API's call, or a batch's line, was cancelled or expired."
    MODEL_EXISTS = "model_exists", 412, "A model has this name, and the request has `If-None-Match: *`."
    UPLOAD_TOO_LARGE = "upload_too_large", 413, "The file is larger than `limits.max_upload_bytes`."
    BODY_TOO_LARGE = "body_too_large", 413, "The body is over `limits.max_body_bytes`, or has too many values."
    QUEUE_FULL = "queue_full", 429, "The model or the tenant has its `max_queued` jobs waiting."
    RATE_LIMITED = "rate_limited", 429, "The tenant is over its `requests_per_second`."
    TOO_MANY_SOCKETS = "too_many_sockets", 429, "This API process, or the tenant, has its `max_sockets` streams."
    SHARE_FULL = "memory_share_full", 429, "The tenant's large requests fill its share of `limits.max_memory_bytes`."
    TOO_MANY_SUBSCRIPTIONS = "too_many_subscriptions", 429, "The socket follows `limits.max_subscriptions` jobs."
    INTERNAL = "internal_error", 500, "A bug. The server's log has the details."
    RUNNER_FAILED = "runner_failed", 500, "The job raised an error in its worker."
    OUT_OF_MEMORY = "out_of_memory", 500, "The job needs more memory than its worker has."
    ENGINE_CRASHED = "engine_crashed", 500, "The job killed or hung its engine `max_crashes` times."
    WORKER_LOST = "worker_lost", 500, "The job lost its worker `max_losses` times."
    TAKEN_BACK = "output_taken_back", 500, "Another API's stream had sent text that its job then took back."
    STOPPING = "server_stopping", 503, "The API replica stopped during a TGI, OpenAI or Anthropic call."
    MODEL_UNAVAILABLE = "model_unavailable", 503, "No worker could load the model."
    DATABASE_UNAVAILABLE = "database_unavailable", 503, "Postgres cannot be reached."
    FILES_UNAVAILABLE = "files_unavailable", 503, "The file store cannot be read or written."
    SCHEMA_OUTDATED = "schema_outdated", 503, "The database needs `stoker migrate`."

    @property
    def type(self) -> str:
        by_status = {
            401: "authentication_error",
            403: "permission_error",
            404: "not_found_error",
            429: "rate_limit_error",
        }
        return by_status.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")


class Error(Answer):
    code: str
    """Stable, and listed in the API reference."""
    message: str
    param: str | None = None
    """The field at fault, as a dotted path."""
    type: str


class ErrorResponse(Answer):
    error: Error


class Failure(Exception):
    """An error that is shown to the user, as an HTTP answer or as a job's `error`."""

    def __init__(self, code: Code, message: str, param: str | None = None, retry_after: int = 1) -> None:
        super().__init__(message)
        self.code = code
        self.message = storable(message)
        self.param = param and storable(param, 200)
        self.retry_after = retry_after
        self.lasting = False
        """It is a job's last word, so asking again would not help."""

    @classmethod
    def from_json(cls, error: Json) -> Self:
        """A newer release may have stored a code that this one lacks."""
        code = next((code for code in Code if code == error["code"]), Code.INTERNAL)
        return cls(code, error["message"], error["param"])

    def to_json(self) -> Json:
        return {"code": self.code.value, "message": self.message, "param": self.param, "type": self.code.type}


def refused(field: str, reason: str, code: Code = Code.INVALID_INPUT) -> Failure:
    return Failure(code, f"{field}: {reason}", field)


def refused_option(name: str, reason: str, code: Code = Code.INVALID_INPUT) -> Failure:
    return refused(f"input.{name}", reason, code)


def validated(model: type[Model], data: Any, context: str | None = None) -> Model:
    try:
        return model.model_validate(data, context=context)
    except ValidationError as error:
        field, message = describe(error.errors()[0])
        raise Failure(Code.INVALID_INPUT, message, field or None) from None


def describe(error: Mapping[str, Any], skip: int = 0) -> tuple[str, str]:
    """The dotted field and a sentence for one Pydantic error, less the first `skip` parts of its path."""
    context = error.get("ctx") or {}
    path = [*error["loc"][skip:], *([context["field"]] if error["type"] == "refused" else [])]
    field = dotted(tuple(path))
    reason = error["msg"].removeprefix("Value error, ").rstrip(".")
    if error["type"] not in ("refused", "explained", "missing"):
        reason += f" (got {quoted(error['input'])})"
    return field, f"{field or 'body'}: {reason}{'' if reason.endswith('?') else '.'}"
