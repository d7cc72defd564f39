"""Writes a batch's output and error files, in the order of its lines."""

import tempfile
from collections.abc import AsyncIterator
from typing import IO

from stoker_api.auth.signed_urls import UrlSigner
from stoker_api.batches.parse import LineParser, ParsedLine
from stoker_api.dialects.call import succeeded
from stoker_api.dialects.lookups import Lookups
from stoker_api.http.errors import status_for_openai
from stoker_schemas.codec import Json, dumps
from stoker_schemas.errors import Code, Failure
from stoker_store.batches import Batches, BatchRow
from stoker_store.files.records import Files
from stoker_store.jobs.rows import JobRow

_LINES_AT_ONCE = 32
_CHUNK_BYTES = 2**20


class ResultWriter:
    def __init__(
        self,
        *,
        batches: Batches,
        parser: LineParser,
        files: Files,
        signer: UrlSigner,
        lookups: Lookups,
        retention_seconds: float,
    ) -> None:
        self._batches = batches
        self._parser = parser
        self._files = files
        self._signer = signer
        self._lookups = lookups
        self._retention_seconds = retention_seconds

    async def write(self, batch: BatchRow) -> None:
        await self._signer.load()
        batch.completed = batch.failed = 0
        with tempfile.TemporaryFile() as errors:

            async def outputs() -> AsyncIterator[bytes]:
                async for record in self._records(batch):
                    if record["error"]:
                        batch.failed += 1
                        errors.write(f"{dumps(record)}\n".encode())
                    else:
                        batch.completed += 1
                        yield f"{dumps(record)}\n".encode()

            batch.output_file_id = await self._store(batch, "output", outputs())
            batch.error_file_id = await self._store(batch, "error", _read_back(errors))

    async def _records(self, batch: BatchRow) -> AsyncIterator[Json]:
        lines = self._parser.read(batch)
        while True:
            group: dict[int, ParsedLine] = {}
            weight = 0
            while weight < _LINES_AT_ONCE and (item := await anext(lines, None)):
                line, parsed = item
                group[line.number] = parsed
                weight += 1 if isinstance(parsed.call, Failure) else parsed.call.requests[0].input.result_size()
            if not group:
                return
            jobs = await self._batches.jobs(batch, list(group))
            refusals = await self._batches.refusals(batch, min(group), len(group)) if len(jobs) < len(group) else {}
            for number, parsed in group.items():
                record = {"id": f"{batch.id}_{number}", "custom_id": parsed.custom_id, "line": number}
                yield record | await self._outcome(number, parsed, jobs.get(number), refusals.get(number))

    async def _outcome(self, number: int, parsed: ParsedLine, row: JobRow | None, refusal: Json | None) -> Json:
        try:
            if row is None:
                raise Failure.from_json(refusal) if refusal else Failure(Code.STOPPED, "The batch was cancelled first.")
            if isinstance(parsed.call, Failure):
                raise parsed.call
            signer = self._signer.lasting(self._retention_seconds)
            with parsed.call.dialect_field_names():
                body = await parsed.call.answer([succeeded(signer.job(row.to_json()))], self._lookups)
            return {"response": {"status_code": 200, "request_id": row.id, "body": body}, "error": None}
        except Failure as failure:
            if failure.code.status == 503 and not failure.lasting:
                raise
            error = failure.to_json() | {"message": f"Line {number}: {failure.message}", "line": number}
            response = {
                "status_code": status_for_openai(failure),
                "request_id": row and row.id,
                "body": {"error": error},
            }
            return {"response": response, "error": error}

    async def _store(self, batch: BatchRow, name: str, content: AsyncIterator[bytes]) -> str | None:
        draft = await self._files.write(batch.tenant, content)
        if not draft.bytes:
            await self._files.discard([draft.id])
            return None
        return (await self._files.publish(draft, f"{batch.id}_{name}.jsonl", "application/jsonl", "batch_output")).id


async def _read_back(file: IO[bytes]) -> AsyncIterator[bytes]:
    file.seek(0)
    while chunk := file.read(_CHUNK_BYTES):
        yield chunk
