"""Writes a batch's output and error files, in the order of its lines."""

import logging
import tempfile
from collections.abc import AsyncIterator
from typing import IO, NamedTuple

from stoker_api.auth.signed_urls import UrlSigner
from stoker_api.batches.pacing import Pacer
from stoker_api.batches.parse import LineParser
from stoker_api.dialects.call import Call, succeeded
from stoker_api.dialects.lookups import Lookups
from stoker_api.http.errors import status_for_openai
from stoker_schemas.codec import Json, dumps
from stoker_schemas.errors import Code, Failure
from stoker_store.batches import Batches, BatchRow
from stoker_store.files.records import Files
from stoker_store.jobs.rows import JobRow

log = logging.getLogger(__name__)

_LINES_AT_ONCE = 32
_CHUNK_BYTES = 2**20


class _Line(NamedTuple):
    number: int
    weight: int
    """How many ordinary results its own is worth in memory."""
    custom_id: str | None = None
    call: Call | Failure | None = None
    """None if the input file is lost."""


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
        await self._write(batch, self._lines_of_file(batch))

    async def salvage(self, batch: BatchRow) -> None:
        """Do without the input file. A result then has no `custom_id`, and its body is the job itself."""
        await self._write(batch, self._lines_with_outcome(batch))
        batch.failed = batch.total - batch.completed

    async def _lines_of_file(self, batch: BatchRow) -> AsyncIterator[_Line]:
        async for line, (custom_id, call) in self._parser.read(batch):
            weight = 1 if isinstance(call, Failure) else call.requests[0].input.result_size()
            yield _Line(line.number, weight, custom_id, call)

    async def _lines_with_outcome(self, batch: BatchRow) -> AsyncIterator[_Line]:
        sizes = await self._batches.lines_with_outcome(batch)
        for number, size in sizes.items():
            yield _Line(number, weight=1 + size * _LINES_AT_ONCE // _CHUNK_BYTES)
        if len(sizes) < batch.total:
            # The numbers of the lines that never ran are unknown, so one error stands for them all.
            yield _Line(max(sizes, default=0) + 1, weight=1)

    async def _write(self, batch: BatchRow, lines: AsyncIterator[_Line]) -> None:
        await self._signer.load()
        batch.completed = batch.failed = 0
        succeeded_lines: list[int] = []
        with tempfile.TemporaryFile() as errors:

            async def outputs() -> AsyncIterator[bytes]:
                async for record in self._records(batch, lines):
                    if record["error"]:
                        batch.failed += 1
                        errors.write(f"{dumps(record)}\n".encode())
                    else:
                        batch.completed += 1
                        succeeded_lines.append(record["line"])
                        yield f"{dumps(record)}\n".encode()

            batch.output_file_id = await self._store(batch, "output", outputs())
            try:
                await self._batches.note_succeeded(batch, succeeded_lines)
                batch.error_file_id = await self._store(batch, "error", _read_back(errors))
            except Exception:
                # The next try writes both again.
                await self._files.discard(filter(None, [batch.output_file_id]))
                raise

    async def _records(self, batch: BatchRow, lines: AsyncIterator[_Line]) -> AsyncIterator[Json]:
        while group := await _next_group(lines):
            jobs = await self._batches.jobs(batch, [line.number for line in group])
            refusals = (
                await self._batches.refusals(batch, group[0].number, len(group)) if len(jobs) < len(group) else {}
            )
            pacer = Pacer()
            for line in group:
                row = jobs.get(line.number)
                try:
                    if row is None:
                        raise _why_no_job(batch, refusals.get(line.number))
                    body = await self._answer(line.call, row)
                    outcome = {"response": {"status_code": 200, "request_id": row.id, "body": body}, "error": None}
                except Failure as failure:
                    if row and await self._files.blobs.is_outage(failure):
                        raise
                    outcome = _failed(line.number, row, failure)
                head = {"id": f"{batch.id}_{line.number}", "custom_id": line.custom_id, "line": line.number}
                yield head | outcome | ({"warnings": row.warnings} if row and row.warnings else {})
                await pacer.pause_if_due()

    async def _answer(self, call: Call | Failure | None, row: JobRow) -> object:
        if isinstance(call, Failure):
            raise call
        try:
            job = succeeded(self._signer.lasting(self._retention_seconds).job(row.to_json()))
            if call is None:
                return job
            with call.dialect_field_names():
                return await call.answer([job], self._lookups)
        except Failure:
            raise
        except Exception as error:
            # A runner of the operator's own may leave out what the route's answer needs.
            cause = f"{type(error).__name__}: {error}"
            log.warning("The result of %s does not fit its batch's route: %s", row.id, cause)
            message = f"Its result does not fit the route's answer ({cause}). Read job {row.id} for the result."
            raise Failure(Code.RUNNER_FAILED, message) from None

    async def _store(self, batch: BatchRow, name: str, content: AsyncIterator[bytes]) -> str | None:
        draft = await self._files.write(batch.tenant, content)
        if not draft.bytes:
            await self._files.discard([draft.id])
            return None
        return (await self._files.publish(draft, f"{batch.id}_{name}.jsonl", "application/jsonl", "batch_output")).id


async def _next_group(lines: AsyncIterator[_Line]) -> list[_Line]:
    group = []
    weight = 0
    while weight < _LINES_AT_ONCE and (line := await anext(lines, None)):
        group.append(line)
        weight += line.weight
    return group


def _why_no_job(batch: BatchRow, refusal: Json | None) -> Failure:
    if refusal:
        return Failure.from_json(refusal)
    if batch.failures:
        return Failure(Code.STOPPED, f"The batch failed before every line had run: {batch.failures[0]['message']}")
    return Failure(Code.STOPPED, "The batch was cancelled first.")


def _failed(number: int, row: JobRow | None, failure: Failure) -> Json:
    error = failure.to_json() | {"message": f"Line {number}: {failure.message}", "line": number}
    response = {"status_code": status_for_openai(failure), "request_id": row and row.id, "body": {"error": error}}
    return {"response": response, "error": error}


async def _read_back(file: IO[bytes]) -> AsyncIterator[bytes]:
    file.seek(0)
    while chunk := file.read(_CHUNK_BYTES):
        yield chunk
