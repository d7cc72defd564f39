"""A response's events. They follow from its output alone, so each has the same number whoever makes it, and when."""

import re
from collections.abc import Iterator

from stoker_api.dialects.responses.objects import empty_response, output_items, output_of, response_object
from stoker_api.dialects.responses.record import Record
from stoker_schemas.codec import Json
from stoker_schemas.errors import Failure

# A delta is about a word, since where the job's own deltas were cut depends on timing, and is not kept.
# A match that does not reach the end of the text stays the same whatever is added.
_PIECE = re.compile(r"\s{0,8}(?:\w{1,12}|[^\w\s]{1,12})|\s{1,8}")
_TEXT_EVENTS = {"message": "output_text", "reasoning": "reasoning_text", "function_call": "function_call_arguments"}
# OpenAI has no event for a cancelled response.
_LAST_EVENTS = {"completed": "response.completed", "failed": "response.failed"}


class ResponseEvents:
    """Each method gives the events that have not been given yet, and must be read to its end."""

    def __init__(self, job: Json, record: Record) -> None:
        self._job_id = job["id"]
        self._record = record
        self._empty = empty_response(job, record)
        self._count = 0
        self._has_started = False
        self._index = 0
        """Of the first item that is not done."""
        self._sent: int | None = None
        """How many of its characters have gone. None until it has been announced."""

    def so_far(self, result: Json | None) -> Iterator[Json]:
        if not self._count:
            yield from self._opening()
        if not (output := output_of(result)):
            return
        if not self._has_started:
            self._has_started = True
            yield self._event("response.in_progress", response=self._empty)
        for item in output_items(self._job_id, output, self._record)[self._index :]:
            if self._sent is None:
                yield from self._announce(item)
            yield from self._deltas(item)
            if item["status"] != "in_progress":
                yield from self._close(item)

    def to_the_end(self, job: Json) -> Iterator[Json]:
        yield from self.so_far(job["result"])
        response = response_object(job, self._record)
        yield self._event(_LAST_EVENTS.get(response["status"], "response.incomplete"), response=response)

    @property
    def last_number(self) -> int:
        return self._count - 1

    def _opening(self) -> Iterator[Json]:
        if self._record.background:
            queued = self._empty | {"status": "queued"}
            yield self._event("response.created", response=queued)
            yield self._event("response.queued", response=queued)
        else:
            yield self._event("response.created", response=self._empty)

    def _announce(self, item: Json) -> Iterator[Json]:
        self._sent = 0
        emptied: Json = {"content": []} if "content" in item else {"arguments": ""}
        added = item | emptied | {"status": "in_progress"}
        yield self._event("response.output_item.added", output_index=self._index, item=added)
        for part in item.get("content", []):
            yield self._event("response.content_part.added", **self._place(item), part=part | {"text": ""})

    def _deltas(self, item: Json) -> Iterator[Json]:
        text, name, fields = _text_of(item), f"response.{_TEXT_EVENTS[item['type']]}.delta", self._text_fields(item)
        for piece in _PIECE.finditer(text, self._sent or 0):
            if piece.end() == len(text) and item["status"] == "in_progress":
                return
            self._sent = piece.end()
            yield self._event(name, **fields, delta=piece[0])

    def _close(self, item: Json) -> Iterator[Json]:
        whole = {"text": _text_of(item)} if "content" in item else {"name": item["name"], "arguments": _text_of(item)}
        yield self._event(f"response.{_TEXT_EVENTS[item['type']]}.done", **self._text_fields(item), **whole)
        for part in item.get("content", []):
            yield self._event("response.content_part.done", **self._place(item), part=part)
        yield self._event("response.output_item.done", output_index=self._index, item=item)
        self._index, self._sent = self._index + 1, None

    def _place(self, item: Json) -> Json:
        place = {"item_id": item["id"], "output_index": self._index}
        return place | {"content_index": 0} if "content" in item else place

    def _text_fields(self, item: Json) -> Json:
        return self._place(item) | ({"logprobs": []} if item["type"] == "message" else {})

    def _event(self, name: str, /, **fields: object) -> Json:
        self._count += 1
        return {"type": name, "sequence_number": self._count - 1, **fields}


def error_event(failure: Failure, last_number: int) -> Json:
    """It belongs to one connection, so it takes no number of its own. `error` makes OpenAI's SDK raise."""
    error = failure.to_json()
    return error | {"type": "error", "sequence_number": last_number, "error": error}


def _text_of(item: Json) -> str:
    text: str = item["content"][0]["text"] if "content" in item else item["arguments"]
    return text
