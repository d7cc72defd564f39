"""Upload, list, download and delete files."""

import re
from typing import Annotated, Literal
from urllib.parse import quote

from fastapi import Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from stoker_api.auth.authenticator import authenticator_of
from stoker_api.auth.dependencies import KeyHolder, Uploader, key_holder
from stoker_api.auth.signed_urls import UrlSigner
from stoker_api.http.errors import documented
from stoker_api.http.uploads import Upload, form_body
from stoker_api.jobs.submit import key_reused
from stoker_api.jobs.token_limits import own_upload_key
from stoker_api.routes.dependencies import BlobsDep, FilesDep, LimitsDep, SignerDep, TokensDep
from stoker_api.routes.jobs import IdempotencyKey
from stoker_api.routes.router import Router
from stoker_schemas.base import Label, quoted
from stoker_schemas.errors import refused
from stoker_schemas.files import File, FileDeleted, FilePage
from stoker_store.files.records import FileRow

router = Router(prefix="/v1/files", tags=["files"])

_PURPOSE = r"[\w-]{1,64}"
_BYTES: dict[str, object] = {"content": {"*/*": {}}}


@router.post("", responses=documented(413), openapi_extra=form_body("file", purpose="One word, such as `batch`."))
async def upload_file(
    caller: Uploader,
    files: FilesDep,
    signer: SignerDep,
    limits: LimitsDep,
    tokens: TokensDep,
    request: Request,
    idempotency_key: IdempotencyKey = None,
) -> File:
    """Store a file for jobs to name. It is kept for `retention_seconds`, and for as long as any such job is."""
    async with Upload(
        request, ["file"], files=files, tenant=caller.tenant, max_bytes=limits.max_upload_bytes
    ) as upload:
        purpose = upload.fields.pop("purpose", ["user_data"])[-1]
        if not re.fullmatch(_PURPOSE, purpose):
            raise refused("purpose", f"Must be one word (got {quoted(purpose)}).")
        for name in upload.fields:
            raise refused(name, "The form takes one file and a purpose.")
        row = await upload.publish("file", purpose, own_upload_key(caller.grant, idempotency_key))
        if row.bytes != upload.drafts["file"][1].bytes:
            raise key_reused(idempotency_key, row.id)
    if caller.submit_grant:
        await tokens.note_upload(caller.submit_grant.token_id, row.id)
    return _described(signer, row)


@router.get("", responses=documented())
async def list_files(
    caller: KeyHolder,
    files: FilesDep,
    signer: SignerDep,
    purpose: Label | None = None,
    after: Annotated[Label | None, Query(description="The id of the last file of the page before.")] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
    order: Literal["asc", "desc"] = "desc",
) -> FilePage:
    """Uploads and outputs, newest first unless `order` is `asc`."""
    rows = await files.page(caller.tenant, purpose, after, limit + 1, ascending=order == "asc")
    return FilePage(data=[_described(signer, row) for row in rows[:limit]], has_more=len(rows) > limit)


@router.get("/{file_id}", responses=documented(404))
async def get_file(caller: KeyHolder, files: FilesDep, signer: SignerDep, file_id: str) -> File:
    """A file's name, size and a fresh signed URL."""
    return _described(signer, await files.find(caller.tenant, file_id))


@router.get("/{file_id}/content", response_class=Response, responses={200: _BYTES, 206: _BYTES, **documented(404)})
async def download_file(
    request: Request,
    files: FilesDep,
    blobs: BlobsDep,
    signer: SignerDep,
    file_id: str,
    expires: Annotated[int, Query(description="Part of a signed URL.")] = 0,
    signature: Annotated[str | None, Query(description="Part of a signed URL.")] = None,
    range: Annotated[str, Header(description="One span of bytes, such as `bytes=0-1023`.")] = "",
) -> Response:
    """The file's bytes. A signed URL needs no key."""
    if signature is not None:
        signer.check(file_id, expires, signature)
    row = await files.find((await key_holder(request)).tenant if signature is None else None, file_id)
    if signature is not None:
        await authenticator_of(request).count(row.tenant, "downloads")
    span = _span(range, row.bytes)
    headers = {
        "Content-Type": row.content_type,
        "Content-Length": str(span[1] - span[0] if span else row.bytes),
        "Accept-Ranges": "bytes",
        "Cache-Control": "private, max-age=3600",
        # An uploaded page must never run as this origin. `<img>` and `<audio>` take no notice of these.
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(row.filename, safe='')}",
        "Content-Security-Policy": "sandbox",
        "X-Content-Type-Options": "nosniff",
    } | ({"Content-Range": f"bytes {span[0]}-{span[1] - 1}/{row.bytes}"} if span else {})
    return StreamingResponse(await blobs.read(row.id, span), 206 if span else 200, headers)


@router.delete("/{file_id}", responses=documented(404, 409))
async def delete_file(caller: KeyHolder, files: FilesDep, file_id: str) -> FileDeleted:
    """Erase a file, unless a job that has not ended needs it."""
    await files.delete((await files.find(caller.tenant, file_id)).id)
    return FileDeleted(id=file_id, deleted=True)


def _described(signer: UrlSigner, row: FileRow) -> File:
    fields = row._asdict() | {"created_at": int(row.created_at.timestamp()), "url": signer.url(row.id)}
    del fields["tenant"]
    return File(**fields)


def _span(header: str, size: int) -> tuple[int, int] | None:
    """A server may ignore a range, and any that is not one span inside the file is ignored."""
    if not (found := re.fullmatch(r"bytes=([0-9]{0,18})-([0-9]{0,18})", header)):
        return None
    first, last = found.groups()
    start = int(first) if first else max(0, size - int(last or 0))
    end = min(size, int(last) + 1) if first and last else size
    return (start, end) if start < end else None
