"""Writes a batch's output and error files, in the order of its lines."""

import tempfile
from collections.abc import AsyncIterator
from typing import IO

from stoker_api.batches.jsonl import Line
from stoker_api.batches.parse import Asked
from stoker_api.dialects.call import succeeded
from stoker_api.http.errors import status_for_openai
from stoker_api.jobs.service import Desk
from stoker_schemas.codec import Json, dumps
from stoker_schemas.errors import Code, Failure
from stoker_store.batches import BatchRow
from stoker_store.jobs.rows import JobRow

_LINES_AT_ONCE = 32
_CHUNK_BYTES = 2**20


async def write_results(desk: Desk, batch: BatchRow, requests: AsyncIterator[tuple[Line, Asked]]) -> None:
    await desk.signer.load()
    batch.completed = batch.failed = 0
    with tempfile.TemporaryFile() as errors:

        async def outputs() -> AsyncIterator[bytes]:
            async for record in _records(desk, batch, requests):
                if record["error"]:
                    batch.failed += 1
                    errors.write(f"{dumps(record)}\n".encode())
                else:
                    batch.completed += 1
                    yield f"{dumps(record)}\n".encode()

        batch.output_file_id = await _store(desk, batch, "output", outputs())
        batch.error_file_id = await _store(desk, batch, "error", _read_back(errors))


async def _records(desk: Desk, batch: BatchRow, requests: AsyncIterator[tuple[Line, Asked]]) -> AsyncIterator[Json]:
    while True:
        some: dict[int, Asked] = {}
        weight = 0
        while weight < _LINES_AT_ONCE and (item := await anext(requests, None)):
            some[item[0].number] = item[1]
            weight += 1 if isinstance(call := item[1].call, Failure) else call.requests[0].input.result_size()
        if not some:
            return
        jobs = await desk.store.batches.jobs(batch, list(some))
        refusals = await desk.store.batches.refusals(batch, min(some), len(some)) if len(jobs) < len(some) else {}
        for number, asked in some.items():
            record = {"id": f"{batch.id}_{number}", "custom_id": asked.custom_id, "line": number}
            yield record | await _outcome(desk, number, asked, jobs.get(number), refusals.get(number))


async def _outcome(desk: Desk, number: int, asked: Asked, row: JobRow | None, refusal: Json | None) -> Json:
    try:
        if row is None:
            raise Failure.from_json(refusal) if refusal else Failure(Code.STOPPED, "The batch was cancelled first.")
        if isinstance(asked.call, Failure):
            raise asked.call
        signer = desk.signer.lasting(desk.settings.retention_seconds)
        with asked.call.in_its_terms():
            body = await asked.call.answer([succeeded(signer.job(row.to_json()))], desk)
        return {"response": {"status_code": 200, "request_id": row.id, "body": body}, "error": None}
    except Failure as failure:
        if failure.code.status == 503 and not failure.lasting:
            raise
        error = failure.to_json() | {"message": f"Line {number}: {failure.message}", "line": number}
        response = {"status_code": status_for_openai(failure), "request_id": row and row.id, "body": {"error": error}}
        return {"response": response, "error": error}


async def _store(desk: Desk, batch: BatchRow, name: str, content: AsyncIterator[bytes]) -> str | None:
    files = desk.store.files
    draft = await files.write(batch.tenant, content)
    if not draft.bytes:
        await files.discard([draft.id])
        return None
    return (await files.publish(draft, f"{batch.id}_{name}.jsonl", "application/jsonl", "batch_output")).id


async def _read_back(file: IO[bytes]) -> AsyncIterator[bytes]:
    file.seek(0)
    while chunk := file.read(_CHUNK_BYTES):
        yield chunk
