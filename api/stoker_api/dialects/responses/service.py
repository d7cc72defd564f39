"""Finds, starts, follows, cancels and deletes responses."""

import asyncio
import contextlib

from fastapi import Response

from stoker_api.auth.caller import Caller
from stoker_api.dialects.responses.call import ResponseCall
from stoker_api.dialects.responses.objects import conversation_after, response_object
from stoker_api.dialects.responses.record import Record, job_id_of, record_in
from stoker_api.dialects.responses.stream import ResponseStream, check_can_resume
from stoker_api.http.bodies import json_response
from stoker_api.http.turns import offload
from stoker_api.jobs.service import JobService
from stoker_api.jobs.submit import Sender, Submitter
from stoker_api.streaming.follower import FollowerFactory
from stoker_api.streaming.sockets import OpenSockets
from stoker_schemas.base import quoted
from stoker_schemas.codec import Json, dumps
from stoker_schemas.config import Limits
from stoker_schemas.errors import Code, Failure, refused
from stoker_schemas.jobs import Status
from stoker_schemas.references import has_references
from stoker_schemas.responses import ResponseRequest
from stoker_store.jobs.rows import TAKEN_BACK, JobRow

_CANCEL_WAIT_SECONDS = 5


class ResponseService:
    def __init__(
        self, *, submitter: Submitter, jobs: JobService, follow: FollowerFactory, sockets: OpenSockets, limits: Limits
    ) -> None:
        self._submitter = submitter
        self._jobs = jobs
        self._follow = follow
        self._sockets = sockets
        self._limits = limits

    async def call_for(self, tenant: str, request: ResponseRequest) -> ResponseCall:
        previous = request.previous_response_id
        return await offload(ResponseCall, request, await self._conversation(tenant, previous) if previous else [])

    async def start(self, caller: Caller, call: ResponseCall, idempotency_key: str | None) -> Response:
        """In the background."""
        with call.dialect_field_names():
            row = await self._submitter.submit(Sender.of(caller), call.requests[0], idempotency_key)
        row = await self._jobs.load(row)
        if call.stream:
            return await self._stream(caller, row, call.record, starting_after=-1)
        return await self._whole(row, call.record)

    async def read(self, tenant: str, response_id: str) -> Response:
        return await self._whole(*await self._find(tenant, response_id))

    async def stream(self, caller: Caller, response_id: str, starting_after: int) -> Response:
        return await self._stream(caller, *await self._find(caller.tenant, response_id), starting_after)

    async def cancel(self, caller: Caller, response_id: str) -> Response:
        row, _ = await self._find(caller.tenant, response_id)
        if not (await self._jobs.cancel(caller.tenant, row.id)).ended:
            # Clients expect the status `cancelled`, which a running job has once its worker has stopped it.
            with contextlib.suppress(TimeoutError, Failure):
                async with asyncio.timeout(_CANCEL_WAIT_SECONDS):
                    await self._until_ended(caller, row)
        return await self.read(caller.tenant, response_id)

    async def delete(self, tenant: str, response_id: str) -> None:
        row, _ = await self._find(tenant, response_id)
        await self._jobs.delete(tenant, row.id)

    async def _find(self, tenant: str, response_id: str, field: str | None = None) -> tuple[JobRow, Record]:
        missing = Failure(Code.JOB_NOT_FOUND, f"There is no stored response {quoted(response_id)}.", field)
        try:
            row = await self._jobs.find(tenant, job_id_of(response_id))
            record = record_in(row.metadata)
            if row.kind != "generation" or record is None or not (record.store or record.background):
                raise missing
            row = await self._jobs.load(row)
        except Failure as failure:
            raise missing if failure.code is Code.JOB_NOT_FOUND else failure from None
        # Any job can be given the same metadata.
        if not row.input.get("messages") or (row.waiting and has_references(row.input)):
            raise missing
        return row, record

    async def _conversation(self, tenant: str, response_id: str) -> list[Json]:
        field = "previous_response_id"
        row, record = await self._find(tenant, response_id, field)
        if row.status != Status.SUCCEEDED:
            raise refused(field, f"Only a response that has finished can be followed, and its job is {row.status}.")
        messages = conversation_after(row.to_json(), record)
        if (size := len(await offload(dumps, messages))) > (most := self._limits.max_body_bytes):
            message = f"{field}: The conversation may have {most} bytes (limits.max_body_bytes), and has {size}."
            raise Failure(Code.BODY_TOO_LARGE, message, field)
        return messages

    async def _whole(self, row: JobRow, record: Record) -> Response:
        response = response_object(await self._jobs.to_json(row), record)
        return await offload(json_response, response, 200, {"X-Job-Id": row.id})

    async def _stream(self, caller: Caller, row: JobRow, record: Record, starting_after: int) -> Response:
        job = await self._jobs.to_json(row)
        check_can_resume([TAKEN_BACK] if row.stale else job["warnings"], starting_after)
        return ResponseStream(
            caller,
            job,
            record,
            seq=row.result_seq,
            starting_after=starting_after,
            sockets=self._sockets,
            follow=self._follow,
        )

    async def _until_ended(self, caller: Caller, row: JobRow) -> None:
        with self._sockets.admit(caller.key) as budget:
            async with self._follow(row.tenant, row.id, row.result_seq, budget) as follower:
                async for _ in follower.batches():
                    pass
