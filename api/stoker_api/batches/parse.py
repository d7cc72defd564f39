"""What the lines of a batch ask for."""

from collections.abc import AsyncGenerator, Callable
from typing import NamedTuple

from stoker_api.batches.jsonl import Line, read_lines
from stoker_api.batches.pacing import Pacer
from stoker_api.dialects.call import Call
from stoker_api.dialects.lookups import Lookups
from stoker_api.dialects.openai.chat import Chat
from stoker_api.dialects.openai.completions import Completions
from stoker_api.dialects.openai.embeddings import Embeddings
from stoker_api.dialects.openai.images import Images
from stoker_api.dialects.rerank import Rerank
from stoker_api.dialects.responses.call import ResponseCall
from stoker_api.http.json_limits import count_values, parse
from stoker_api.http.turns import in_turn
from stoker_schemas.batches import MAX_LINES, PRIORITY, BatchLine
from stoker_schemas.codec import Json
from stoker_schemas.config import Limits
from stoker_schemas.errors import Code, Failure, refused, validated
from stoker_schemas.openai import ChatRequest, CompletionRequest, EmbeddingRequest, ImageRequest, RerankRequest
from stoker_schemas.requests import job_request
from stoker_schemas.responses import ResponseRequest
from stoker_store.batches import BatchRow
from stoker_store.files.blobs import Blobs
from stoker_store.files.records import Files

_LONG_LINE = 2**14


class _Native(Call):
    prefix = "input."

    def __init__(self, body: Json) -> None:
        self.requests = [job_request(body, references=True)]
        if self.requests[0].retention_seconds:
            raise refused("retention_seconds", "A batch's jobs are kept for as long as the batch is.")

    async def answer(self, jobs: list[Json], lookups: Lookups) -> Json:
        return jobs[0]


def _response(body: Json) -> Call:
    request = validated(ResponseRequest, body)
    if request.previous_response_id:
        raise refused("previous_response_id", "A batch's line stands alone. Put the earlier turns in its input.")
    return ResponseCall(request)


_CALLS: dict[str, Callable[[Json], Call]] = {
    "/v1/jobs": _Native,
    "/v1/chat/completions": lambda body: Chat(validated(ChatRequest, body)),
    "/v1/responses": _response,
    "/v1/completions": lambda body: Completions(validated(CompletionRequest, body)),
    "/v1/embeddings": lambda body: Embeddings(validated(EmbeddingRequest, body)),
    "/v1/rerank": lambda body: Rerank(validated(RerankRequest, body)),
    "/v1/images/generations": lambda body: Images(validated(ImageRequest, body)),
}


class ParsedLine(NamedTuple):
    custom_id: str | None
    call: Call | Failure


class LineParser:
    def __init__(self, files: Files, blobs: Blobs, limits: Limits) -> None:
        self._files = files
        self._blobs = blobs
        self._limits = limits

    async def read(
        self, batch: BatchRow, number: int = 1, start: int = 0
    ) -> AsyncGenerator[tuple[Line, ParsedLine], None]:
        """From the line with this number, which begins at byte `start`."""
        file = await self._files.find(batch.tenant, batch.request["input_file_id"])
        pacer = Pacer()
        skipped = set(batch.skipped_lines)
        async for line in read_lines(self._blobs, file, self._limits.max_body_bytes, number, start):
            if line.number in skipped:
                continue
            if isinstance(line.text, str) and len(line.text) > _LONG_LINE:
                yield line, await in_turn(_parse, line, batch, self._limits)
            elif line.text or line.number > 20 * MAX_LINES:
                # Endless blank lines end as too many requests do.
                yield line, _parse(line, batch, self._limits)
            await pacer.pause_if_due()


def _parse(line: Line, batch: BatchRow, limits: Limits) -> ParsedLine:
    custom_id = None
    try:
        if isinstance(line.text, Failure):
            raise line.text
        count_values(raw := line.text.encode(), limits, "The line")
        if not isinstance(fields := parse(raw, limits, "The line"), dict):
            raise Failure(Code.INVALID_INPUT, "Each line must be one JSON object, with a custom_id, a url and a body.")
        custom_id = fields["custom_id"][:1000] if isinstance(fields.get("custom_id"), str) else None
        envelope = validated(BatchLine, fields)
        call = _CALLS[envelope.url or batch.request["endpoint"]](envelope.body)
        if call.stream:
            raise refused("stream", "A batch's lines cannot be streamed.")
        if len(call.requests) > 1:
            raise refused("prompt", "A line is one job, so it takes one prompt.")
    except Failure as failure:
        return ParsedLine(custom_id, failure)
    [request] = call.requests
    request.group = request.group or batch.id
    request.priority = request.priority if "priority" in request.model_fields_set else PRIORITY
    return ParsedLine(custom_id, call)
