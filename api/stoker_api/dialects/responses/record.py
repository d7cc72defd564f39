"""What a response's job keeps of its request, beyond its input. It is in the job's `metadata`."""

from pydantic import ValidationError

from stoker_schemas.base import Answer
from stoker_schemas.codec import Json
from stoker_schemas.openai import Effort

RECORD_KEY = "_response"


class Record(Answer):
    has_instructions: bool = False
    """They are then the first message."""
    previous_response_id: str | None = None
    background: bool = False
    store: bool = True
    parallel_tool_calls: bool = True
    effort: Effort | None = None
    format_type: str = "text"
    format_name: str = "response"
    user: str | None = None


def record_in(metadata: Json) -> Record | None:
    """None for a job that is no response."""
    try:
        return Record.model_validate(metadata.get(RECORD_KEY))
    except ValidationError:
        return None


def response_id_of(job_id: str) -> str:
    return f"resp_{job_id.removeprefix('job_')}"


def job_id_of(response_id: str) -> str:
    return f"job_{response_id.removeprefix('resp_')}" if response_id.startswith("resp_") else ""
