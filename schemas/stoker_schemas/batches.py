"""A file of requests that run as jobs, in OpenAI's shape."""

from typing import Annotated, Any, Literal

from pydantic import Field

from stoker_schemas.base import Answer, Label, Request
from stoker_schemas.jobs import Delivery, TotalUsage
from stoker_schemas.requests import Webhook

MAX_LINES = 50_000
PRIORITY = -5
IS_AN_ARRAY = "The file is a JSON array. Put one object on each line, as `jq -c '.[]'` does."

Endpoint = Literal[
    "/v1/chat/completions",
    "/v1/responses",
    "/v1/completions",
    "/v1/embeddings",
    "/v1/rerank",
    "/v1/images/generations",
    "/v1/jobs",
]


class BatchRequest(Request):
    input_file_id: Label
    """An uploaded JSONL file with a request on each line."""
    endpoint: Endpoint = "/v1/jobs"
    """For the lines that have no `url`."""
    completion_window: Label = "24h"
    """It comes back with the batch, and expires nothing."""
    metadata: dict[Label, Annotated[str, Field(max_length=512)]] = Field({}, max_length=16)
    webhook: Webhook | None = None
    """`{"url": ...}`, which is sent the batch once it has ended."""


class BatchLine(Request):
    custom_id: str | None = Field(None, max_length=1000)
    """Comes back with the result. No two lines may have the same."""
    method: Literal["POST"] = "POST"
    url: Endpoint | None = None
    body: dict[str, Any]


class LineError(Answer):
    line: int | None = None
    """In the file, counting from 1."""
    code: str
    message: str
    param: str | None = None


class LineErrors(Answer):
    object: str = "list"
    data: list[LineError]


class RequestCounts(Answer):
    total: int
    completed: int
    failed: int
    """Lines that were refused, and jobs that ended without succeeding."""


class BatchUsage(TotalUsage):
    input_tokens: int = 0
    """OpenAI's name for `prompt_tokens`."""
    total_tokens: int = 0
    input_tokens_details: dict[str, int] = {}
    """Has `cached_tokens`, where OpenAI's clients look for it."""
    output_tokens_details: dict[str, int] = {}
    """Has `reasoning_tokens`, which those clients require. It is always 0: reasoning counts as any other output."""


class Batch(Answer):
    id: str
    """Also the `group` of its jobs, unless a line names another."""
    object: str = "batch"
    endpoint: str
    input_file_id: str
    completion_window: str
    status: str
    """`validating`, `in_progress`, `finalizing` or `cancelling`, and then `completed`, `cancelled` or `failed`."""
    request_counts: RequestCounts
    output_file_id: str | None = None
    error_file_id: str | None = None
    errors: LineErrors | None = None
    """Why the batch failed, and the first 100 lines that were refused."""
    usage: BatchUsage = BatchUsage()
    """Of its jobs that have ended."""
    warnings: dict[str, int] = {}
    """How many times those jobs had each warning, by its code."""
    retry_of: str | None = None
    """The batch whose failed lines it runs. It counts, and has results for, only those."""
    webhook: Delivery | None = None
    metadata: dict[str, str]
    created_at: int
    in_progress_at: int | None = None
    finalizing_at: int | None = None
    cancelling_at: int | None = None
    completed_at: int | None = None
    cancelled_at: int | None = None
    failed_at: int | None = None

    @property
    def ended(self) -> bool:
        return self.status in ("completed", "cancelled", "failed")


class BatchPage(Answer):
    object: str = "list"
    data: list[Batch]
    has_more: bool
