"""What OpenAI's calls share."""

from collections.abc import Iterable
from datetime import datetime
from typing import ClassVar

from stoker_api.dialects.call import Call
from stoker_api.dialects.openai.vllm_names import rename_vllm_fields
from stoker_schemas import __version__
from stoker_schemas.anthropic import MessagesRequest
from stoker_schemas.codec import Json, well_formed
from stoker_schemas.declarations import tokens_cached
from stoker_schemas.errors import refused
from stoker_schemas.generation import MAX_SEQUENCES
from stoker_schemas.openai import ChatRequest, OpenAiRequest, TextRequest
from stoker_schemas.requests import JobRequest
from stoker_schemas.responses import ResponseRequest
from stoker_store.jobs.rows import JobRow

FINISH_REASONS = {"length": "length", "eos": "stop", "stop": "stop", "tool_call": "tool_calls"}


class OpenAiCall(Call):
    def job_for(self, request: OpenAiRequest, kind: str, options: Json) -> JobRequest:
        """The fields that OpenAI lacks are the job's own options."""
        options = {name: value for name, value in options.items() if value is not None}
        own = request.options
        if clash := min(options.keys() & own.keys(), default=None):
            setter = type(self).names.get(clash, "this route")
            # The request may have had vLLM's name for it.
            written = self.names.get(clash, setter)
            raise refused(clash if written == setter else written, f"Is set by {setter}.")
        user = request.safety_identifier or request.user
        metadata = ({"user": user} if user else {}) | request.metadata
        return self.job(kind, options | own, model=request.model, priority=request.priority, metadata=metadata)


class TextCall(OpenAiCall):
    last_frame = "data: [DONE]\n\n"
    id_prefix: ClassVar[str]
    objects: ClassVar[tuple[str, str]]
    """The `object` of an answer, and of a chunk."""

    def __init__(self, request: TextRequest) -> None:
        self.stream = request.stream
        self._usage = request.stream_options
        own = request.options
        self._head: Json | None = None
        temperature = temperature_meant(request)
        self.names = {**self.names, **rename_vllm_fields(own, is_chat=isinstance(request, ChatRequest))}
        # Greedy outputs would all be equal, so one is written.
        self._copies = request.n if temperature == 0 and 1 <= request.n <= MAX_SEQUENCES else 1
        self.options: Json = {
            "temperature": temperature,
            "n": request.n // self._copies,
            "min_new_tokens": request.min_tokens,
            "seed": None if request.seed is None else request.seed % 2**64,
        }
        if request.stream and own.get("best_of", 1) != 1:
            raise refused("best_of", "Cannot be streamed.")

    def whole(self, jobs: list[Json], choices: list[Json]) -> Json:
        head = self._header(jobs[0], self.objects[0])
        return head | {"choices": [copy for choice in choices for copy in self._copied(choice)], "usage": _usage(jobs)}

    def chunks(self, row: JobRow, choice: Json, result: Json) -> Iterable[Json]:
        self._head = self._head or self._header(row.to_json(), self.objects[1])
        so_far = _usage([{"result": result}]) if self._usage.continuous_usage_stats else None
        for copy in self._copied(choice):
            yield self._head | {"choices": [copy]} | ({"usage": so_far} if self._usage.include_usage else {})

    def closing_frames(self, jobs: list[Json]) -> Iterable[Json]:
        if self._usage.include_usage:
            yield self._header(jobs[0], self.objects[1]) | {"choices": [], "usage": _usage(jobs)}

    def _copied(self, choice: Json) -> list[Json]:
        return [choice | {"index": choice["index"] + number} for number in range(self._copies)]

    def _header(self, job: Json, name: str) -> Json:
        identity = {"id": f"{self.id_prefix}-{job['id']}", "object": name, "created": created(job)}
        return identity | {"model": job["model"], "system_fingerprint": f"stoker-{__version__}"}


def temperature_meant(request: TextRequest | ResponseRequest | MessagesRequest) -> float:
    """0 where its own options ask for greedy decoding. A `top_p` of 0 is taken out of them."""
    own = request.options
    if own.get("top_p") == 0:
        del own["top_p"]
        return 0
    if own.get("do_sample") is False and "temperature" not in request.model_fields_set:
        return 0
    return request.temperature


def created(job: Json) -> int:
    return int(datetime.fromisoformat(job["created_at"]).timestamp())


def utf_8(text: str) -> list[int] | None:
    """None for an alternative that is only part of a character."""
    return None if "\ufffd" in text else list(well_formed(text).encode())


def _usage(jobs: list[Json]) -> Json:
    read, written = (sum(job["result"]["usage"][name] for job in jobs) for name in ("prompt_tokens", "output_tokens"))
    return {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
        "prompt_tokens_details": {"cached_tokens": sum(tokens_cached(job["result"]) for job in jobs)},
    }
