"""Create, read, list, cancel and retry batches."""

from typing import Annotated

from fastapi import Query, Response

from stoker_api.auth.dependencies import KeyHolder
from stoker_api.http.bodies import JsonRoute, json_response
from stoker_api.http.errors import documented_for_openai
from stoker_api.jobs.prepare import check_may_have_webhook
from stoker_api.jobs.submit import key_reused
from stoker_api.routes.dependencies import BatchesDep, FilesDep, SettingsDep
from stoker_api.routes.jobs import IdempotencyKey
from stoker_api.routes.router import Router
from stoker_schemas.base import Label
from stoker_schemas.batches import Batch, BatchPage, BatchRequest
from stoker_schemas.codec import Json
from stoker_schemas.errors import Code, Failure
from stoker_store.batches import BatchRow

router = Router(prefix="/v1/batches", tags=["batches"], route_class=JsonRoute, responses=documented_for_openai())


@router.post("", response_model=Batch)
async def create_batch(
    caller: KeyHolder,
    batches: BatchesDep,
    files: FilesDep,
    settings: SettingsDep,
    request: BatchRequest,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Run each line of an uploaded JSONL file as a job of priority -5. Once this has answered, the batch is safe."""
    fields = request.model_dump(exclude_none=True)
    batch = await batches.by_key(caller.tenant, idempotency_key) if idempotency_key else None
    if batch is None:
        if request.webhook:
            check_may_have_webhook(settings, caller.tenant)
        await files.find(caller.tenant, request.input_file_id, "input_file_id")
        batch = await batches.create(caller.tenant, fields, idempotency_key)
    if batch.request != fields or batch.retry_of:
        raise key_reused(idempotency_key, batch.id)
    return json_response(_described(batch))


@router.get("", response_model=BatchPage)
async def list_batches(
    caller: KeyHolder,
    batches: BatchesDep,
    after: Annotated[Label | None, Query(description="The id of the last batch of the page before.")] = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
) -> Response:
    """Newest first."""
    rows = await batches.newest(caller.tenant, after, limit + 1)
    return json_response({"object": "list", "data": list(map(_described, rows[:limit])), "has_more": len(rows) > limit})


@router.get("/{batch_id}", response_model=Batch)
async def get_batch(caller: KeyHolder, batches: BatchesDep, batch_id: str) -> Response:
    """Its counts are about a second old."""
    return json_response(_described(await batches.find(caller.tenant, batch_id)))


@router.post("/{batch_id}/cancel", response_model=Batch)
async def cancel_batch(caller: KeyHolder, batches: BatchesDep, batch_id: str) -> Response:
    """Stop its jobs. What has finished goes to the output file, and the rest to the error file. Idempotent."""
    await batches.request_cancel(caller.tenant, (await batches.find(caller.tenant, batch_id)).id)
    return json_response(_described(await batches.find(caller.tenant, batch_id)))


@router.post("/{batch_id}/retry", response_model=Batch)
async def retry_batch(
    caller: KeyHolder, batches: BatchesDep, files: FilesDep, batch_id: str, idempotency_key: IdempotencyKey = None
) -> Response:
    """A new batch of the lines that did not succeed. They keep their numbers."""
    old = await batches.find(caller.tenant, batch_id)
    if not old.finished_at:
        raise Failure(Code.NOT_ENDED, f"Batch {old.id} can be retried once it has ended.")
    if old.output_file_id and old.completed == old.total:
        raise Failure(Code.NOTHING_TO_RETRY, f"Every line of batch {old.id} has succeeded.")
    await files.find(caller.tenant, old.request["input_file_id"], "input_file_id")
    batch = await batches.create(caller.tenant, old.request, idempotency_key, retry_of=old.id)
    if batch.retry_of != old.id:
        raise key_reused(idempotency_key, batch.id)
    return json_response(_described(batch))


def _described(batch: BatchRow) -> Json:
    return Batch.model_validate(batch.to_json()).model_dump()
