"""What the lines of a batch ask for."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from typing import NamedTuple

from stoker_api.batches.jsonl import Line, read_lines
from stoker_api.dialects.call import Call, refused
from stoker_api.dialects.openai.chat import Chat
from stoker_api.dialects.openai.completions import Completions
from stoker_api.dialects.openai.embeddings import Embeddings
from stoker_api.dialects.openai.images import Images
from stoker_api.http.bodies import parse
from stoker_api.jobs.service import Desk
from stoker_schemas.batches import MAX_LINES, PRIORITY, BatchLine
from stoker_schemas.codec import Json
from stoker_schemas.config import Limits
from stoker_schemas.errors import Code, Failure, validated
from stoker_schemas.openai import ChatRequest, CompletionRequest, EmbeddingRequest, ImageRequest
from stoker_schemas.requests import job_request
from stoker_store.batches import BatchRow

_BREATH_SECONDS = 0.005


class _Native(Call):
    prefix = "input."

    def __init__(self, body: Json) -> None:
        self.requests = [job_request(body)]

    async def answer(self, jobs: list[Json], desk: Desk) -> Json:
        return jobs[0]


_CALLS: dict[str, Callable[[Json], Call]] = {
    "/v1/jobs": _Native,
    "/v1/chat/completions": lambda body: Chat(validated(ChatRequest, body)),
    "/v1/completions": lambda body: Completions(validated(CompletionRequest, body)),
    "/v1/embeddings": lambda body: Embeddings(validated(EmbeddingRequest, body)),
    "/v1/images/generations": lambda body: Images(validated(ImageRequest, body)),
}


class Asked(NamedTuple):
    custom_id: str | None
    call: Call | Failure


async def read_requests(
    desk: Desk, batch: BatchRow, number: int = 1, start: int = 0
) -> AsyncGenerator[tuple[Line, Asked], None]:
    files, limits = desk.store.files, desk.settings.limits
    file, rested_at = await files.find(batch.tenant, batch.request["input_file_id"]), time.monotonic()
    async for line in read_lines(files.blobs, file, limits.max_body_bytes, number, start):
        # Endless blank lines end as too many requests do.
        if line.text or line.number > 20 * MAX_LINES:
            yield line, _read(line, batch, limits)
        # This process also serves live streams.
        if time.monotonic() > rested_at + _BREATH_SECONDS:
            await asyncio.sleep(0.001)
            rested_at = time.monotonic()


def _read(line: Line, batch: BatchRow, limits: Limits) -> Asked:
    custom_id = None
    try:
        if isinstance(line.text, Failure):
            raise line.text
        if not isinstance(given := parse(line.text, limits, "The line"), dict):
            raise Failure(Code.INVALID_INPUT, "Each line must be one JSON object, with a custom_id, a url and a body.")
        custom_id = given["custom_id"][:1000] if isinstance(given.get("custom_id"), str) else None
        envelope = validated(BatchLine, given)
        call = _CALLS[envelope.url or batch.request["endpoint"]](envelope.body)
        if call.stream:
            raise refused("stream", "A batch's lines cannot be streamed.")
        if len(call.requests) > 1:
            raise refused("prompt", "A line is one job, so it takes one prompt.")
    except Failure as failure:
        return Asked(custom_id, failure)
    [request] = call.requests
    request.group = request.group or batch.id
    request.priority = request.priority if "priority" in request.model_fields_set else PRIORITY
    return Asked(custom_id, call)
