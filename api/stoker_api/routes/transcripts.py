"""Transcriptions as files."""

import asyncio

from fastapi import Response

from stoker_api.auth.dependencies import Reader
from stoker_api.http.errors import documented
from stoker_api.routes.dependencies import JobsDep
from stoker_api.routes.router import Router
from stoker_schemas.errors import Code, Failure
from stoker_schemas.transcripts import MEDIA_TYPES, TranscriptFormat, render
from stoker_schemas.whisper import WhisperResult

router = Router(prefix="/v1", tags=["jobs"])

_FILE = {"content": {media_type: {"schema": {"type": "string"}} for media_type in MEDIA_TYPES.values()}}


@router.get("/jobs/{job_id}/transcript", response_class=Response, responses={200: _FILE, **documented(404, 409)})
async def get_transcript(caller: Reader, jobs: JobsDep, job_id: str, format: TranscriptFormat = "txt") -> Response:
    """A `whisper` job that has ended, as subtitles or text. One that was stopped gives the part that it finished."""
    row = await jobs.load(await jobs.find(caller.tenant, job_id))
    if row.kind != "whisper":
        raise Failure(Code.UNSUPPORTED, f"Only whisper jobs have a transcript, and this is a {row.kind} job.")
    if not row.ended:
        raise Failure(Code.NOT_ENDED, f"Job {row.id} is still {row.status}. Its result has the segments so far.")
    if row.error and not row.result:
        raise Failure(Code.INVALID_INPUT, f"Job {row.id} has no transcript. {row.error['message']}")
    # Hours of words take long enough to hold up other requests.
    text = await asyncio.to_thread(lambda: render(WhisperResult.model_validate(row.result or {}), format))
    headers = {
        "Content-Disposition": f'attachment; filename="{row.id}.{format}"',
        "X-Content-Type-Options": "nosniff",
        "X-Job-Status": row.status,
    }
    return Response(text, headers=headers, media_type=f"{MEDIA_TYPES[format]}; charset=utf-8")
